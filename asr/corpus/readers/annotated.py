"""Recordings with ELAN or TextGrid files. Their times were set with care, and are never moved."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from asr.corpus.annotations import (
    Annotation,
    Document,
    Tier,
    find_media,
    read_annotations,
    tier_channels,
)
from asr.corpus.manifest import Problem, Row, Utterance
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings
from asr.corpus.subtitles.cleaning import one_line
from asr.errors import AsrError
from asr.limits import RECORDING_SECONDS

Group = tuple[list[Annotation], list[Annotation]]  # Texts, and what translates them


def read_annotated(
    folder: Path, files: Sequence[Path], recordings: Recordings, options: ReadOptions
) -> Iterator[Row]:
    for path in files:
        name = path.relative_to(folder).with_suffix("").as_posix()
        try:
            yield from _rows(name, read_annotations(path, options.encoding), recordings, options)
        except AsrError as error:
            yield Problem(str(path), "no usable annotations", str(error))


def _rows(
    name: str, document: Document, recordings: Recordings, options: ReadOptions
) -> Iterator[Row]:
    pairs = _paired_tiers(document, options)
    media = find_media(document, recordings)
    channels = tier_channels(document, media, options.tier_channels, options.first_channel)
    rows = []
    for texts, translations in pairs:
        tier = texts or translations
        assert tier
        # In Praat, it is usual to give each speaker a tier and to name it after them.
        speaker = tier.speaker or (tier.name if len(pairs) > 1 else None)
        for untimed in tier.untimed:
            origin = f"{document.path}, {tier.name} {untimed}"
            yield Problem(origin, "malformed row", "has no start or end time")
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
            rows.append(row)
    if not rows:
        raise AsrError(f"{document.path}: the chosen tiers are empty")
    yield from sorted(rows, key=lambda row: row.offset)


def _paired_tiers(
    document: Document, options: ReadOptions
) -> list[tuple[Tier | None, Tier | None]]:
    """Each text tier with the translation tier that has its root, or else its speaker."""
    if not options.translation_tiers:
        return [(tier, None) for tier in document.choose(options.tiers)]
    if not options.tiers:
        return [(None, tier) for tier in document.choose(options.translation_tiers)]
    translations = document.choose(options.translation_tiers)
    texts = [tier for tier in document.choose(options.tiers) if tier not in translations]
    pairs: list[tuple[Tier | None, Tier | None]] = []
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
        if not (partners and _coincide(annotation, partners[-1])):
            groups.append(([], []))
        groups[-1][side].append(annotation)
    return [group for group in groups if group[0] or not texts]


def _coincide(one: Annotation, other: Annotation) -> bool:
    shared = min(one.end, other.end) - max(one.start, other.start)
    return 2 * shared > min(one.end - one.start, other.end - other.start)


def _joined(annotations: Sequence[Annotation]) -> str | None:
    return one_line("\n".join(annotation.text for annotation in annotations)) or None
