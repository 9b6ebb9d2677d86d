"""Given words as a model would write them, so that it can follow them."""

import re
import unicodedata
from functools import cache

import numpy as np

from asr.alignment.text import Text
from asr.text.characters import CharacterTokenizer
from asr.text.chinese import converter
from asr.text.normalize import HAN, KANA
from asr.text.tokenizer import Tokenizer

# Whisper has tokens for any text, but reads some runs of these as its markers.
_UNSPOKEN = re.compile(r"[<|>_*#\ufffd]")
_WIDE = re.compile(f"[{HAN}{KANA}]")


class Speller:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._alphabet: set[str] | None = None  # Whisper can write anything.
        if isinstance(tokenizer, CharacterTokenizer):
            self._alphabet = set(tokenizer.characters)
        self._nearest = cache(self._nearest_letters)

    def spellings(self, text: Text) -> list[str]:
        spellings = list(map(self._spell, text.words))
        if self._alphabet is None:
            # A full stop gives Whisper's attention a place to rest through the pause after a line.
            for word in np.flatnonzero(text.line_breaks[1:] & ~text.stops[1:]):
                spellings[word] += "。" if _WIDE.search(spellings[word]) else "."
        return spellings

    def _spell(self, word: str) -> str:
        """Letters that the model lacks are replaced by the nearest that it has, or left out."""
        word = unicodedata.normalize("NFC", word)
        if self._alphabet is not None:
            return "".join(map(self._nearest, word))
        word = _UNSPOKEN.sub("", word)
        return word.lower() if word.isupper() and word != " I" else word

    def _nearest_letters(self, letter: str) -> str:
        assert self._alphabet is not None
        plain = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", letter)))
        forms = letter, plain, converter("t2s")(letter), converter("s2tw")(letter)
        spellings = (case for form in forms for case in (form, form.lower(), form.upper()))
        return next((own for own in spellings if own and set(own) <= self._alphabet), "")
