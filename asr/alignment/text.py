"""The text that a user gives: its words and lines, and the letters by which it is compared."""

import io
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from asr.text.normalize import HAN, simplified, without_punctuation
from asr.text.words import has_letters, separator, split_words
from asr.transcription.transcript import Word

Integers = NDArray[np.int64]
Seconds = NDArray[np.float64]

# A digit is repeated to about the length of its name, in which the other side may spell it.
DIGIT_LETTERS = 4
# Stands for speech that the recognizer did not write
UNKNOWN = "?"

_DIGIT = re.compile("[0-9]")
_HAN = re.compile(f"[{HAN}]")
_JOINER_OR_ACCENT = re.compile("[ '\u0300-\u036f\u3099\u309a-]")
_KATAKANA_TO_HIRAGANA = {code: code - 0x60 for code in range(ord("ァ"), ord("ヶ") + 1)}

_PUNCTUATED = re.compile(r"[^\w\s]$")


@dataclass(frozen=True)
class Letters:
    codes: Integers
    offsets: Integers  # Where each word starts, and the last one ends

    @classmethod
    def of(cls, words: Iterable[str]) -> "Letters":
        spellings = list(words)
        codes = np.fromiter(map(ord, "".join(spellings)), np.int64)
        return cls(codes, np.cumsum([0, *map(len, spellings)]))

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def wild(self) -> NDArray[np.bool_]:
        """Digits and unknown letters, which may stand for any letter on the other side."""
        return np.isin(self.codes, list(map(ord, string.digits + UNKNOWN)))

    def word_sums(self, values: NDArray) -> NDArray:
        """From a value for each letter to a total for each word."""
        return np.diff(np.r_[0, np.cumsum(values)][self.offsets])

    def times(self, words: Sequence[Word]) -> Seconds:
        """The start and end of each letter, (letters, 2), at an even pace through each word."""
        counts = np.diff(self.offsets)
        owners = np.repeat(np.arange(len(words)), counts)
        starts, ends = np.array([(word.start, word.end) for word in words]).reshape(-1, 2).T
        edges = (np.arange(len(self)) - self.offsets[owners])[:, None] + [0, 1]
        return starts[owners, None] + edges * ((ends - starts)[owners] / counts[owners])[:, None]


@lru_cache(maxsize=1 << 16)
def folded(word: str) -> str:
    """Without what the ear cannot tell: case, punctuation, accents and the choice of script."""
    word = without_punctuation(word)
    if _HAN.search(word):
        word = simplified(word)
    word = _JOINER_OR_ACCENT.sub("", unicodedata.normalize("NFKD", word.casefold()))
    return _DIGIT.sub(r"\g<0>" * DIGIT_LETTERS, word).translate(_KATAKANA_TO_HIRAGANA)


def letters_of(word: str) -> list[str]:
    """The letters that get times. Each keeps its marks, its modifiers and a tone's number."""
    letters: list[str] = []
    for character in word:
        kind = unicodedata.category(character)
        is_tone = kind[0] == "N" and bool(letters) and letters[-1][0].isalpha()
        if letters and (kind[0] == "M" or kind == "Lm" or is_tone):
            letters[-1] += character
        elif character.isalnum():
            letters.append(character)
    return letters


@dataclass(frozen=True)
class Text:
    words: list[str]  # Each with its punctuation and any space before it
    lines: Integers  # For each word, the number of its line

    @classmethod
    def of(cls, text: str) -> "Text":
        words: list[str] = []
        numbers = []
        lines = io.StringIO(text.removeprefix("\ufeff"), newline=None)
        for number, line in enumerate(lines, start=1):
            line = " ".join(line.split())
            line_words = _words_of(separator(words[-1] if words else "start", line) + line)
            words += line_words
            numbers += [number] * len(line_words)
        return cls(words, np.array(numbers))

    @cached_property
    def letters(self) -> Letters:
        return Letters.of(map(folded, self.words))

    @cached_property
    def line_breaks(self) -> NDArray[np.bool_]:
        """Before each word and after the last, whether a line ends there."""
        return np.diff(self.lines, prepend=-1, append=-1) != 0

    @cached_property
    def stops(self) -> NDArray[np.bool_]:
        """Before each word and after the last, whether there is punctuation."""
        return np.array([False, *(bool(_PUNCTUATED.search(word)) for word in self.words)])


def _words_of(line: str) -> list[str]:
    """A dash or quotation mark that stands alone before a word is part of that word."""
    words: list[str] = []
    for word in split_words(line):
        if words and not has_letters(words[-1]):
            word = words.pop() + word
        words.append(word)
    return words
