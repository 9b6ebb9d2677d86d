"""Scoring text, a piece at a time, with an n-gram model that was made for no tokenizer.

Such a model's case and punctuation are seldom the recognizer's. So a word counts as the likeliest
of its forms in any case, and punctuation that the model lacks is passed over.
"""

import math
import os
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asr.errors import AsrError
from asr.text.arpa import read_arpa
from asr.text.ngram import END, ROOT, UNKNOWN, NgramModel
from asr.text.normalize import UNSPACED

SPACES = ("<space>", "<sp>", "▁", "|", "_")  # How character models write one, the plainest first
# An unknown word is <unk> and this for each letter, or running words together would save on <unk>s.
LETTER_LOG_PROB = -1.5
CACHED_PREFIXES = 100_000
COMMON_SYMBOLS = 200  # So many show what a model is made of.

_MARKER = re.compile(r"<.+>|\[.+\]")
_SUBWORD = re.compile(r"[▁Ġ].+|##.+|.+@@")
_UNSPACED = re.compile(f"[{UNSPACED}]")


class Prefix(NamedTuple):
    """What matters of a text for scoring the rest of it."""

    state: int  # The n-gram model's
    pending: str = ""  # The end of the text, which is not yet in that state
    log_prob: float = 0.0
    length: int = 0  # In words, or in characters

    def plus(self, log_prob: float, length: int, pending: str = "") -> "Prefix":
        return Prefix(self.state, pending, self.log_prob + log_prob, self.length + length)


class LanguageModel:
    start: Prefix

    def __init__(self, ngram: NgramModel, path: Path) -> None:
        self.ngram, self.path = ngram, path
        self.forms: dict[str, list[int]] = {}  # The symbols that differ only in case
        for index, symbol in enumerate(ngram.symbols):
            if not _MARKER.fullmatch(symbol):
                self.forms.setdefault(self.folded(symbol), []).append(index)
        # Kaldi's recipes make <UNK> an ordinary word.
        self.unknown = [UNKNOWN, *filter(None, [ngram.indices.get("<UNK>")])]
        self.common = _common_symbols(ngram)
        self.unigram_entropy = float(-np.exp(ngram.unigrams) @ ngram.unigrams)

    def __repr__(self) -> str:
        return str(self.path)

    def folded(self, text: str) -> str:
        return "".join(map(_caseless, unicodedata.normalize("NFC", text)))

    def extended(self, prefix: Prefix, text: str) -> Prefix:
        raise NotImplementedError

    def look_ahead(self, prefix: Prefix) -> Prefix:
        """With a guess at what is pending, so that a text gains nothing by putting that off."""
        raise NotImplementedError

    def ended(self, prefix: Prefix) -> Prefix:
        raise NotImplementedError

    def _after(self, prefix: Prefix, forms: Sequence[int], length: int = 1) -> Prefix:
        log_prob, state = max(self.ngram.step(prefix.state, symbol) for symbol in forms)
        return Prefix(state, "", prefix.log_prob + log_prob, prefix.length + length)


class CharacterNgram(LanguageModel):
    """A space is pending until a letter follows, since a text may or may not end in one."""

    MAYBE_SPACE = "?"  # At the start, and for a mark such as a hyphen that the model lacks

    def __init__(self, ngram: NgramModel, path: Path) -> None:
        super().__init__(ngram, path)
        self.start = Prefix(ngram.start_state, self.MAYBE_SPACE)
        self.space = [ngram.indices[name] for name in SPACES if name in ngram.indices][:1]

    def extended(self, prefix: Prefix, text: str) -> Prefix:
        for character in self.folded(text):
            if character in self.forms or _is_letter(character):
                forms = self.forms.get(character, self.unknown)
                prefix = _likeliest([self._after(way, forms) for way in self._spaced(prefix)])
            elif character.isspace() and prefix.length:
                prefix = prefix._replace(pending=" ")
            else:
                prefix = prefix._replace(pending=prefix.pending or self.MAYBE_SPACE)
        return prefix

    def look_ahead(self, prefix: Prefix) -> Prefix:
        return self._spaced(prefix)[0]

    def ended(self, prefix: Prefix) -> Prefix:
        ways = self._spaced(prefix._replace(pending=self.MAYBE_SPACE))
        return _likeliest([self._after(way, [END], 0) for way in ways])

    def _spaced(self, prefix: Prefix) -> list[Prefix]:
        """The ways to read what is pending."""
        if not (self.space and prefix.pending):
            return [prefix]
        if prefix.pending == self.MAYBE_SPACE:
            return [prefix, self._after(prefix, self.space, 0)]
        return [self._after(prefix, self.space)]


