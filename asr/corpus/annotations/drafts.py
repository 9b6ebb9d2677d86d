"""Machine text in ELAN and TextGrid files, and telling which of it a person has checked.

Beside each tier of machine text stand a confidence tier and a status tier. A segment's status is
`unchecked` and a checksum of its text, so an edit shows in any editor and needs no other file.
Someone who finds nothing to correct types `ok` there.
"""

import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from asr.corpus.annotations.document import Annotation, Document, Tier
from asr.corpus.annotations.trigraphs import to_unicode
from asr.text.characters import canonical

CHECKED = "ok"
TOUCHING_SECONDS = 0.002  # ELAN keeps times to the millisecond.

# Merging segments joins their labels, in Praat with no space between them.
_UNCHECKED = re.compile(r"unchecked\s*([0-9a-f]{6})", re.IGNORECASE)
_CONFIDENCE = re.compile(r"[01]\.\d{1,3}")
_SAYS_CHECKED = re.compile(r"(?:\W*(?:ok|checked))+\W*", re.IGNORECASE)
_STATUS_TIER = re.compile(
    r"(?:(?P<base>.+?)-)??(?P<translation>translation-)?status(?P<owner>@.*)?"
)


def status_label(text: str) -> str:
    return f"unchecked {_checksum(text):06x}"


def confidence_label(confidence: float) -> str:
    return f"{confidence:.3f}"


def tier_names(text_tier: str, is_translation: bool) -> tuple[str, str]:
    """Those of the confidence and the status tier: `asr-status@Ann` goes with `asr@Ann`."""
    base, at, owner = text_tier.partition("@")
    prefix = "" if base == "segments" else f"{base}-"
    if is_translation and not prefix.endswith("translation-"):
        prefix += "translation-"
    return f"{prefix}confidence{at}{owner}", f"{prefix}status{at}{owner}"


@dataclass(frozen=True)
class Draft:
    """A tier of machine text, with the tiers that tell about it."""

    text: Tier
    status: Tier
    confidence: Tier | None
    is_translation: bool


class Drafts:
    """The machine text in one document."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._tiers = {tier.name: tier for tier in document.tiers}
        self._statuses = {
            tier.name: Labels(tier) for tier in document.tiers if self._is_status(tier)
        }
        found = (self._draft(self._tiers[name]) for name in self._statuses)
        self.all = list(filter(None, found))

    @property
    def path(self) -> Path:
        return self.document.path

    def without_labels(self, unless_named: Collection[str]) -> Document:
        """So that a pattern such as `*@Ann` does not take a status or a confidence for speech."""
        labels = {*self._statuses, *map(_confidence_name, self._statuses)}.difference(unless_named)
        tiers = tuple(tier for tier in self.document.tiers if tier.name not in labels)
        return replace(self.document, tiers=tiers)

    @cached_property
    def checked_texts(self) -> list[str]:
        return [
            segment.text
            for draft in self.all
            for unchecked in [self.unchecked(draft.text)]
            for segment in draft.text.filled
            if segment not in unchecked
        ]

    def unchecked(self, tier: Tier) -> set[Annotation]:
        """Any tier's segments that are as a model wrote them. It may be a copy of the model's."""
        own = next((self._statuses[d.status.name] for d in self.all if d.text is tier), None)
        found: set[Annotation] = set()
        for labels in self._statuses.values():
            if own is None or labels is own:
                found.update(_unchanged(tier.filled, labels))
        if own is None:
            return found
        for segment in tier.annotations:
            label = own.at(segment)
            note = _UNCHECKED.sub("", label).strip()
            if note and not _SAYS_CHECKED.fullmatch(note):
                found.add(segment)  # Such as "ask Ann", which keeps it out of training.
            elif note and not (len(_checksums(label)) > 1 and segment in found):
                found.discard(segment)
            elif not segment.text and _checksums(label) == [_checksum("")]:
                found.add(segment)
        return found

    def _is_status(self, tier: Tier) -> bool:
        """Someone's own tier may be called status too, and ours may have been renamed."""
        # The transcript beside a translation has no confidence of its own.
        confidence = _confidence_name(tier.name).replace("transcript-", "translation-", 1)
        names = {_confidence_name(tier.name), confidence}
        is_named = _STATUS_TIER.fullmatch(tier.name) and not names.isdisjoint(self._tiers)
        return bool(is_named) or any(_UNCHECKED.search(label.text) for label in tier.annotations)

    def _draft(self, status: Tier) -> Draft | None:
        name = _STATUS_TIER.fullmatch(status.name)
        is_translation = bool(name and name["translation"])
        named = (
            tier
            for tier in self.document.tiers
            if tier_names(tier.name, is_translation)[1] == status.name
        )
        text = next(named, None) or self._renamed(status)
        confidence = self._tiers.get(_confidence_name(status.name)) if name else None
        return Draft(text, status, confidence, is_translation) if text else None

    def _renamed(self, status: Tier) -> Tier | None:
        """The tier that still has most of the text that the checksums are of."""
        labels = self._statuses[status.name]
        tiers = [tier for tier in self.document.tiers if tier.name.partition("@")[0] != "words"]
        counts = {tier.name: len(set(_unchanged(tier.filled, labels))) for tier in tiers}
        best = max(counts, key=counts.__getitem__, default="")
        return self._tiers[best] if counts.get(best) else None


