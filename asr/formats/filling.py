"""A model's text for the segments of an ELAN or TextGrid file, in a copy of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from asr.audio import Clip
from asr.corpus.annotations import (
    Annotation,
    Drafts,
    Media,
    Tier,
    find_media,
    read_annotations,
    tier_channels,
)
from asr.corpus.annotations.drafts import (
    CHECKED,
    Labels,
    confidence_label,
    status_label,
    tier_names,
    untouched,
)
from asr.corpus.annotations.textgrid import textgrid_source
from asr.corpus.readers.recordings import Recordings
from asr.errors import AsrError
from asr.formats import elan, textgrid
from asr.formats.link import Link
from asr.formats.timeline import one_line
from asr.text.characters import canonical
from asr.transcription.transcript import Transcript


@dataclass(frozen=True)
class Filling:
    """New tiers of text, each with its confidence and its status."""

    drafts: Drafts
    media: Media
    parents: dict[str, Tier]  # By the name of the tier that gets text for its segments
    channels: dict[str, int | None]  # By the name of any tier in the document
    is_translation: bool

    @classmethod
    def of(
        cls,
        path: Path,
        patterns: Sequence[str],
        name: str,
        recordings: Recordings | None,
        channels: Mapping[str, str],
        is_translation: bool,
    ) -> "Filling":
        """A tier called `name` for each that fits the patterns, or `name@Ann` for one of Ann's."""
        drafts = Drafts(document := read_annotations(path))
        tiers = drafts.without_labels(patterns).choose(patterns)
        parents = dict(zip(new_names(name, tiers), tiers, strict=True))
        names = (each for new in parents for each in (new, *tier_names(new, is_translation)))
        for taken in (each for each in names if each in {tier.name for tier in document.tiers}):
            raise AsrError(f"{path}: has a tier {taken!r} already; name another with --new-tier")
        media = find_media(document, recordings)
        filling = cls(
            drafts, media, parents, tier_channels(document, media, channels), is_translation
        )
        if not filling.segments:
            chosen = " or ".join(repr(tier.name) for tier in tiers)
            raise AsrError(f"{path}: there are no segments on {chosen}; choose with --tier")
        return filling

    @cached_property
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
        return [
            Clip(self.media.path, *self.media.part(segment), self.channels[self.parents[name].name])
            for name, segment in self.segments
        ]

    def copy(self, transcripts: Sequence[Transcript | None], folder: Path | None) -> str:
        """The file's text with the new tiers, to be kept in `folder`.

        There is a transcript for each segment, or None if its audio could not be read.
        """
        tiers: dict[str, tuple[Tier, dict[str, str]]] = {}
        written = self._written_by_people()
        for (name, segment), transcript in zip(self.segments, transcripts, strict=True):
            text, confidence, status = _labels(transcript)
            # Otherwise a person's own tier would look like a copy of the model's.
            if (segment.start, segment.end, canonical(text)) in written:
                status = CHECKED
            names = name, *tier_names(name, self.is_translation)
            for new, label in zip(names, (text, confidence, status), strict=True):
                tiers.setdefault(new, (self.parents[name], {}))[1][segment.id] = label
        path = self.drafts.path
        if self._is_elan:
            dependents = {name: (parent.name, texts) for name, (parent, texts) in tiers.items()}
            return elan.with_tiers(path, Link(self.media.path, folder), dependents)
        labels = {
            name: [(part.start, part.end, texts.get(part.id, "")) for part in parent.annotations]
            for name, (parent, texts) in tiers.items()
        }
        return textgrid.with_tiers(textgrid_source(path), labels)

    def _written_by_people(self) -> set[tuple[float, float, str]]:
        return {
            (part.start, part.end, part.text)
            for tier in self.drafts.document.tiers
            for part in set(tier.filled) - self.drafts.unchecked(tier)
        }

    @property
    def _is_elan(self) -> bool:
        return self.drafts.path.suffix.lower() == ".eaf"


class Refilling(Filling):
    """New text in place of the machine text that nobody has touched."""

    @classmethod
    def of_unchecked(
        cls,
        path: Path,
        patterns: Sequence[str],
        recordings: Recordings | None,
        channels: Mapping[str, str],
        is_translation: bool,
    ) -> "Refilling":
        drafts = Drafts(document := read_annotations(path))
        chosen = document.matching(patterns or ["*"])
        parents = {
            draft.text.name: draft.text
            for draft in drafts.all
            if draft.is_translation == is_translation and draft.text in chosen
        }
        if not parents:
            what = "machine translation" if is_translation else "machine transcript"
            where = f" on {' or '.join(patterns)}" if patterns else ""
            raise AsrError(f"{path}: has no {what}{where} to do again")
        media = find_media(document, recordings)
        return cls(drafts, media, parents, tier_channels(document, media, channels), is_translation)

    @cached_property
    def segments(self) -> list[tuple[str, Annotation]]:
        return [
            (draft.text.name, segment)
            for draft in self.drafts.all
            if draft.text.name in self.parents
            for segment in untouched(draft)
        ]

    def copy(self, transcripts: Sequence[Transcript | None], folder: Path | None) -> str:
        labels: dict[str, dict[str, str]] = defaultdict(dict)
        by_name = {draft.text.name: draft for draft in self.drafts.all}
        by_time = {tier.name: Labels(tier) for tier in self.drafts.document.tiers}
        for (name, segment), transcript in zip(self.segments, transcripts, strict=True):
            text, confidence, status = _labels(transcript)
            if not text:  # The older text is better than none.
                continue
            labels[name][segment.id] = text
            draft = by_name[name]
            others = {draft.status.name: status}
            others |= {draft.confidence.name: confidence} if draft.confidence else {}
            if name.partition("@")[0] == "segments" and text != segment.text:
                others[name.replace("segments", "words", 1)] = ""  # They are the older text's.
            for tier in others.keys() & by_time.keys():
                for label in filter(segment.coincides, by_time[tier].over(segment)):
                    labels[tier][label.id] = others[tier]
        if self._is_elan:
            return elan.with_labels(self.drafts.path, Link(self.media.path, folder), labels)
        return textgrid.with_labels(textgrid_source(self.drafts.path), labels)


def _labels(transcript: Transcript | None) -> tuple[str, str, str]:
    """A segment's text, confidence and status."""
    text = one_line(transcript.text) if transcript else ""
    confidence = transcript.confidence if transcript and not transcript.missing else None
    return text, confidence_label(confidence or 0), status_label(text)


def new_names(name: str, tiers: Sequence[Tier]) -> list[str]:
    """One for each of these tiers, with its owner where that is needed."""
    if len(tiers) == 1 and ("@" in name or "@" not in tiers[0].name):
        return [name]
    numbered = [str(number) for number in range(1, len(tiers) + 1)]
    choices = [tier.speaker for tier in tiers], [tier.name for tier in tiers], numbered
    owners = next(each for each in choices if all(each) and len(set(each)) == len(tiers))
    return [f"{name}@{owner}" for owner in owners]