class WordNgram(LanguageModel):
    """A word is pending until it ends.

    Between two spaces there may be several, as in "well-known" or in Chinese. Each is then the
    longest that the model knows.
    """

    def __init__(self, ngram: NgramModel, path: Path) -> None:
        super().__init__(ngram, path)
        self.start = Prefix(ngram.start_state)
        self.words = sorted(self.forms)
        self.alphabet = set("".join(self.words))
        unigrams = ngram.unigrams.tolist()
        self.unigrams = np.array([max(unigrams[n] for n in self.forms[w]) for w in self.words])
        self.unknown_log_prob = self._after(Prefix(ROOT), self.unknown).log_prob
        self._best_word = lru_cache(CACHED_PREFIXES)(self._best_word_after)

    def extended(self, prefix: Prefix, text: str) -> Prefix:
        for character in self.folded(text):
            if character.isspace():
                prefix = self._flushed(prefix)
                continue
            prefix = prefix._replace(pending=prefix.pending + character)
            while self._best_word(prefix.pending) == -math.inf and _word_ends(prefix.pending)[1:]:
                prefix = self._after_first_word(prefix)
        return prefix

    def look_ahead(self, prefix: Prefix) -> Prefix:
        if not any(map(_is_letter, prefix.pending)):
            return prefix
        unknown = self._guess(prefix.pending, self.unknown_log_prob)
        return prefix.plus(max(self._best_word(prefix.pending), unknown), 1)

    def ended(self, prefix: Prefix) -> Prefix:
        return self._after(self._flushed(prefix), [END], 0)

    def _flushed(self, prefix: Prefix) -> Prefix:
        while prefix.pending:
            prefix = self._after_first_word(prefix)
        return prefix

    def _after_first_word(self, prefix: Prefix) -> Prefix:
        text, ends = prefix.pending, _word_ends(prefix.pending)
        for end in reversed(ends):
            if forms := self.forms.get(word := self._spelled(text[:end])):
                return self._after(prefix, forms)._replace(
                    pending=text[end:], length=prefix.length + any(map(_is_letter, word))
                )
        # If apostrophes are part of the spelling, one is no free way to join two words.
        is_elision = text[0] == "'" and "'" in self.alphabet and text[1:2].isalpha()
        if not (_is_letter(text[0]) or is_elision):
            return prefix._replace(pending=text[1:])
        unknown = self._after(Prefix(prefix.state), self.unknown)
        log_prob = self._guess(text[: ends[0]], unknown.log_prob)
        return prefix.plus(log_prob, 1, text[ends[0] :])._replace(state=unknown.state)

    def _guess(self, word: str, unknown_log_prob: float) -> float:
        """For an unknown word. A model may have numbers spelled out, at about a word a digit."""
        letters = "".join(filter(_is_letter, word))
        spelled = unknown_log_prob + LETTER_LOG_PROB * len(letters)
        return (
            max(spelled, -self.unigram_entropy * len(letters)) if letters.isdecimal() else spelled
        )

    def _spelled(self, text: str) -> str:
        """Without the punctuation that no word has."""
        return "".join(each for each in text if each in self.alphabet or _is_letter(each))

    def _best_word_after(self, text: str) -> float:
        """The highest unigram log probability of a word that starts so."""
        text = self._spelled(text)
        first, last = (bisect_left(self.words, edge) for edge in (text, text + chr(0x10FFFF)))
        return float(self.unigrams[first:last].max(initial=-math.inf))


def load_language_model(path: str | os.PathLike[str]) -> LanguageModel:
    """From an ARPA file. The latest is kept for as long as its file stays the same."""
    path = Path(path).expanduser()
    try:
        status = path.stat()
    except OSError as error:
        raise AsrError(f"{path}: {error.strerror}") from error
    return _load(path, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=1)
def _load(path: Path, version: tuple[int, ...]) -> LanguageModel:
    ngram = read_arpa(path)
    if not (common := _common_symbols(ngram)):
        raise AsrError(f"{path}: has no words")
    if sum(map(bool, map(_SUBWORD.fullmatch, common))) > len(common) / 10:
        raise AsrError(f"{path}: is a model of subwords; give one of words or of characters")
    symbols = (symbol for symbol in ngram.symbols if not _MARKER.fullmatch(symbol))
    is_of_characters = all(len(unicodedata.normalize("NFC", symbol)) == 1 for symbol in symbols)
    return (CharacterNgram if is_of_characters else WordNgram)(ngram, path)


def _common_symbols(ngram: NgramModel) -> list[str]:
    likeliest = (ngram.symbols[index] for index in (-ngram.unigrams).argsort()[:COMMON_SYMBOLS])
    return [symbol for symbol in likeliest if not _MARKER.fullmatch(symbol)]


def _likeliest(prefixes: list[Prefix]) -> Prefix:
    return max(prefixes, key=lambda prefix: prefix.log_prob)


@lru_cache(CACHED_PREFIXES)
def _word_ends(text: str) -> list[int]:
    """Where a word may end: at punctuation, and anywhere in a script that has no spaces."""
    joins = [_is_letter(character) and not _UNSPACED.match(character) for character in text]
    return [end for end in range(1, len(text)) if not all(joins[end - 1 : end + 1])] + [len(text)]


@cache
def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


@cache
def _caseless(character: str) -> str:
    """By way of the capital, so that Greek's final sigma and Turkish i's are no exceptions."""
    capital = character.upper()
    return "'" if character == "’" else (capital if len(capital) == 1 else character).lower()[0]
