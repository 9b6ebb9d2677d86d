"""Finding an annotation file's recording, whose links may be stale, and each tier's channel."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from asr.audio import is_media
from asr.corpus.annotations.document import Document, Media, Tier
from asr.corpus.channels import first_unless_zero, resolve_channels
from asr.corpus.readers.recordings import Recordings, comparable, format_rank
from asr.errors import AsrError
from asr.output_files import OutputFiles

CHANNEL_NAME = re.compile(r"(left|right)(?:[ _-]?channel)?|ch(?:an|annel)?[ _-]?(\d+|[ab])", re.I)


def find_media(document: Document, recordings: Recordings | None = None) -> Media:
    """A linked recording, or else one named like a link or like the file. Sound precedes video.

    `recordings` is where else to look; by default, in and below the file's folder.
    """
    links = sorted(document.links, key=lambda link: format_rank(link.path.name))
    for link in links:
        if os.path.isfile(link.path):  # noqa: PTH113 (pathlib raises on a name that is too long)
            return Media(Path(os.path.abspath(link.path)), link.origin)  # noqa: PTH100
    names = list(dict.fromkeys([*(link.path.name for link in links), document.path.stem]))
    nearby = recordings or Recordings(document.path.parent)
    if path := nearby.namesake(document.path, names) or _made_from(document.path, names):
        return Media(path, _origin(document, path))
    raise AsrError(
        f"{document.path}: found no recording called {' or '.join(names)}; "
        "put it beside this file, or name its folder with --audio-dir"
    )


def tier_channels(
    document: Document, media: Media, chosen: Mapping[str, str] = {}, first: int | None = None
) -> dict[str, int | None]:
    """By each tier's name, the channel that `chosen` gives it by pattern, or that it is named for.

    Neither format stores a tier's channel. Both programs show channels counted from 1.
    """
    named = {tier.name: _channel_label(tier) for tier in document.tiers}
    for pattern, label in chosen.items():
        named |= {tier.name: label for tier in document.matching([pattern])}
    labels = [named[tier.name] or named.get(document.root(tier), "") for tier in document.tiers]
    channels = resolve_channels(
        [(str(media.path), label) for label in labels],
        first_unless_zero(labels) if first is None else first,
        str(document.path),
    )
    return {tier.name: channel for tier, channel in zip(document.tiers, channels, strict=True)}


def _made_from(path: Path, names: list[str]) -> Path | None:
    """For a file of ours, the output index knows its recording or the file it is a copy of."""
    seen = set()
    while path not in seen and (entry := OutputFiles("").entry(path)) and entry.origin:
        seen.add(path)
        path = Path(entry.origin.path)
        if path.suffix.lower() not in (".eaf", ".textgrid"):
            return path if path.is_file() and is_media(path) else None
        if found := Recordings(path.parent).namesake(path, [*names, path.stem]):
            return found
    return None


def _channel_label(tier: Tier) -> str:
    for name in (tier.name, tier.name.partition("@")[2], tier.participant or ""):
        if found := CHANNEL_NAME.fullmatch(name):
            return found[1] or found[2]
    return ""


def _origin(document: Document, path: Path) -> float:
    """A video and its sound may start at different times, so it matters which link this is."""
    links = list(document.links)
    links = [link for link in links if comparable(link.path.name) == comparable(path.name)] or links
    links = [link for link in links if link.path.suffix.lower() == path.suffix.lower()] or links
    origins = {link.origin for link in links} or {0.0}
    if len(origins) > 1:
        raise AsrError(
            f"{document.path}: its recordings start at different times, and {path} could be "
            "either; link it in ELAN under Edit > Linked Files"
        )
    return origins.pop()
