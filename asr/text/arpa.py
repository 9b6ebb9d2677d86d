"""Reading the ARPA format, in which KenLM, SRILM and IRSTLM write backoff n-gram models."""

import gzip
import io
import math
import re
import zlib
from array import array
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asr.errors import AsrError
from asr.limits import LINE_CHARACTERS
from asr.text.ngram import END, MARKERS, NEVER, START, UNKNOWN, Indices, LogProbs, NgramModel

_COUNT = re.compile(rb"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})")
# How other files that hold such models begin
_OTHER_FORMATS = {
    b"mmap lm ": "a KenLM binary; give the ARPA file that it was built from",
    b"SRILM_BINARY": "an SRILM binary; convert it with ngram -write-lm",
    **dict.fromkeys(
        (b"iARPA", b"qARPA", b"blmt", b"Qblmt"),
        "in a format of IRSTLM's own; convert it with compile-lm --text=yes",
    ),
}


class _Section(NamedTuple):
    """The n-grams of one order, as the file lists them."""

    symbols: NDArray[np.int32]  # (n-grams, order)
    log_probs: LogProbs
    backoffs: LogProbs
    line_numbers: Indices


def read_arpa(path: Path) -> NgramModel:
    """A file whose name ends in .gz is decompressed."""
    try:
        with io.BufferedReader(
            gzip.open(path) if path.suffix == ".gz" else io.FileIO(path)
        ) as file:
            return _Reader(path, file).read()
    except (OSError, EOFError, zlib.error) as error:
        raise AsrError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


