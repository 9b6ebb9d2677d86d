"""Segments and words made fit for files that want one line of text and no two things at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from asr.transcription.transcript import Segment, Transcript

# Control characters, what XML cannot hold, and white space other than the kinds that do not break.
_BLANKS = re.compile(r"(?:[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]|[^\S\xa0\u202f])+")


@dataclass(frozen=True, slots=True)
class Interval:
    start: int  # Milliseconds
    end: int
    text: str


@dataclass(frozen=True)
class Tiers:
    """Each segment, its words and what was said in it, if its text is a translation."""

    segments: list[Interval]
    words: list[list[Interval]]
    transcripts: list[str]
    end: int


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def clock(milliseconds: int, point: str = ".") -> str:
    seconds, thousandths = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{thousandths:03}"


def from_to(start_seconds: float, end_seconds: float) -> str:
    """For a message about a part of a recording."""
    return f"from {clock(milliseconds(start_seconds))} to {clock(milliseconds(end_seconds))}"


def one_line(text: str) -> str:
    return _BLANKS.sub(" ", text).strip()


def spoken_segments(transcript: Transcript) -> list[Segment]:
    """Those that belong on a time line, unlike the lines of a known text that were not read."""
    return [
        segment
        for segment in transcript.segments
        if one_line(segment.text) and segment.match != "skipped"
    ]


def end_of(transcript: Transcript) -> int:
    ends = (segment.end for segment in transcript.segments)
    return milliseconds(max([transcript.duration, *ends]))


def untangled(
    intervals: Sequence[Interval], start: int, end: int, least: Sequence[int] = ()
) -> list[Interval]:
    """The intervals between `start` and `end`, moved just enough that each has a time to itself.

    `least` is the length that each needs, by default 1 ms. They pass `end` only for lack of room.
    """
    least = least or [1] * len(intervals)
    room = end - sum(least)
    result = []
    for interval, length in zip(intervals, least, strict=True):
        first = max(start, min(interval.start, room))
        room += length
        start = max(first + length, min(interval.end, room))
        result.append(Interval(first, start, interval.text))
    return result


def tiers_of(transcript: Transcript) -> Tiers:
    spoken, end = spoken_segments(transcript), end_of(transcript)
    segments = untangled(
        [_interval(segment.start, segment.end, segment.text) for segment in spoken],
        start=0,
        end=end,
        least=[len(segment.words) or 1 for segment in spoken],
    )
    words = [
        untangled([_interval(w.start, w.end, w.word) for w in segment.words], span.start, span.end)
        for segment, span in zip(spoken, segments, strict=True)
    ]
    transcripts = [one_line(segment.transcript or "") for segment in spoken]
    return Tiers(segments, words, transcripts, max(end, segments[-1].end if segments else 1))


def _interval(start: float, end: float, text: str) -> Interval:
    return Interval(milliseconds(start), milliseconds(end), one_line(text))