class Labels:
    """A tier's labels, looked up by time, since in Praat each tier has boundaries of its own."""

    def __init__(self, tier: Tier) -> None:
        self._labels = tier.filled
        self._starts = [label.start for label in self._labels]
        self._reach = list(accumulate((label.end for label in self._labels), max))

    def over(self, segment: Annotation) -> list[Annotation]:
        first = bisect_right(self._reach, segment.start + TOUCHING_SECONDS)
        last = bisect_left(self._starts, segment.end - TOUCHING_SECONDS)
        # A segment may be shorter than the tolerance.
        same = self._labels[(index := bisect_left(self._starts, segment.start)) : index + 1]
        return self._labels[first:last] or [each for each in same if each.end == segment.end]

    def at(self, segment: Annotation) -> str:
        """The text of those that are this segment's, and no neighbour's."""
        return " ".join(label.text for label in self.over(segment) if label.coincides(segment))

    def confidence(self, segment: Annotation) -> float | None:
        return min(map(float, _CONFIDENCE.findall(self.at(segment))), default=None)


def untouched(draft: Draft) -> list[Annotation]:
    """The segments that have the model's text, and a status that is theirs alone and as written."""
    statuses, segments = Labels(draft.status), Labels(draft.text)
    return [
        segment
        for segment in draft.text.annotations
        if len(own := [each for each in statuses.over(segment) if each.coincides(segment)]) == 1
        and own[0].text == status_label(segment.text)
        and all(other == segment for other in segments.over(own[0]) if other.coincides(own[0]))
    ]


def _confidence_name(status: str) -> str:
    base, at, owner = status.partition("@")
    return f"{base.removesuffix('status')}confidence{at}{owner}"


def _unchanged(segments: Sequence[Annotation], statuses: Labels) -> Iterator[Annotation]:
    """Moving, merging or splitting segments is no correction while the words stay the same."""
    for run, labels in _runs(segments, statuses):
        checksums = [checksum for label in labels for checksum in _checksums(label.text)]
        # ELAN gives both halves of a split segment its label.
        checksums = list(dict.fromkeys(checksums)) if len(run) > 1 else checksums
        texts = [segment.text for segment in run]
        if len(run) > 1 and any(_is_made_of(gap.join(texts), checksums) for gap in (" ", "")):
            yield from run
            continue
        for segment in run:
            own = [c for label in statuses.over(segment) for c in _checksums(label.text)]
            if _checksum(segment.text) in (own or checksums) or _is_made_of(segment.text, own):
                yield segment


def _runs(
    segments: Sequence[Annotation], statuses: Labels
) -> list[tuple[list[Annotation], list[Annotation]]]:
    """Neighbours that may have been cut from the same machine text, with their labels."""
    runs: list[tuple[list[Annotation], list[Annotation]]] = []
    for segment in segments:
        labels = statuses.over(segment)
        if runs:
            run, earlier = runs[-1]
            touches = segment.start - run[-1].end < TOUCHING_SECONDS
            if labels and earlier:
                is_copy = touches and labels[0].text == earlier[-1].text
                is_linked = is_copy or labels[0] == earlier[-1]
            else:  # Only one half of a split segment may have kept the label.
                is_linked = touches and not labels
            if is_linked:
                run.append(segment)
                earlier += [label for label in labels if label not in earlier[-1:]]
                continue
        runs.append(([segment], labels))
    return runs


def _is_made_of(text: str, checksums: Sequence[int]) -> bool:
    """Whether it is the texts of these checksums one after another, with or without spaces."""
    remaining, crc, is_between = list(reversed(checksums)), 0, True
    for character in _plain(text):
        if not remaining:
            return False
        if not (is_between and character == " "):
            crc, is_between = zlib.crc32(_bytes(character), crc), False
            if crc >> 8 == remaining[-1]:
                remaining.pop()
                crc, is_between = 0, True
    return bool(checksums) and not remaining


def _checksums(label: str) -> list[int]:
    return [int(digits, 16) for digits in _UNCHECKED.findall(label)]


def _checksum(text: str) -> int:
    return zlib.crc32(_bytes(_plain(text))) >> 8


def _plain(text: str) -> str:
    """As it is read back, however the editor saved it."""
    return canonical(to_unicode(text))


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
