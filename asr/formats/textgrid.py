"""Praat's TextGrid."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from asr.formats.link import Link
from asr.formats.timeline import Interval, Tiers, tiers_of
from asr.transcription.transcript import Transcript

Label = tuple[float, float, str]  # Start and end in seconds, and text


def as_textgrid(transcript: Transcript, _: Link) -> str:
    speakers = tiers_of(transcript)
    end = max(tiers.end for tiers in speakers)
    named = {name: tier for tiers in speakers for name, tier in _by_name(tiers).items()}
    lines = [
        'File type = "ooTextFile"',
        'Object class = "TextGrid"',
        "",
        "xmin = 0",
        f"xmax = {_number(end / 1000)}",
        "tiers? <exists>",
        f"size = {len(named)}",
        "item []:",
    ]
    for number, (name, intervals) in enumerate(named.items(), start=1):
        lines += _tier(number, name, end_to_end(intervals, 0, end / 1000))
    return "\n".join(lines) + "\n"


def with_tiers(source: str, tiers: Mapping[str, Sequence[Label]]) -> str:
    """A TextGrid's text with more tiers at its end, in the long or short form that it has."""
    from asr.corpus.annotations.textgrid import COMMENT_OR_VALUE  # It brings in the decoders.

    values = (match for match in COMMENT_OR_VALUE.finditer(source) if match[1])
    size = [next(values) for _ in range(5)][-1]  # After the two types and the two times
    count = int(float(size[1]))
    lines: list[str] = []
    for number, (name, labels) in enumerate(tiers.items(), start=count + 1):
        lines += _tier(number, name, labels)
    if "=" not in source[: size.start()].rpartition("\n")[2]:
        lines = [line.partition(" = ")[2] for line in lines if " = " in line]
    kept = f"{source[: size.start()]}{count + len(tiers)}{source[size.end() :]}".rstrip("\n")
    return "\n".join([kept, *lines]) + "\n"


def with_labels(source: str, labels: Mapping[str, Mapping[str, str]]) -> str:
    """A TextGrid's text with other labels: by a tier's name, the text for some of its ids."""
    from asr.corpus.annotations.textgrid import label_spans

    parts, reached = [], 0
    for tier, number, (start, end) in label_spans(source):
        if (text := labels.get(tier, {}).get(number)) is not None:
            parts += [source[reached:start], _quoted(text)]
            reached = end
    return "".join(parts) + source[reached:]


def end_to_end(intervals: Iterable[Interval], start: float, end: float) -> list[Label]:
    """A tier has no holes between these seconds: a pause is an interval without text."""
    labels, reached = [], start
    for interval in intervals:
        if reached < interval.start / 1000:
            labels.append((reached, interval.start / 1000, ""))
        labels.append((interval.start / 1000, reached := interval.end / 1000, interval.text))
    return [*labels, (reached, end, "")] if reached < end else labels


def _by_name(tiers: Tiers) -> dict[str, list[Interval]]:
    named = {tiers.name("segments"): tiers.segments}
    for kind, intervals in (("words", tiers.words), ("letters", tiers.letters)):
        if intervals:
            named[tiers.name(kind)] = intervals
    for name, texts in tiers.labels.items():
        labelled = zip(tiers.segments, texts, strict=True)
        named[name] = [replace(segment, text=text) for segment, text in labelled]
    return named


def _tier(number: int, name: str, labels: Sequence[Label]) -> Iterator[str]:
    yield f"    item [{number}]:"
    yield '        class = "IntervalTier"'
    yield f"        name = {_quoted(name)}"
    yield f"        xmin = {_number(labels[0][0])}"
    yield f"        xmax = {_number(labels[-1][1])}"
    yield f"        intervals: size = {len(labels)}"
    for index, (start, end, text) in enumerate(labels, start=1):
        yield f"        intervals [{index}]:"
        yield f"            xmin = {_number(start)}"
        yield f"            xmax = {_number(end)}"
        yield f"            text = {_quoted(text)}"


def _number(seconds: float) -> str:
    return repr(seconds).removesuffix(".0")


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
