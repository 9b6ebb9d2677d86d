"""New tiers over the segments of an ELAN or TextGrid file, in a copy of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from asr.audio import Clip
from asr.corpus.annotations import (
    Annotation,
    Document,
    Media,
    Tier,
    find_media,
    read_annotations,
    tier_channels,
)
from asr.corpus.annotations.textgrid import textgrid_source
from asr.corpus.readers.recordings import Recordings
from asr.errors import AsrError
from asr.formats import elan, textgrid
from asr.formats.link import Link
from asr.formats.timeline import one_line


@dataclass(frozen=True)
class Filling:
    document: Document
    media: Media
    parents: dict[str, Tier]  # By the name of the new tier over each
    channels: dict[str, int | None]  # By the name of any tier in the document

    @classmethod
    def of(
        cls,
        path: Path,
        patterns: Sequence[str],
        name: str,
        recordings: Recordings | None,
        channels: Mapping[str, str],
    ) -> "Filling":
        """A tier called `name` for each that fits the patterns, or `name@Ann` for one of Ann's."""
        document = read_annotations(path)
        tiers = document.choose(patterns)
        parents = dict(zip(_new_names(name, tiers), tiers, strict=True))
        for taken in parents.keys() & {tier.name for tier in document.tiers}:
            raise AsrError(f"{path}: has a tier {taken!r} already; name another with --new-tier")
        media = find_media(document, recordings)
        filling = cls(document, media, parents, tier_channels(document, media, channels))
        if not filling.segments:
            names = " or ".join(repr(tier.name) for tier in tiers)
            raise AsrError(f"{path}: there are no segments on {names}; choose with --tier")
        return filling

    @property
    def segments(self) -> list[tuple[str, Annotation]]:
        """Those that get text, each after the name of its new tier."""
        return [
            (name, annotation)
            for name, tier in self.parents.items()
            # In ELAN an empty segment waits for its text. Among a TextGrid's labels it is a pause.
            for annotation in (
                tier.annotations if self._is_elan else tier.filled or tier.annotations
            )
        ]

    @property
    def clips(self) -> list[Clip]:
        return [self._clip(segment, self.parents[name]) for name, segment in self.segments]

    def _clip(self, segment: Annotation, tier: Tier) -> Clip:
        start = max(segment.start + self.media.origin, 0)
        duration = max(segment.end + self.media.origin - start, 0)
        return Clip(self.media.path, start, duration, self.channels[tier.name])

    def copy(self, texts: Sequence[str], folder: Path | None) -> str:
        """The file's text with the new tiers, to be kept in `folder`. A text is for a segment."""
        by_id: dict[str, dict[str, str]] = {name: {} for name in self.parents}
        for (name, segment), text in zip(self.segments, texts, strict=True):
            by_id[name][segment.id] = one_line(text)
        if self._is_elan:
            tiers = {name: (tier.name, by_id[name]) for name, tier in self.parents.items()}
            return elan.with_tiers(self.document.path, Link(self.media.path, folder), tiers)
        labels = {
            name: [
                (part.start, part.end, by_id[name].get(part.id, "")) for part in tier.annotations
            ]
            for name, tier in self.parents.items()
            if tier.annotations
        }
        return textgrid.with_tiers(textgrid_source(self.document.path), labels)

    @property
    def _is_elan(self) -> bool:
        return self.document.path.suffix.lower() == ".eaf"


def _new_names(name: str, tiers: Sequence[Tier]) -> list[str]:
    if len(tiers) == 1 and ("@" in name or "@" not in tiers[0].name):
        return [name]
    numbered = [str(number) for number in range(1, len(tiers) + 1)]
    choices = [tier.speaker for tier in tiers], [tier.name for tier in tiers], numbered
    owners = next(each for each in choices if all(each) and len(set(each)) == len(tiers))
    return [f"{name}@{owner}" for owner in owners]
