"""Segments and words made fit for files that want one line of text and no two things at once."""

import re
from collections.abc import Iterable, Sequence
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
    """One speaker's segments, their words and letters, and the tiers that have a label for each."""

    speaker: str | None
    segments: list[Interval]
    words: list[Interval]
    letters: list[Interval]
    labels: dict[str, list[str]]  # By the tier's name
    end: int

    def name(self, kind: str) -> str:
        return _tier_name(kind, self.speaker)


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
    return [
        _tiers(speaker, spoken, end, transcript.is_translation)
        for speaker, spoken in (by_speaker or {None: []}).items()
    ]


def words_and_letters(
    segments: Sequence[Segment], spans: Iterable[Interval]
) -> tuple[list[Interval], list[Interval]]:
    """Each word inside its segment's span, and each letter inside its word."""
    words, letters = [], []
    for segment, span in zip(segments, spans, strict=True):
        given = [_interval(word.start, word.end, word.word) for word in segment.words]
        words += (placed := untangled(given, span.start, span.end, _room_for_words(segment)))
        for word, within in zip(segment.words, placed, strict=True):
            given = [_interval(each.start, each.end, each.letter) for each in word.letters]
            letters += untangled(given, within.start, within.end)
    return words, letters


def segment_spans(segments: Sequence[Segment], start: int, end: int) -> list[Interval]:
    """Between `start` and `end`, each with room for its words and letters."""
    given = [_interval(segment.start, segment.end, segment.text) for segment in segments]
    return untangled(given, start, end, [sum(_room_for_words(each)) or 1 for each in segments])


def fit_label(segment: Segment) -> str:
    return f"{segment.fit or 0:.2f} {segment.match}"


def _room_for_words(segment: Segment) -> list[int]:
    return [len(word.letters) or 1 for word in segment.words]


def _tier_name(kind: str, speaker: str | None) -> str:
    """By a convention from Toolbox, `words@Ann` is a tier of Ann's."""
    return f"{kind}@{speaker}" if speaker else kind


def _tiers(speaker: str | None, spoken: Sequence[Segment], end: int, is_translation: bool) -> Tiers:
    segments = segment_spans(spoken, 0, end)
    labels = _labels(speaker, spoken, is_translation)
    end = max(end, segments[-1].end if segments else 1)
    return Tiers(speaker, segments, *words_and_letters(spoken, segments), labels, end)


def _labels(
    speaker: str | None, spoken: Sequence[Segment], is_translation: bool
) -> dict[str, list[str]]:
    """What was said beside a translation, and how far the text can be trusted."""
    from asr.corpus.annotations import drafts  # It brings in the decoders.

    labels = {}
    transcript_tier = _tier_name("transcript", speaker)
    if any(transcripts := [one_line(segment.transcript or "") for segment in spoken]):
        labels[transcript_tier] = transcripts
    if any(segment.fit is not None for segment in spoken):
        labels[_tier_name("fit", speaker)] = list(map(fit_label, spoken))
    # A known text that was aligned is nobody's draft.
    if all(segment.confidence is None or segment.match for segment in spoken):
        return labels
    confidence, status = drafts.tier_names(_tier_name("segments", speaker), is_translation)
    labels[confidence] = [drafts.confidence_label(segment.confidence or 0) for segment in spoken]
    labels[status] = [drafts.status_label(one_line(segment.text)) for segment in spoken]
    if any(transcripts):
        _, status = drafts.tier_names(transcript_tier, is_translation=False)
        labels[status] = list(map(drafts.status_label, transcripts))
    return labels


def _interval(start: float, end: float, text: str) -> Interval:
    return Interval(milliseconds(start), milliseconds(end), one_line(text))
