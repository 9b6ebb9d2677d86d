"""Which channel of a recording a corpus means, when tools count them from 0 and from 1."""

from collections.abc import Iterable, Sequence

from asr import audio
from asr.audio.sources import as_recording
from asr.errors import AsrError, AudioError

# Unlike a number, each of these means the same channel to every tool.
CHANNEL_NAMES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}


def channel_index(label: str, first: int = 0) -> int | None:
    """From 0, for a name or a number that counts from `first`. None if the label is neither."""
    if (number := _number(label)) is not None:
        return number - first if number >= first else None
    return CHANNEL_NAMES.get(label.strip().lower())


def channel_count(source: str | audio.Clip) -> int | None:
    """None for a recording that cannot be opened, which is reported when it is decoded."""
    try:
        return audio.channel_count(as_recording(source))
    except AudioError:
        return None


def first_unless_zero(labels: Iterable[str]) -> int:
    """For labels that by custom count from 1, unless a 0 among them shows otherwise."""
    return 0 if 0 in map(_number, labels) else 1


def resolve_channels(
    labels: Sequence[tuple[str, str]], first: int | None, source_name: str
) -> list[int | None]:
    """The channel for each recording and label. In a mono recording, no label has any effect.

    Without `first`, numbers count from 0 if one is 0, and from 1 if one is too high for that.
    """
    counts = {path: channel_count(path) or 1 for path in {path for path, label in labels if label}}
    in_use = {(label, counts[path]): None for path, label in labels if label and counts[path] > 1}
    numbers = [(_number(label), count) for label, count in in_use if _number(label) is not None]
    if first is None:
        first = first_unless_zero(label for _, label in labels)
        if first and numbers and not any(number == count for number, count in numbers):
            raise AsrError(
                f"{source_name}: cannot tell whether its channels count from 0 or from 1; "
                "say which with --first-channel, or call them left and right"
            )
    for label, _ in in_use:
        if channel_index(label, first) is None:
            raise AsrError(
                f"{source_name}: cannot tell which channel {label[:40]!r} is; "
                f"use a number from {first}, left, right, A or B"
            )
    return [
        channel_index(label, first) if label and counts[path] > 1 else None
        for path, label in labels
    ]


def _number(label: str) -> int | None:
    digits = label.strip().removesuffix(".0")  # As a data frame with empty cells saves it
    return int(digits) if digits.isdecimal() and len(digits) < 4 else None
