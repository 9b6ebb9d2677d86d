"""Field annotations: ELAN and Praat TextGrid files, their tiers and their recordings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from asr.corpus.annotations.document import Annotation, Document, Media, Tier
from asr.corpus.annotations.drafts import Drafts
from asr.corpus.annotations.elan import read_elan
from asr.corpus.annotations.media import find_media, tier_channels
from asr.corpus.annotations.textgrid import read_textgrid
from asr.corpus.readers.recordings import walk
from asr.errors import AsrError
from asr.text.files import UTF8

SUFFIXES = (".eaf", ".textgrid")

__all__ = [
    "SUFFIXES",
    "Annotation",
    "Document",
    "Drafts",
    "Media",
    "Tier",
    "find_annotations",
    "find_media",
    "group_copies",
    "read_annotations",
    "read_drafts",
    "tier_channels",
]


def find_annotations(source: Path) -> list[Path]:
    files = [source / name for name in walk(source)] if source.is_dir() else [source]
    if not (files := [path for path in files if path.suffix.lower() in SUFFIXES]):
        raise AsrError(f"{source}: found no ELAN or TextGrid file")
    return files


def read_annotations(path: Path, encoding: str = UTF8) -> Document:
    """`encoding` is for a TextGrid. An ELAN file states its own."""
    return read_elan(path) if path.suffix.lower() == ".eaf" else read_textgrid(path, encoding)


def group_copies(files: Iterable[Path]) -> list[list[Path]]:
    """An ELAN file goes with a TextGrid of the same name, and before it."""
    copies = defaultdict(list)
    for path in sorted(files, key=lambda path: (path.with_suffix(""), path.suffix.lower())):
        copies[path.with_suffix("")].append(path)
    return list(copies.values())


def read_drafts(copies: Sequence[Path], encoding: str = UTF8) -> Drafts:
    """The first copy or, if they are a model's, the one that somebody has worked on."""
    first = Drafts(read_annotations(copies[0], encoding))
    if not first.all or len(copies) == 1:
        return first
    others = [Drafts(read_annotations(path, encoding)) for path in copies[1:]]
    match [each for each in (first, *others) if each.checked_texts]:
        case [one, other, *_] if one.checked_texts != other.checked_texts:
            raise AsrError(
                f"{one.path}: {other.path.name} was corrected too; move one of them away"
            )
        case [one, *_]:
            return one
    return first
