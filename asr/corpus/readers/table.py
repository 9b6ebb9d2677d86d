"""Tables with a row for each utterance: spreadsheets, Common Voice and Hugging Face metadata."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from asr.corpus.manifest import Problem, Row
from asr.corpus.readers.columns import Columns
from asr.corpus.readers.delimited import Line, split_common_voice, split_line, split_rows
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings, is_audio
from asr.errors import AsrError
from asr.text.files import read_lines

DELIMITERS = "\t|;,"  # The least likely to be part of a sentence comes first.
MAX_LINES_ABOVE_HEADER = 30

logger = logging.getLogger("asr")


def read_table(path: Path, options: ReadOptions) -> Iterator[Row]:
    lines = list(read_lines(path, options.encoding))
    if not lines:
        return
    delimiter, header, body_start = _layout(lines, options.columns)
    body = lines[body_start:]
    columns = _columns(path, header, options.columns)
    recordings = Recordings(options.audio_dir or path.parent)

    def starts_row(line: str) -> bool:
        row = columns.row(split_line(line, delimiter), recordings, "")
        return not isinstance(row, Problem) and is_audio(row.audio_filepath)

    rows = split_rows(body, delimiter, starts_row)
    if "client_id" in lines[0][1].split("\t"):
        rows = ((number, split_common_voice(line)) for number, line in body)
    for number, cells in rows:
        # Tables that were joined end to end repeat their header.
        if cells != header and any(cell.strip() for cell in cells):
            yield columns.row(cells, recordings, f"{path}:{number}")


def read_json_table(path: Path, options: ReadOptions) -> Iterator[Row]:
    """JSON Lines whose keys are columns. The first row stands for the header."""
    recordings = Recordings(options.audio_dir or path.parent)
    columns = None
    for number, line in read_lines(path, options.encoding):
        try:
            record = json.loads(line, parse_int=str, parse_float=str)
        except json.JSONDecodeError:
            record = None
        if isinstance(record, dict):
            columns = columns or _columns(path, list(record), options.columns)
            cells = [str(record.get(name) or "") for name in columns.header]
            yield columns.row(cells, recordings, f"{path}:{number}")
        else:
            yield Problem(f"{path}:{number}", "malformed row", "not a JSON object")


def _layout(lines: Sequence[Line], chosen: Mapping[str, str]) -> tuple[str, list[str], int]:
    """The delimiter, the header, and the index of the first line below it."""
    if chosen and all(name.isdecimal() for name in chosen.values()):
        # Columns that are chosen by number have no header.
        delimiter = next((mark for mark in DELIMITERS if mark in lines[0][1]), ",")
        width = len(split_line(lines[0][1], delimiter))
        return delimiter, [str(number + 1) for number in range(width)], 0

    def likeness(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        columns = Columns.match(candidate[2], chosen)
        filled = sum(map(bool, columns.header))
        # With nothing known, the header is the first line that is more than a title.
        return -len(columns.lacking(chosen)), min(filled, 2), len(columns.positions)

    candidates = (
        (index, delimiter, split_line(line, delimiter))
        for index, (_, line) in enumerate(lines[:MAX_LINES_ABOVE_HEADER])
        for delimiter in DELIMITERS
    )
    index, delimiter, header = max(candidates, key=likeness)
    return delimiter, header, index + 1


def _columns(path: Path, header: Sequence[str], chosen: Mapping[str, str]) -> Columns:
    columns = Columns.match(header, chosen)
    if lacking := columns.lacking(chosen):
        flags = " ".join(f"--column {field}=NAME" for field in lacking)
        raise AsrError(
            f"{path}: cannot tell which column holds the {' and the '.join(lacking)}; its columns "
            f"are {', '.join(repr(name) for name in header if name)}. Choose with {flags}, "
            "or by number if there is no header"
        )
    if repeated := columns.repeated():
        raise AsrError(f"{path}: more than one column is called {repeated[0]}; rename the others")
    logger.info(f"{path}: reading the columns {columns}")
    return columns