class _Reader:
    """Lines stay bytes, so that only ASCII spaces part the words."""

    def __init__(self, path: Path, file: io.BufferedIOBase) -> None:
        self.path = path
        self.lines = enumerate(iter(partial(file.readline, LINE_CHARACTERS), b""), start=1)
        self.number, self.line = 0, b""  # The latest line that was not an n-gram
        self.symbols = list(MARKERS)
        self.indices = {marker.encode(): index for index, marker in enumerate(MARKERS)}

    def read(self) -> NgramModel:
        counts = list(self._header())
        keys, log_probs, backoffs = [np.array([-1])], [np.zeros(1, "f")], [np.zeros(1, "f")]
        for order, count in enumerate(counts, start=1):
            self._expect(f"\\{order}-grams:")
            section = self._section(order, count)
            if order == 1:
                section = _with_markers(section)
            level, ranks = self._sorted_keys(section, keys[1:])
            keys.append(level)
            log_probs.append(section.log_probs[ranks])
            backoffs.append(section.backoffs[ranks] * (order < len(counts)))
        self._expect("\\end\\")
        for _ in self.lines:  # gzip's checksum comes last.
            pass
        return NgramModel(
            self.symbols, np.concatenate(keys), np.concatenate(log_probs), np.concatenate(backoffs)
        )

    def _header(self) -> Iterator[int]:
        """How many n-grams there are of each order. Any text may come before."""
        self._next_line()
        for opening, advice in _OTHER_FORMATS.items():
            if self.line.startswith(opening):
                raise self._error(f"is {advice}")
        while not self.line.endswith(b"\\data\\"):
            if not self._next_line():
                raise AsrError(
                    f"{self.path}: is not an ARPA file in UTF-8; it has no \\data\\ line"
                )
        order = 1
        while (match := _COUNT.fullmatch(self._next_line())) and int(match[1]) == order:
            yield int(match[2])
            order += 1
        if order == 1:
            self._expect("ngram 1=<count>")

    def _section(self, order: int, count: int) -> _Section:
        symbols, values, numbers = array("i"), array("f"), array("q")
        index_of = self.indices.__getitem__ if order > 1 else self._new_symbol
        heading, self.line = self.number, b""
        for number, line in self.lines:
            self.number = number
            if not (fields := line.split()):
                continue
            if fields[0].startswith(b"\\"):
                self.line = line.strip()
                break
            try:
                (backoff,) = fields[order + 1 :] or [b"0"]
                values.extend((float(fields[0]), float(backoff)))
                symbols.extend(map(index_of, fields[1 : order + 1]))
                is_whole = len(fields) > order
            except KeyError as error:
                word = error.args[0].decode(errors="replace")
                raise self._error(f"has {word!r}, which is not among the 1-grams") from None
            except ValueError:
                is_whole = False
            if not is_whole:
                raise self._error(
                    f"must be a log probability, a {order}-gram and perhaps a backoff weight"
                    if line.endswith(b"\n")
                    else "the file is cut off in this line"
                )
            numbers.append(number)
        if not self.line:
            raise self._error(f"the file is cut off after {len(numbers):,} of its {order}-grams")
        if len(numbers) != count or not (count or order > 1):
            listed = f"{len(numbers):,} {order}-grams follow"
            raise self._error(f"{listed}, and the header counts {count:,}", heading)
        logs = np.asarray(values).reshape(-1, 2)
        if len(wrong := np.flatnonzero(~(logs < np.inf).all(1))):
            raise self._error("has a weight that is not a number", numbers[wrong[0]])
        log_probs, backoffs = (logs.T * math.log(10)).clip(min=np.float32(NEVER))
        # IRSTLM's rounding leaves some probabilities just above 1.
        rows = np.asarray(symbols).reshape(-1, order)
        return _Section(rows, log_probs.clip(max=0), backoffs, np.asarray(numbers))

    def _new_symbol(self, word: bytes) -> int:
        if word not in self.indices:
            self.indices[word] = len(self.symbols)
            try:
                self.symbols.append(word.decode())
            except UnicodeError:
                raise self._error("is not UTF-8 text; save the file as UTF-8") from None
        return self.indices[word]

    def _sorted_keys(self, section: _Section, lower: list[Indices]) -> tuple[Indices, Indices]:
        """The n-grams' keys in the trie, given the lower orders', and where each came from."""
        keys, first_node = section.symbols[:, 0].astype(np.int64), 1
        for level, symbols in zip(lower, section.symbols.T[1:], strict=True):
            ranks = level.searchsorted(keys)
            if len(orphans := np.flatnonzero(np.append(level, -1)[ranks] != keys)):
                fault = "has an n-gram whose context is not listed in the order below"
                raise self._error(fault, section.line_numbers[orphans[0]])
            keys = (first_node + ranks) * len(self.symbols) + symbols
            first_node += len(level)
        ranks = keys.argsort(kind="stable")
        keys = keys[ranks]
        if len(repeats := ranks[1:][keys[1:] == keys[:-1]]):
            raise self._error("repeats an earlier n-gram", section.line_numbers[repeats[0]])
        return keys, ranks

    def _next_line(self) -> bytes:
        """The next that is not blank, or nothing at the end of the file."""
        filled = ((number, line.strip()) for number, line in self.lines if not line.isspace())
        self.number, self.line = next(filled, (self.number, b""))
        return self.line

    def _expect(self, text: str) -> None:
        if self.line != text.encode():
            found = f"has {self.line[:40].decode(errors='replace')}" if self.line else "is cut off"
            raise self._error(f"the file {found} where {text} should be")

    def _error(self, fault: str, number: int | None = None) -> AsrError:
        return AsrError(f"{self.path}:{number or self.number}: {fault}")


def _with_markers(unigrams: _Section) -> _Section:
    """With no <unk>, it is as likely as the rarest word. With no </s>, a text may end anywhere."""
    rarest = unigrams.log_probs.min(initial=0, where=unigrams.log_probs > np.float32(NEVER))
    defaults = {UNKNOWN: rarest, START: NEVER, END: 0}
    lacking = [marker for marker in defaults if marker not in unigrams.symbols]
    return _Section(
        np.append(unigrams.symbols, np.array(lacking, np.int32))[:, None],
        np.append(unigrams.log_probs, np.array([defaults[marker] for marker in lacking], "f")),
        np.pad(unigrams.backoffs, (0, len(lacking))),
        np.pad(unigrams.line_numbers, (0, len(lacking))),
    )
