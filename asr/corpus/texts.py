"""Text with no audio: a sentence a line, or a table of transcripts and their translations."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from asr.corpus.manifest import JSON_SUFFIXES, WORKBOOK_SUFFIXES, json_object
from asr.corpus.readers.table import read_text_columns
from asr.errors import AsrError
from asr.text.files import open_utf8

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
# Their markup would be learned as if it were the language.
MARKED_UP_SUFFIXES = (
    *WORKBOOK_SUFFIXES,
    *(".docx", ".doc", ".odt", ".rtf", ".pdf", ".html", ".htm", ".xml", ".flextext"),
    *(".eaf", ".textgrid", ".srt", ".vtt", ".ass", ".arpa"),
)


class Text(NamedTuple):
    text: str = ""
    translation: str = ""


def read_texts(paths: Iterable[str | os.PathLike[str]], target: str) -> list[Text]:
    """A plain line is in the language of the `target` field."""
    texts = []
    for path in map(Path, paths):
        found = list(_read(path, target))
        if not any(getattr(text, target) for text in found):
            raise AsrError(f"{path}: has no {target}")
        texts += found
    return texts


def _read(path: Path, target: str) -> Iterator[Text]:
    suffix = path.suffix.lower()
    if suffix in MARKED_UP_SUFFIXES:
        raise AsrError(f"{path}: save it as plain text with a sentence a line, or as a CSV table")
    with open_utf8(path) as file:
        lines = [(number, line.rstrip("\n")) for number, line in enumerate(file, 1) if line.strip()]
    if not lines:
        return
    if suffix in JSON_SUFFIXES:
        yield from (_from_json(f"{path}:{number}", line) for number, line in lines)
    elif suffix in TABLE_SUFFIXES or 2 * sum("\t" in line.strip() for _, line in lines) > len(
        lines
    ):
        yield from (
            Text(**row) for row in read_text_columns(path, lines, target) if any(row.values())
        )
    else:
        yield from (Text(**{target: line.strip()}) for _, line in lines)


def _from_json(origin: str, line: str) -> Text:
    try:
        row = json_object(line, parse_int=str, parse_float=str)
    except ValueError as error:
        raise AsrError(f"{origin}: {error}") from error
    return Text(*(cell if isinstance(cell := row.get(key), str) else "" for key in Text._fields))
