"""The first-pass hypothesis and the detected speech, before the text is consulted."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asr.alignment.text import UNKNOWN, Letters, Seconds, folded
from asr.transcription.transcript import Span, Transcript, Word
from asr.vad.frames import FRAME_SECONDS, Floats, frames_in, runs
from asr.vad.options import DEFAULT_VAD

# Farther than this from any word, the detector was fooled by music or noise.
REACH_FRAMES = frames_in(1.5)
# This much speech between words is a word that the recognizer left out.
UNWRITTEN_FRAMES = frames_in(0.3)


@dataclass(frozen=True)
class SpeechClock:
    """Time that goes by only while someone speaks."""

    spoken: NDArray[np.bool_]  # For each of the detector's frames

    def filled(
        self, times: Seconds, known: NDArray[np.bool_], lengths: NDArray, start: float, end: float
    ) -> Seconds:
        """The (words, 2) times, in which words not known share the speech between the others."""
        times = times.copy()
        for first, last in runs(~known):
            room = (
                times[first - 1, 1] if first else start,
                times[last, 0] if last < len(times) else end,
            )
            shares = np.cumsum([0.0, *lengths[first:last]])
            clock = np.interp(shares, [0, shares[-1] + 1e-9], self.clock(room))
            # A hair inward, so that no word takes in the pause beside it
            hair = np.diff(clock) / 50
            edges = self.when(np.stack([clock[:-1] + hair, clock[1:] - hair], axis=1))
            times[first:last] = np.sort(edges.clip(*room), axis=None).reshape(-1, 2)
        return times

    def clock(self, times: ArrayLike) -> Seconds:
        """How many seconds of speech have gone by at these times."""
        return np.interp(np.asarray(times), *self._ticks)

    def when(self, clock: ArrayLike) -> Seconds:
        """The times at which so many seconds of speech have gone by."""
        return np.interp(np.asarray(clock), *self._ticks[::-1])

    @cached_property
    def _ticks(self) -> tuple[Seconds, Seconds]:
        # The clock creeps on through a pause, so that it can be read backwards.
        steps = np.where(self.spoken, FRAME_SECONDS, 1e-6)
        return np.arange(len(steps) + 1, dtype=np.float64) * FRAME_SECONDS, np.r_[
            0, np.cumsum(steps)
        ]


@dataclass(frozen=True)
class FirstPass(SpeechClock):
    """A frame counts as spoken if the detector or the recognizer found speech in it."""

    transcript: Transcript
    words: list[Word]  # Those without text are speech that was not written.
    letters: Letters
    speech: Floats  # For each frame, the probability of speech

    @classmethod
    def of(cls, transcript: Transcript, speech: Floats) -> "FirstPass":
        words = [w for segment in transcript.segments for w in segment.words if folded(w.word)]
        detected = speech >= DEFAULT_VAD.neg_threshold
        spoken = detected & _covered([*words, *transcript.missing], len(speech), REACH_FRAMES)
        for word in words:
            frames = slice(frames_in(word.start), frames_in(word.end))
            spoken[frames] |= not detected[frames].any()
        written = _covered(words, len(speech))
        rate = (sum(len(folded(word.word)) for word in words) + 1) / (written.sum() + 2)
        spelled = [(word, folded(word.word)) for word in words] + [
            (
                Word("", first * FRAME_SECONDS, last * FRAME_SECONDS, 0),
                UNKNOWN * ceil(rate * (last - first)),
            )
            for first, last in runs(spoken & ~written).tolist()
            if last - first >= UNWRITTEN_FRAMES
        ]
        spelled.sort(key=lambda pair: _middle(pair[0]))
        letters = Letters.of(letters for _, letters in spelled)
        return cls(spoken, transcript, [word for word, _ in spelled], letters, speech)

    @cached_property
    def times(self) -> Seconds:
        """The start and end of each letter, after an instant at 0 and before one at the end."""
        duration = self.transcript.duration
        edges = np.r_[0, 0, self.letters.times(self.words).flatten(), duration, duration]
        return np.maximum.accumulate(edges.clip(0, duration)).reshape(-1, 2)

    @cached_property
    def pauses(self) -> Seconds:
        """Before each letter and after the last, the start and end of the time between."""
        return self.times.flatten()[1:-1].reshape(-1, 2)

    @cached_property
    def confidences(self) -> NDArray[np.float64]:
        """For each letter, the probability of its word."""
        return np.repeat([word.probability for word in self.words], np.diff(self.letters.offsets))

    def words_in(self, span: Span) -> list[Word]:
        edges = span.start, span.end
        first, last = (bisect_left(self.words, edge, key=_middle) for edge in edges)
        return self.words[first:last]

    def language_at(self, time: float) -> str | None:
        segments = self.transcript.segments
        position = bisect_left(segments, time, key=lambda segment: segment.end)
        return (segments[position] if position < len(segments) else self.transcript).language


def _covered(spans: Iterable[Word | Span], frames: int, reach: int = 0) -> NDArray[np.bool_]:
    covered = np.zeros(frames, bool)
    for span in spans:
        covered[max(0, frames_in(span.start) - reach) : frames_in(span.end) + 1 + reach] = True
    return covered


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2
