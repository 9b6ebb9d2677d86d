"""The text that a user gives, as words that remember their lines."""

import io
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from asr.alignment.letters import Integers, Letters, folded
from asr.text.words import has_letters, separator, split_words

_PUNCTUATED = re.compile(r"[^\w\s]$")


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
            own = _words_of(separator(words[-1] if words else "start", line) + line)
            words += own
            numbers += [number] * len(own)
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
