"""Segments and words made fit for files that want one line of text and no two things at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from asr.transcription.transcript import Segment, Transcript

# Control characters, what XML cannot hold, and white space other than the kinds that do not break.
_BLANKS = re.compile(r"(?:[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]|[^\S\xa0\u202f])+")


@dataclass(frozen=True, slots=True)
class Interval:
    start: int  # Milliseconds
    end: int
    text: str
    speaker: str | None = None


@dataclass(frozen=True)
class Tiers:
    """One speaker's segments, with the words of each and, beside a translation, what was said."""

    speaker: str | None
    segments: list[Interval]
    words: list[list[Interval]]
    transcripts: list[str]
    end: int

    def name(self, kind: str) -> str:
        """By a convention from Toolbox, `words@Ann` is a tier of Ann's."""
        return f"{kind}@{self.speaker}" if self.speaker else kind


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


def speaker_of(segment: Segment) -> str | None:
    return one_line(segment.speaker or "") or None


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
        result.append(replace(interval, start=first, end=start))
    return result


def tiers_of(transcript: Transcript) -> list[Tiers]:
    """For each speaker, in the order in which they first speak. Speakers may overlap."""
    by_speaker: dict[str | None, list[Segment]] = {}
    for segment in spoken_segments(transcript):
        by_speaker.setdefault(speaker_of(segment), []).append(segment)
    end = end_of(transcript)
    return [_tiers(*item, end) for item in by_speaker.items()] or [_tiers(None, [], end)]


def _tiers(speaker: str | None, spoken: Sequence[Segment], end: int) -> Tiers:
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
    return Tiers(
        speaker, segments, words, transcripts, max(end, segments[-1].end if segments else 1)
    )


def _interval(start: float, end: float, text: str) -> Interval:
    return Interval(milliseconds(start), milliseconds(end), one_line(text))
