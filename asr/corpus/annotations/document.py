"""What ELAN and TextGrid files have in common: named tiers of timed text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from asr.corpus.patterns import matching
from asr.errors import AsrError


@dataclass(frozen=True, slots=True)
class Annotation:
    start: float  # Seconds on the document's time line
    end: float
    text: str
    id: str  # ELAN's own id, or an interval's number in its tier

    def coincides(self, other: "Annotation") -> bool:
        """Whether they share most of the shorter one's time."""
        shared = min(self.end, other.end) - max(self.start, other.start)
        return 2 * shared > min(self.end - self.start, other.end - other.start)


@dataclass(frozen=True)
class Tier:
    name: str
    annotations: tuple[Annotation, ...]  # In order of time, with the empty ones
    parent: str | None = None
    participant: str | None = None
    untimed: tuple[str, ...] = ()  # The ids of annotations that were never given a time

    @property
    def speaker(self) -> str | None:
        """By a convention from Toolbox, `tx@Ann` is a tier of Ann's."""
        return self.participant or self.name.partition("@")[2] or None

    @property
    def filled(self) -> list[Annotation]:
        return [annotation for annotation in self.annotations if annotation.text]


@dataclass(frozen=True)
class Media:
    path: Path
    origin: float = 0.0  # The second of the recording at which the document's time line starts

    def part(self, annotation: Annotation) -> tuple[float, float]:
        """An annotation's offset and duration in the recording."""
        start = max(annotation.start + self.origin, 0)
        return start, max(annotation.end + self.origin - start, 0)


@dataclass(frozen=True)
class Document:
    path: Path
    tiers: tuple[Tier, ...]
    links: tuple[Media, ...] = ()  # Where the file says that its recordings are

    def matching(self, patterns: Sequence[str]) -> list[Tier]:
        names = matching([tier.name for tier in self.tiers], patterns)
        return [tier for tier in self.tiers if tier.name in names]

    def choose(self, patterns: Sequence[str]) -> list[Tier]:
        """The matching tiers, of which there must be one. No pattern means the only one in use."""
        if patterns:
            if tiers := self.matching(patterns):
                return tiers
            fault = f"has no tier {' or '.join(patterns)}"
        else:
            in_use = [tier for tier in self.tiers if tier.filled] or list(self.tiers)
            if len(in_use) == 1:
                return in_use
            fault = "choose a tier with --tier, by name or by a pattern such as 'tx@*'"
        names = ", ".join(repr(tier.name) for tier in self.tiers) or "none"
        raise AsrError(f"{self.path}: {fault}; its tiers are {names}")

    def root(self, tier: Tier) -> str:
        """The name of the independent tier that this one hangs from, or its own."""
        parents = {other.name: other.parent for other in self.tiers}
        name = tier.name
        while parent := parents.pop(name, None):
            name = parent
        return name
