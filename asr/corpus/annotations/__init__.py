"""Field annotations: ELAN and Praat TextGrid files, their tiers and their recordings."""

from pathlib import Path

from asr.corpus.annotations.document import Annotation, Document, Media, Tier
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
    "Media",
    "Tier",
    "find_annotations",
    "find_media",
    "read_annotations",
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
