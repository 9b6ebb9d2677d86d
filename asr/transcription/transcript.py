"""What was said in a recording. Times are seconds from its start."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, Self

from asr.errors import AsrError
from asr.text.words import separator

CHANNEL_SPEAKERS = ("left", "right")  # Those of a call

# How a line of a known text compares with the speech. A skipped line takes no time.
Verdict = Literal["matched", "differs", "skipped"]


@dataclass(frozen=True)
class Span:
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Letter:
    letter: str  # With its accents and modifiers
    start: float
    end: float


@dataclass(frozen=True)
class Word:
    word: str  # With its punctuation and the space before it, so that words join up to the text
    start: float
    end: float
    probability: float
    letters: tuple[Letter, ...] = ()  # Of a known text that was aligned

    def shifted(self, seconds: float) -> Self:
        letters = tuple(replace(each, **_shifted(each, seconds)) for each in self.letters)
        return replace(self, **_shifted(self, seconds), letters=letters)


@dataclass(frozen=True)
class Alternative:
    """One entry of an n-best list."""

    text: str
    score: float  # The search's log probability


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    language: str | None  # That of the speech
    words: tuple[Word, ...] = ()  # Filled if word times were asked for
    transcript: str | None = None  # Beside a translation, if the model also writes what was said
    line: int | None = None  # Of a known text that was aligned
    match: Verdict | None = None
    speaker: str | None = None  # From its channel, or from a diarizer's turns
    confidence: float | None = None  # The geometric mean of its words' probabilities
    alternatives: tuple[Alternative, ...] = ()  # With `n_best`, the best first
    model: str | None = None  # The one that wrote it, if that was chosen by its language
    fit: float | None = None  # Of a known text with its speech: 1 is usual, and 0 is chance.

    def shifted(self, seconds: float) -> Self:
        words = tuple(word.shifted(seconds) for word in self.words)
        return replace(self, **_shifted(self, seconds), words=words)


@dataclass(frozen=True)
class Transcript:
    segments: tuple[Segment, ...]  # By their starts. Those of two speakers may overlap.
    language: str | None  # The language that most of the segments' time is in
    duration: float
    missing: tuple[Span, ...] = ()  # Speech for which no text could be found
    added: tuple[Segment, ...] = ()  # Speech that a known text lacks, as it was heard
    doubtful: tuple[Span, ...] = ()  # A repeated word may be miscounted, or the language unknown.
    is_translation: bool = False

    @property
    def text(self) -> str:
        parts: list[str] = []
        for segment in self.segments:
            parts += [separator(parts[-1] if parts else "", segment.text), segment.text]
        return "".join(parts)

    @property
    def confidence(self) -> float | None:
        """The geometric mean of its segments', each weighted by the length of its text."""
        rated = [(s.confidence, len(s.text)) for s in self.segments if s.confidence and s.text]
        if not rated:
            return None
        confidences, lengths = zip(*rated, strict=True)
        return math.exp(fmean(map(math.log, confidences), lengths))


@dataclass(frozen=True)
class Update:
    """News of one source. Its last update has a transcript, an error or, if damaged, both."""

    index: int  # Of the source, among those given
    seconds: float  # How much of it is done
    segments: tuple[Segment, ...] = ()  # Those since its last update
    transcript: Transcript | None = None
    error: AsrError | None = None

    @property
    def place(self) -> int:
        """Another name for `index`."""
        return self.index


def _shifted(part: Letter | Word | Segment, seconds: float) -> dict[str, Any]:
    return {"start": round(part.start + seconds, 3), "end": round(part.end + seconds, 3)}
