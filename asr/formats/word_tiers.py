"""The words and letters of an ELAN or TextGrid file's own text, timed, in a copy of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from asr.corpus.annotations import Annotation, Document, Drafts, Media, Tier
from asr.corpus.annotations.media import find_media, tier_channels
from asr.corpus.annotations.textgrid import textgrid_source
from asr.corpus.manifest import Utterance
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings
from asr.errors import AsrError
from asr.formats import elan, textgrid
from asr.formats.filling import new_names
from asr.formats.link import Link
from asr.formats.timeline import (
    Interval,
    fit_label,
    segment_spans,
    spoken_segments,
    words_and_letters,
)
from asr.text.tags import without_tags
from asr.text.words import has_letters
from asr.transcription.transcript import Transcript


class Names(NamedTuple):
    """Of the new tiers that go with one tier of text."""

    words: str
    letters: str
    fit: str


@dataclass(frozen=True)
class WordTiers:
    document: Document
    media: Media
    texts: dict[Names, Tier]
    channels: Mapping[str, int | None]  # By the name of any tier in the document
    encoding: str

    @classmethod
    def of(cls, drafts: Drafts, options: ReadOptions, recordings: Recordings | None) -> "WordTiers":
        """For the chosen tiers, or else for those that a model drafted, or the only one in use."""
        document = drafts.document
        tiers = [draft.text for draft in drafts.all if not draft.is_translation]
        if options.tiers or not tiers:
            tiers = drafts.without_labels(options.tiers).choose(options.tiers)
        media = find_media(document, recordings)
        texts = dict(zip(_free_names(document, tiers), tiers, strict=True))
        channels = tier_channels(document, media, options.tier_channels)
        found = cls(document, media, texts, channels, options.encoding)
        if not found.rows:
            chosen = " or ".join(repr(tier.name) for tier in tiers)
            raise AsrError(f"{document.path}: there is no text on {chosen}; choose with --tier")
        return found

    @cached_property
    def rows(self) -> list[Utterance]:
        """What is to be aligned."""
        rows = []
        for names, annotation in self._annotations:
            tier, (offset, duration) = self.texts[names], self.media.part(annotation)
            row = Utterance(
                str(self.media.path),
                annotation.text,
                translation=annotation.text,  # The task says which of the two it is.
                offset=offset,
                duration=duration,
                channel=self.channels[tier.name],
                origin=f"{self.document.path}, {tier.name} at {annotation.start:.2f} s",
            )
            rows.append(row)
        return rows

    def copy(self, transcripts: Sequence[Transcript | None], folder: Path | None) -> str:
        """The file's text with the new tiers, to be kept in `folder`.

        There is a transcript for each row, or None if it could not be aligned.
        """
        intervals = self._intervals(transcripts)
        path = self.document.path
        if path.suffix.lower() == ".eaf":
            tiers = {}
            for names, tier in self.texts.items():
                # A tier of text often has no times of its own, and then cannot be such a parent.
                root = self.document.root(tier)
                for name, parent in zip(names, (root, names.words, root), strict=True):
                    tiers[name] = parent, intervals[name]
            return elan.with_timed_tiers(path, Link(self.media.path, folder), tiers)
        labels = {
            name: textgrid.end_to_end(intervals[name], parts[0].start, parts[-1].end)
            for names, tier in self.texts.items()
            if (parts := tier.annotations)
            for name in names
        }
        return textgrid.with_tiers(textgrid_source(path, self.encoding), labels)

    @cached_property
    def _annotations(self) -> list[tuple[Names, Annotation]]:
        return [
            (names, annotation)
            for names, tier in self.texts.items()
            for annotation in tier.filled
            if has_letters(without_tags(annotation.text))
        ]

    def _intervals(self, transcripts: Sequence[Transcript | None]) -> dict[str, list[Interval]]:
        intervals: dict[str, list[Interval]] = {name: [] for names in self.texts for name in names}
        for (names, annotation), transcript in zip(self._annotations, transcripts, strict=True):
            spoken = spoken_segments(transcript) if transcript else []
            segments = [segment.shifted(-self.media.origin) for segment in spoken]
            # Praat's times are finer than milliseconds, so they are rounded inward.
            start, end = (round(1000 * time, 6) for time in (annotation.start, annotation.end))
            spans = segment_spans(segments, math.ceil(start), math.floor(end))
            words, letters = words_and_letters(segments, spans)
            intervals[names.words] += words
            intervals[names.letters] += letters
            intervals[names.fit] += (
                replace(span, text=fit_label(segment))
                for span, segment in zip(spans, segments, strict=True)
            )
        return intervals


def _free_names(document: Document, tiers: Sequence[Tier]) -> list[Names]:
    """`words@Ann`, or `aligned-words@Ann` in a file that has tiers with such names already."""
    present = {tier.name for tier in document.tiers}
    for prefix in ("", "aligned-"):
        by_kind = [new_names(prefix + kind, tiers) for kind in Names._fields]
        if not (taken := [name for names in by_kind for name in names if name in present]):
            return list(map(Names._make, zip(*by_kind, strict=True)))
    raise AsrError(f"{document.path}: has a tier {taken[0]!r} already; rename or remove it")
