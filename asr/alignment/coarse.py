"""The coarse alignment: which words were read and about when, and what else was said."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from asr.alignment.first_pass import FirstPass
from asr.alignment.matching import Match
from asr.alignment.text import Integers, Seconds, Text
from asr.transcription.transcript import Span

# A word takes as long to say as its letters and this many more.
WORD_LETTERS = 3
# Words fit a stretch of speech if they need no more than this many times its length, or less.
PACE_RANGE = 2.0
# Less speech than this is a stumble, and not worth telling from the words around it.
LEAST_ADDED_SECONDS = 0.5
# A line, or a phrase this long, gave way to other speech if reading it would have earned this
# score, and the recognizer had this share of its usual confidence in its words there.
LONG_PHRASE_SECONDS, CONTRADICTING_SCORE, SURE_SHARE = 3.0, 25.0, 0.8
# A recognizer less accurate than this often passes over a short line that was read.
RELIABLE_ACCURACY = 0.6
# The rest of a line, up to this long, was more likely misheard than left out.
REMNANT_SECONDS, DOUBT_SECONDS = 1.5, 5.0


@dataclass(frozen=True)
class Passage:
    """Words that were read with no other speech among them, and the time that is theirs."""

    words: Integers
    start: float
    end: float


@dataclass(frozen=True)
class CoarseAlignment:
    passages: list[Passage]
    times: Seconds  # (words, 2), as far as the first pass tells
    anchored: NDArray[np.bool_]  # (words, 2): whether the first and the last letter were recognized
    hits: Integers  # For each word, how many of its letters were recognized
    added: list[Span]

    @classmethod
    def whole(cls, text: Text, duration: float) -> "CoarseAlignment":
        """All of the text is all of the recording, and nothing more is known."""
        passage = Passage(np.flatnonzero(np.diff(text.letters.offsets)), 0, duration)
        unknown = np.zeros((len(text.words), 2))
        return cls([passage], unknown, unknown.astype(bool), np.zeros(len(text.words), int), [])


def align_coarsely(text: Text, first_pass: FirstPass, match: Match) -> CoarseAlignment:
    return _CoarseAligner(text, first_pass, match).align()


class _CoarseAligner:
    def __init__(self, text: Text, first_pass: FirstPass, match: Match) -> None:
        self.text, self.first_pass, self.match = text, first_pass, match
        letters = text.letters
        self.hits = letters.word_sums(match.hits)
        recognized, given = match.runs.T  # Each (2, runs)
        self.letters_read = (given[1] - given[0]).sum()
        starts, ends = first_pass.clock(
            [first_pass.pauses[recognized[0], 1], first_pass.pauses[recognized[1], 0]]
        )
        counts = np.diff(letters.offsets)
        effort = np.r_[0, np.cumsum(counts + WORD_LETTERS * (counts > 0))]
        effort_read = np.diff(np.interp(given, letters.offsets, effort), axis=0).sum()
        # Before each word and after the last, how long the text takes to say up to there
        self.due = effort * (ends - starts).sum() / effort_read
        self.read = np.ones(len(text.words), bool)
        self.added: list[Span] = []
        self.breaks: list[int] = []  # For each added span, the word that follows it

    def align(self) -> CoarseAlignment:
        ends = len(self.first_pass.letters), len(self.text.letters)
        for gap in np.vstack([(0, 0), *self.match.runs, ends]).reshape(-1, 2, 2):
            self._settle(slice(*gap[:, 0]), slice(*map(self._word_at, gap[:, 1])))
        self.read &= np.diff(self.text.letters.offsets) > 0  # A row of stars is never read.
        if self.match.accuracy >= RELIABLE_ACCURACY:
            self._drop_lines_without_time(self._estimate()[1])
        passages, times = self._estimate()
        offsets, recognized = self.text.letters.offsets, np.r_[self.match.hits, False]
        anchored = np.stack([recognized[offsets[:-1]], recognized[offsets[1:] - 1]], axis=1)
        return CoarseAlignment(passages, times, anchored, self.hits, self.added)

    def _settle(self, recognized: slice, words: slice) -> None:
        """Decide what became of unrecognized words, where other words may have been recognized."""
        pauses = self.first_pass.pauses
        start, end = self.first_pass.clock(
            [pauses[recognized.start, 0], pauses[recognized.stop, 1]]
        )
        needed = self._needed(words.start, words.stop)
        fits = needed / PACE_RANGE <= end - start <= needed * PACE_RANGE + LEAST_ADDED_SECONDS
        if fits and not self._is_contradicted(recognized, words):
            return
        first, last = self._without_remnants(words, end - start)
        self.read[first:last] = False
        start, end = start + self._needed(words.start, first), end - self._needed(last, words.stop)
        if end - start >= LEAST_ADDED_SECONDS and recognized.start < recognized.stop:
            spoken = pauses[recognized.start, 1], pauses[recognized.stop, 0]
            self.added.append(Span(*self.first_pass.when([start, end]).clip(*spoken).tolist()))
            self.breaks.append(first)

    def _is_contradicted(self, recognized: slice, words: slice) -> bool:
        """Whether the recognizer was sure of other words, and too good to have missed these."""
        given = slice(*self.text.letters.offsets[[words.start, words.stop]])
        has_line = self.text.line_breaks[words.start : words.stop + 1].sum() > 1
        is_long = self._needed(words.start, words.stop) >= LONG_PHRASE_SECONDS
        letters = min(
            (~self.first_pass.letters.wild[recognized]).sum(),
            (~self.text.letters.wild[given]).sum(),
        )
        confidences = self.first_pass.confidences
        return bool(
            (has_line or is_long)
            and letters * self.match.score / self.letters_read >= CONTRADICTING_SCORE
            and confidences[recognized].mean() >= SURE_SHARE * confidences.mean()
        )

    def _without_remnants(self, words: slice, room: float) -> tuple[int, int]:
        """The words, but for the ends of half-read lines on either side that there is room for."""
        first, last = words.start, words.stop
        breaks = first + np.flatnonzero(self.text.line_breaks[first : last + 1])
        # A poor recognizer also drops words and leaves no room for them.
        doubt = (1 - self.match.accuracy) * DOUBT_SECONDS
        longest = min(REMNANT_SECONDS, room * PACE_RANGE + doubt)
        line_end, line_start = breaks[[0, -1]] if len(breaks) else (last, last)
        if self._needed(first, line_end) <= longest:
            first = line_end
        if self._needed(line_start, last) <= longest:
            last = line_start
        return first, last

    def _drop_lines_without_time(self, times: Seconds) -> None:
        """A skipped line can be so short that the match took it for a slip of the recognizer."""
        seconds = np.diff(self.first_pass.clock(times))[:, 0]
        for first, last in pairwise(np.flatnonzero(self.text.line_breaks).tolist()):
            if seconds[first:last].sum() <= self._needed(first, last) / PACE_RANGE**2:
                self.read[first:last] &= self.hits[first:last].any()

    def _estimate(self) -> tuple[list[Passage], Seconds]:
        """Words keep the times of their recognized letters. The others share the speech between."""
        offsets, partners = self.text.letters.offsets, self.match.partners
        paired = np.flatnonzero(partners >= 0)
        firsts, lasts = np.searchsorted(paired, [offsets[:-1], offsets[1:]])
        recognized = firsts < lasts
        times = np.zeros((len(self.read), 2))
        times[recognized, 0] = self.first_pass.times[1 + partners[paired[firsts[recognized]]], 0]
        times[recognized, 1] = self.first_pass.times[1 + partners[paired[lasts[recognized] - 1]], 1]
        edges = [0, *(edge for span in self.added for edge in (span.start, span.end))]
        spans = np.reshape([*edges, self.first_pass.transcript.duration], (-1, 2)).tolist()
        breaks = pairwise([0, *self.breaks, len(self.read)])
        passages = []
        for (first, last), (start, end) in zip(breaks, spans, strict=True):
            if len(words := first + np.flatnonzero(self.read[first:last])):
                lengths = np.diff(self.due)[words]
                times[words] = self.first_pass.filled(
                    times[words], recognized[words], lengths, start, end
                )
                passages.append(Passage(words, start, end))
        return passages, times

    def _needed(self, first: int, last: int) -> float:
        return float(self.due[last] - self.due[first])

    def _word_at(self, letter: int) -> int:
        return int(np.searchsorted(self.text.letters.offsets, letter))
