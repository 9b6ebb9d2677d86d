"""Parakeet's subwords, and the languages that they are for."""

import re
from collections.abc import Sequence
from pathlib import Path

import tokenizers

from asr.errors import AsrError
from asr.families import files
from asr.families.parakeet import V3_LANGUAGES
from asr.text.characters import canonical
from asr.text.tokenizer import Tokenizer, spell_with

# No file of a model names its languages, but v3 alone has Greek and Cyrillic among its subwords.
V3_SIZE, V3_LETTERS = 8193, set("λжħ")

_MARKER = re.compile(r"<[^<>]+>")


class ParakeetTokenizer(Tokenizer):
    def __init__(self, folder: Path, size: int, blank: int) -> None:
        with files.reading(path := folder / "tokenizer.json"):
            self._subwords = tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8"))
        self._subwords.no_padding()
        self._subwords.no_truncation()
        self.end = blank
        subwords = (self._subwords.id_to_token(token) or "" for token in range(size))
        self._pieces = [
            "" if _MARKER.fullmatch(text) else text.replace("▁", " ") for text in subwords
        ]
        self._alphabet = {piece for piece in self._pieces if len(piece) == 1}

    @property
    def languages(self) -> Sequence[str]:
        if len(self._pieces) == V3_SIZE and self._alphabet >= V3_LETTERS:
            return V3_LANGUAGES
        return ["en"] if "".join(filter(str.isalpha, self._alphabet)).isascii() else []

    def encode(self, text: str) -> list[int]:
        tokens = self._subwords.encode(canonical(text), add_special_tokens=False).ids
        return [token for token in tokens if token < len(self._pieces) and self._pieces[token]]

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        return [self._pieces[token] for token in tokens]

    def spell(self, text: str) -> str:
        """It seldom writes a word in capitals."""
        is_shouted = text.isupper() and text.strip() != "I"
        return spell_with(self._alphabet, text.lower() if is_shouted else text)

    def phrases(self, hints: Sequence[str]) -> list[list[int]]:
        """As they are given, since it writes both cases, and an acronym in capitals."""
        spellings = (spell_with(self._alphabet, hint).strip(" ,.") for hint in hints)
        return [self.encode(text) for text in dict.fromkeys(spellings) if text]

    def language_code(self, name: str) -> str:
        code, known = re.split("[-_]", name.lower())[0], self.languages
        if known and code not in known:
            raise AsrError(
                f"this model has no language {name!r}; it knows {', '.join(known)}. "
                "Whisper models, such as small, know many more"
            )
        return code
