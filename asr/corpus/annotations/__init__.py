"""Field annotations: ELAN and Praat TextGrid files, their tiers and their recordings."""

from pathlib import Path

from asr.corpus.annotations.document import Annotation, Document, Media, Tier
from asr.corpus.annotations.elan import read_elan
from asr.corpus.annotations.media import find_media
from asr.corpus.annotations.textgrid import read_textgrid
from asr.text.files import UTF8

SUFFIXES = (".eaf", ".textgrid")

__all__ = ["SUFFIXES", "Annotation", "Document", "Media", "Tier", "find_media", "read_annotations"]


def read_annotations(path: Path, encoding: str = UTF8) -> Document:
    """`encoding` is for a TextGrid. An ELAN file states its own."""
    return read_elan(path) if path.suffix.lower() == ".eaf" else read_textgrid(path, encoding)
