"""Recordings with ELAN or TextGrid files. Their times were set with care, and are never moved."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from asr.corpus.annotations import (
    Annotation,
    Document,
    Drafts,
    Tier,
    find_media,
    group_copies,
    read_drafts,
    tier_channels,
)
from asr.corpus.manifest import Problem, Row, SetAside, Utterance
from asr.corpus.patterns import matching
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings
from asr.corpus.subtitles.cleaning import one_line
from asr.errors import AsrError
from asr.limits import RECORDING_SECONDS

Group = tuple[list[Annotation], list[Annotation]]  # Texts, and what translates them
Pair = tuple[Tier | None, Tier | None]  # Likewise

UNCHECKED = "machine text that nobody has checked"

logger = logging.getLogger("asr")


def read_annotated(
    folder: Path, files: Sequence[Path], recordings: Recordings, options: ReadOptions
) -> Iterator[Row | SetAside]:
    reported: set[str] = set()
    for copies in group_copies(files):
        name = copies[0].relative_to(folder).with_suffix("").as_posix()
        try:
            drafts = read_drafts(copies, options.encoding)
            pairs = _machine_tiers(drafts, options)
            if (chosen := ", ".join(t.name for pair in pairs for t in pair if t)) not in reported:
                reported.add(chosen)
                if chosen:
                    logger.info(f"{drafts.path}: taking the machine text on {chosen}")
            speech = drafts.without_labels([*options.tiers, *options.translation_tiers])
            pairs = pairs or _paired_tiers(speech, options)
            yield from _rows(name, drafts, pairs, recordings, options)
        except AsrError as error:
            yield Problem(str(copies[0]), "no usable annotations", str(error))


def _rows(
    name: str, drafts: Drafts, pairs: list[Pair], recordings: Recordings, options: ReadOptions
) -> Iterator[Row | SetAside]:
    document = drafts.document
    media = find_media(document, recordings)
    channels = tier_channels(document, media, options.tier_channels, options.first_channel)
    rows: list[tuple[Utterance, bool]] = []  # With whether it has only unchecked text
    for texts, translations in pairs:
        tier = texts or translations
        assert tier
        # In Praat, it is usual to give each speaker a tier and to name it after them.
        speaker = tier.speaker or (tier.name if len(pairs) > 1 else None)
        for untimed in tier.untimed:
            origin = f"{document.path}, {tier.name} {untimed}"
            yield Problem(origin, "malformed row", "has no start or end time")
        unchecked = [
            drafts.unchecked(each) if each and not options.keep_unchecked else set()
            for each in (texts, translations)
        ]
        for said, meant in _groups(texts, translations):
            timed = said or meant
            start, end = timed[0].start, max(annotation.end for annotation in timed)
            origin = f"{document.path}, {tier.name} at {start:.2f} s"
            if start + media.origin < 0:
                yield Problem(origin, "malformed row", "starts before its recording")
                continue
            if not end + media.origin <= RECORDING_SECONDS:
                detail = f"ends after the limit of {RECORDING_SECONDS:,} seconds"
                yield Problem(origin, "malformed row", detail)
                continue
            row = Utterance(
                audio_filepath=str(media.path),
                text=_joined(said),
                id=f"{name}-{tier.name}-{timed[0].id}",
                offset=round(start + media.origin, 7),
                duration=round(end - start, 7),
                speaker=speaker,
                translation=_joined(meant),
                channel=channels[tier.name],
                origin=origin,
            )
            is_draft = {
                "text": not unchecked[0].isdisjoint(said),
                "translation": not unchecked[1].isdisjoint(meant),
            }
            checked = replace(
                row,
                text=None if is_draft["text"] else row.text,
                translation=None if is_draft["translation"] else row.translation,
            )
            is_unchecked = is_draft[options.target] or not (checked.text or checked.translation)
            rows.append((row, True) if is_unchecked else (checked, False))
    # A model may have found no speech.
    if not rows and not drafts.all:
        raise AsrError(f"{document.path}: the chosen tiers are empty")
    for row, is_unchecked in sorted(rows, key=lambda item: item[0].offset):
        yield SetAside(row, UNCHECKED) if is_unchecked else row


def _machine_tiers(drafts: Drafts, options: ReadOptions) -> list[Pair]:
    """Those that a model filled, unless the file has tiers that the user chose."""
    document = drafts.document
    patterns = [*options.tiers, *options.translation_tiers]
    kinds = {draft.text.name.partition("@")[0] for draft in drafts.all}
    # `segments@Ann` must not get Bo's from a file that has none of Ann's.
    if document.matching(patterns) or matching(kinds, [p.partition("@")[0] for p in patterns]):
        return []
    texts = [draft.text for draft in drafts.all if not draft.is_translation]
    translations = [draft.text for draft in drafts.all if draft.is_translation]
    for tiers in (texts, translations):
        if len({tier.name.partition("@")[0] for tier in tiers}) > 1:  # From several models
            names = ", ".join(tier.name for tier in tiers)
            raise AsrError(f"{drafts.path}: has machine text on {names}; choose with --tier")
    if not (texts and translations):
        return [(tier, None) for tier in texts] + [(None, tier) for tier in translations]
    return _paired(document, texts, translations)


def _paired_tiers(document: Document, options: ReadOptions) -> list[Pair]:
    if not options.translation_tiers:
        return [(tier, None) for tier in document.choose(options.tiers)]
    if not options.tiers:
        return [(None, tier) for tier in document.choose(options.translation_tiers)]
    translations = document.choose(options.translation_tiers)
    texts = [tier for tier in document.choose(options.tiers) if tier not in translations]
    return _paired(document, texts, translations)


def _paired(document: Document, texts: list[Tier], translations: list[Tier]) -> list[Pair]:
    """Each text tier with the translation tier that has its root, or else its speaker."""
    pairs: list[Pair] = []
    for tier in texts:
        related = [other for other in translations if document.root(other) == document.root(tier)]
        same_speaker = [other for other in translations if other.speaker == tier.speaker]
        found = related or same_speaker or (translations if len(texts) == 1 else [])
        if len(found) > 1:
            raise AsrError(
                f"{document.path}: {tier.name} could be translated by {found[0].name} or by "
                f"{found[1].name}; choose one with --translation-tier"
            )
        pairs.append((tier, found[0] if found else None))
    return pairs


def _groups(texts: Tier | None, translations: Tier | None) -> list[Group]:
    """The texts with the translations that share most of their time. Either may span several."""
    sided = [
        (annotation, side)
        for side, tier in enumerate([texts, translations])
        for annotation in (tier.filled if tier else [])
    ]
    groups: list[Group] = []
    for annotation, side in sorted(sided, key=lambda item: item[0].start):
        partners = groups[-1][1 - side] if groups else []
        if not (partners and annotation.coincides(partners[-1])):
            groups.append(([], []))
        groups[-1][side].append(annotation)
    return [group for group in groups if group[0] or not texts]


def _joined(annotations: Sequence[Annotation]) -> str | None:
    return one_line("\n".join(annotation.text for annotation in annotations)) or None
