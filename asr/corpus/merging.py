"""Making one corpus of several: one set of cleaning rules, distinct ids, and no speech twice."""

import os
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from asr.corpus.manifest import Utterance
from asr.errors import AsrError
from asr.text.cleaning import NO_RULES, CleaningRules, combined

# Two rows are one utterance if they share this much of the shorter one.
SAME_SPEECH_SHARE = 0.5


def shared_rules(
    rows: Iterable[Utterance], target: str, given: CleaningRules = NO_RULES
) -> CleaningRules:
    """Those that any of the rows was prepared with, and that all of them therefore need."""
    origins = {row.cleaning(target): row.origin for row in rows}
    try:
        return combined([given, *origins])
    except AsrError as error:
        where = " and ".join(origin for rules, origin in origins.items() if rules)
        raise AsrError(
            f"the cleaning rules of {where} do not fit the others: {error}; "
            "prepare the sources with the same rules"
        ) from error


def cleaned(row: Utterance, target: str, rules: CleaningRules) -> Utterance:
    if not rules:
        return row
    if target == "translation":
        translation = row.translation and rules.apply(row.translation)
        return replace(row, translation=translation, translation_cleaning=rules)
    return replace(row, text=row.text and rules.apply(row.text), text_cleaning=rules)


def id_prefixes(sources: Sequence[Path], ids: Sequence[set[str]]) -> list[str]:
    """What sets each source's ids apart: nothing, or its name if another has one of them."""
    counts = Counter(name for names in ids for name in names)
    paths = [source.resolve() for source in sources]
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):
        names = [path.as_posix().lstrip("/") for path in paths]
        names = [os.path.relpath(name, os.path.commonpath(names) + "/..") for name in names]
    return [
        f"{Path(name).as_posix()}/" if any(counts[each] > 1 for each in own) else ""
        for name, own in zip(names, ids, strict=True)
    ]


class SpeechIndex:
    """Finds a row that holds the same speech as another, even if its edges were moved."""

    def __init__(self) -> None:
        self._rows: dict[tuple[object, ...], list[Utterance]] = defaultdict(list)
        self._longest: dict[tuple[object, ...], float] = defaultdict(float)

    def add(self, rows: Iterable[Utterance]) -> None:
        for row in rows:
            key = _channel(row)
            insort(self._rows[key], row, key=_start)
            self._longest[key] = max(self._longest[key], row.duration or 0)

    def find(self, row: Utterance) -> Utterance | None:
        if not (rows := self._rows.get(key := _channel(row))):
            return None
        first = bisect_left(rows, row.offset - self._longest[key], key=_start)
        for other in rows[first : bisect_left(rows, _end(row), key=_start)]:
            shared = min(_end(row), _end(other)) - max(row.offset, other.offset)
            shorter = min(row.duration or 0, other.duration or 0)
            are_two_people = row.speaker and other.speaker and row.speaker != other.speaker
            if shared > SAME_SPEECH_SHARE * shorter and not are_two_people:
                return other
        return None


def _channel(row: Utterance) -> tuple[object, ...]:
    return os.path.normpath(row.audio_filepath), row.audio_track, row.channel


def _start(row: Utterance) -> float:
    return row.offset


def _end(row: Utterance) -> float:
    return row.offset + (row.duration or 0)
