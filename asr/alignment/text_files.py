"""Reading the one text of a recording from a file, which must not be taken with its markup."""

import re
from pathlib import Path

from asr.corpus import annotations
from asr.corpus.subtitles import cues
from asr.corpus.subtitles.cleaning import clean, one_line
from asr.errors import AsrError
from asr.text.files import UTF8, read_text

# How TextGrid, XML and JSON files start, whatever they are called
_STRUCTURED = re.compile(r'\s*(File type = "ooTextFile|<\?xml|<ANNOTATION_DOCUMENT|\{\s*"\w+"\s*:)')


def read_known_text(path: Path, encoding: str = UTF8) -> str:
    """Plain text as it is, or a line for each cue of subtitles."""
    suffix = path.suffix.lower()
    if suffix in cues.SUFFIXES:
        spoken, _ = clean(cues.read_cues(path, encoding)[0])
        return "\n".join(one_line(cue.text) for cue in spoken)
    if suffix not in annotations.SUFFIXES and not _STRUCTURED.match(
        text := read_text(path, encoding)
    ):
        return text
    raise AsrError(
        f"{path}: is not plain text; give an ELAN file (.eaf), a TextGrid (.TextGrid) or a "
        "manifest (.jsonl) alone to `asr align`, or to `asr.align_corpus`"
    )
