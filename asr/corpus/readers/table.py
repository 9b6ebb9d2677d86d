"""Tables with a row for each utterance: spreadsheets, Common Voice and Hugging Face metadata."""

import csv
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path

from asr.audio import SLACK_SECONDS, stated_duration
from asr.corpus.channels import resolve_channels
from asr.corpus.manifest import Problem, Row, Utterance, checked_seconds, json_object
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings, has_media_suffix
from asr.errors import AsrError
from asr.text.files import read_lines

Line = tuple[int, str]
Record = tuple[str, list[str]]  # A row's origin and its cells

DELIMITERS = "\t|;,"  # The least likely to be part of a sentence comes first.
MAX_LINES_ABOVE_HEADER = 30
# A quotation mark that is still open after this many lines was never meant to be closed.
MAX_LINES_IN_ROW = 50

# Where a table has several of a field's names, the earlier one is used.
NAMES = {
    "audio": "audiofilepath audiopath audiofile audiofilename audio filename filepath path file "
    "wavfilename wavpath wavfile wav soundfile recording clip media",
    "text": "text transcript transcription sentence normalizedtext rawtext orthography",
    "translation": "translation freetranslation translatedtext",
    "speaker": "speaker speakerid clientid speakername spk spkid participant",
    "language": "language lang locale languagecode",
    "id": "id utteranceid uttid",
    "channel": "channel audiochannel chan",
    "start": "start starttime begin begintime offset onset tmin xmin",
    "end": "end endtime stop stoptime finish finishtime tmax xmax",
    "duration": "duration",
}
TIMES = ("start", "end", "duration")
TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?((?:\d*[.,])?\d+(?:[eE][-+]?\d\d?)?)")  # h:m:s
# A time's column may name its unit, as in `Start (ms)`. ELAN's `ss.msec` and `hh:mm:ss.ms` are
# seconds with a fraction.
SECOND_UNITS = ("", "s", "sec", "secs", "seconds", "ssmsec", "hhmmssms")
MILLISECOND_UNITS = ("ms", "msec", "millis", "milliseconds")
IN_MILLISECONDS = re.compile(rf"(?<![a-z])(?<!ss\.)({'|'.join(MILLISECOND_UNITS)})\W*$", re.I)
LIKE_A_START = re.compile(r"start|begin|onset", re.IGNORECASE)
NOT_A_START_OR_END = re.compile(r"dur|length|vote|count|size|rate", re.IGNORECASE)
# These first rows are searched for times under names that are not known.
SAMPLED_ROWS = 12
ANNOTATION_SUFFIX = re.compile(r"\.(eaf|textgrid)$", re.IGNORECASE)

logger = logging.getLogger("asr")


def read_table(path: Path, options: ReadOptions) -> Iterator[Row]:
    lines = list(read_lines(path, options.encoding))
    if not lines:
        return
    delimiter, header, body_start = _layout(lines, options.columns)
    body = lines[body_start:]
    # Some programs end every row, but not the header, with a separator.
    width = min(line.count(delimiter) + 1 for _, line in body) if len(body) > 1 else 0
    columns = replace(
        _columns(path, header, options.columns),
        width=max(width, len(header)),
        splits_sentences=delimiter in ",;",
    )
    recordings = Recordings(options.audio_dir or path.parent)

    def starts_row(line: str) -> bool:
        row = columns.row(_split_line(line, delimiter), recordings, "")
        return not isinstance(row, Problem) and has_media_suffix(row.audio_filepath)

    rows = _split_rows(body, delimiter, starts_row)
    if "client_id" in lines[0][1].split("\t"):
        rows = ((number, _split_common_voice(line)) for number, line in body)
    # Tables that were joined end to end repeat their header.
    records = (
        (f"{path}:{number}", cells)
        for number, cells in rows
        if cells != header and any(cell.strip() for cell in cells)
    )
    yield from _rows(path, records, columns, recordings, options)


def read_json_table(path: Path, options: ReadOptions) -> Iterator[Row]:
    """JSON Lines whose keys are columns."""
    objects = []
    for number, line in read_lines(path, options.encoding):
        try:
            objects.append((f"{path}:{number}", json_object(line, parse_int=str, parse_float=str)))
        except ValueError as error:
            yield Problem(f"{path}:{number}", "malformed row", str(error))
    if not objects:
        return
    # A key that only later rows have is a column too, if it is one that can be used.
    keys = list(dict.fromkeys(key for _, row in objects for key in row))
    used = Columns.match(keys, options.columns).positions.values()
    header = list(dict.fromkeys([*objects[0][1], *(keys[at] for at in used)]))
    records = (
        (origin, [cell if isinstance(cell := row.get(key), str) else "" for key in header])
        for origin, row in objects
    )
    recordings = Recordings(options.audio_dir or path.parent)
    yield from _rows(path, records, _columns(path, header, options.columns), recordings, options)


def read_text_columns(path: Path, lines: Sequence[Line], needed: str) -> Iterator[dict[str, str]]:
    """The text and the translation in each row of a table that need have no audio."""
    delimiter, header, body_start = _layout(lines, {})
    columns = replace(Columns.match(header, {}), splits_sentences=delimiter in ",;")
    if needed not in columns.positions:
        raise AsrError(
            f"{path}: has no column called {needed}; its first row is "
            f"{', '.join(repr(name[:30]) for name in header[:8])}. Head the columns text and "
            "translation, or give a .txt file with a sentence a line"
        )
    _refuse_repeated(columns, path)
    for number, cells in _split_rows(lines[body_start:], delimiter, lambda _: False):
        if len(header) == 1:
            cells = [delimiter.join(cells)]
        try:
            columns.check_separators(cells)
        except ValueError as error:
            raise AsrError(f"{path}:{number}: {error}") from error
        if cells != header:
            values = columns.values(cells)
            yield {field: values.get(field, "") for field in ("text", "translation")}


@dataclass(frozen=True)
class Columns:
    """Which column holds which field, and what its cells mean."""

    header: Sequence[str]
    positions: Mapping[str, int]
    width: int  # How many cells a row has
    splits_sentences: bool = False  # Whether the separator is one that sentences hold

    @classmethod
    def match(cls, header: Sequence[str], chosen: Mapping[str, str]) -> "Columns":
        """The columns that the user chose, and the others that have a usual name."""
        keys = [_key(name) for name in header]
        taken = set(map(_key, chosen.values()))
        positions = {}
        for field, names in NAMES.items():
            if field in chosen:
                wanted = [_key(chosen[field])]
            else:
                units = SECOND_UNITS + MILLISECOND_UNITS if field in TIMES else ("",)
                usual = (name + unit for name in names.split() for unit in units)
                wanted = [key for key in usual if key not in taken]
            if key := next((key for key in wanted if key and key in keys), None):
                positions[field] = keys.index(key)
        # Alone, a duration only describes the file, and is measured better than it is stated.
        if "start" not in positions:
            positions.pop("duration", None)
        return cls(header, positions, len(header))

    def lacking(self, chosen: Mapping[str, str]) -> list[str]:
        """The fields that are needed, or were chosen, and have no column."""
        needed = ["audio", "translation" if "translation" in self.positions else "text"]
        needed += [field for field, name in chosen.items() if name and field != "duration"]
        return [field for field in dict.fromkeys(needed) if field not in self.positions]

    def repeated(self) -> list[str]:
        """The names in use that head more than one column."""
        keys = [_key(name) for name in self.header]
        return [self.header[at] for at in self.positions.values() if keys.count(keys[at]) > 1]

    def __str__(self) -> str:
        return " ".join(f"{key}={self.header[at].strip()}" for key, at in self.positions.items())

    def values(self, cells: Sequence[str]) -> dict[str, str]:
        return {field: cells[at].strip() for field, at in self.positions.items() if at < len(cells)}

    def row(self, cells: Sequence[str], recordings: Recordings, origin: str) -> Row:
        values = self.values(cells)
        try:
            self.check_separators(cells)
            if not values.get("audio"):
                raise ValueError("names no audio file")
            offset, duration = self._span(values)
            return Utterance(
                # A table that ELAN or Praat exported names the annotation file.
                audio_filepath=recordings.find(ANNOTATION_SUFFIX.sub("", values["audio"])),
                text=values.get("text"),
                id=values.get("id") or None,
                offset=offset,
                duration=duration,
                speaker=values.get("speaker") or None,
                language=values.get("language") or None,
                translation=values.get("translation") or None,
                origin=origin,
            )
        except ValueError as error:
            return Problem(origin, "malformed row", str(error))

    def check_separators(self, cells: Sequence[str]) -> None:
        """A separator in unquoted text would cut it short, and move the rest into later columns."""
        remedy = "put quotes around text that holds the separator"
        texts = [self.positions[key] for key in ("text", "translation") if key in self.positions]
        if len(cells) > len(self.header):
            is_too_wide = len(cells) > self.width and "".join(cells[min(texts) + 1 :]).strip()
            if is_too_wide or "".join(cells[len(self.header) :]).strip():
                raise ValueError(f"has {len(cells)} cells for {len(self.header)} columns; {remedy}")
        if not self.splits_sentences:
            return
        # In a sentence, unlike between this row's other cells, a space follows the separator.
        for at in texts:
            if at + 1 >= len(cells) or not (cells[at + 1][:1] == " " and cells[at + 1].strip()):
                continue
            is_padded = any(cell != cell.strip() for cell in (cells[at], *self.header))
            if not is_padded and at + 1 != self.positions.get("audio"):
                raise ValueError(f"{self.header[at]} seems to run on into the next cell; {remedy}")

    def _span(self, values: Mapping[str, str]) -> tuple[float, float | None]:
        start, end, duration = (self._seconds(field, values.get(field)) for field in TIMES)
        if {"start", "end"} <= self.positions.keys() and (start is None) != (end is None):
            raise ValueError("has a start or an end but not both; fill in the other")
        start = start or 0.0
        if end is None:
            return start, duration
        if end <= start:
            raise ValueError(f"ends at {end:g} s, which is not after its start at {start:g} s")
        return start, round(end - start, 6)

    def _seconds(self, field: str, cell: str | None) -> float | None:
        if not cell:
            return None
        name = self.header[self.positions[field]]
        if (seconds := _time(cell)) is None:
            raise ValueError(f"{name} must be a time such as 83.5 or 1:23.5, not {cell[:40]!r}")
        if ":" not in cell and _is_in_milliseconds(name):
            seconds /= 1000
        return round(checked_seconds(name, seconds), 6)


def _rows(
    path: Path,
    records: Iterator[Record],
    columns: Columns,
    recordings: Recordings,
    options: ReadOptions,
) -> Iterable[Row]:
    sample = list(islice(records, SAMPLED_ROWS))
    if not options.columns.keys() & set(TIMES):
        _refuse_unknown_times(path, sample, columns, recordings)
    records = chain(sample, records)
    if "channel" not in columns.positions:
        return (columns.row(cells, recordings, origin) for origin, cells in records)

    problems, utterances, labels = [], [], []
    for origin, cells in records:
        if isinstance(row := columns.row(cells, recordings, origin), Problem):
            problems.append(row)
        else:
            utterances.append(row)
            labels.append((row.audio_filepath, columns.values(cells).get("channel", "")))
    try:
        channels = resolve_channels(labels, options.first_channel, str(path))
    except AsrError as error:
        raise AsrError(f"{error}. `--column channel=` ignores that column") from error
    return [*problems, *(replace(r, channel=c) for r, c in zip(utterances, channels, strict=True))]


def _refuse_unknown_times(
    path: Path, sample: Sequence[Record], columns: Columns, recordings: Recordings
) -> None:
    """With its times passed over, a row would pair its text with a whole recording."""
    start, end, duration = map(columns.positions.get, TIMES)
    if start is not None and (end, duration) != (None, None):
        return
    rows = [(columns.row(cells, recordings, origin), cells) for origin, cells in sample]
    usable = [(row, cells) for row, cells in rows if isinstance(row, Utterance)]
    header = columns.header
    others = {at for field, at in columns.positions.items() if field not in TIMES}
    # After a start, a duration under an unknown name is a time as well.
    if start is None:
        others |= {at for at, name in enumerate(header) if NOT_A_START_OR_END.search(name)}
    times: dict[int, list[float]] = {}
    for at in sorted(set(range(len(header))) - others):
        found = [_time(cells[at].strip()) if at < len(cells) else None for _, cells in usable]
        if found and None not in found:
            times[at] = [seconds or 0.0 for seconds in found]

    def are_spans(first: int, second: int) -> bool:
        if first == start or second == end:
            return True  # One is known, and its partner stands beside it.
        if not all(a < b for a, b in zip(times[first], times[second], strict=True)):
            return False
        # Two numbers that rise may be anything, unless they fit the audio as seconds, or vary and
        # fit it as milliseconds.
        varies = min(len(set(times[first])), len(set(times[second]))) > 1
        is_long = all(b - a >= 100 for a, b in zip(times[first], times[second], strict=True))
        unit = 0.001 if is_long and (varies or _is_in_milliseconds(header[second])) else 1
        return all(
            unit * time <= (stated_duration(row.audio_filepath) or 0) + SLACK_SECONDS
            for (row, _), time in zip(usable, times[second], strict=True)
        )

    suspects = [pair for pair in pairwise(times) if pair[1] == pair[0] + 1 and are_spans(*pair)]
    named = [at for at in times if at != start and LIKE_A_START.search(header[at])]
    if suspected := [*suspects[0]] if suspects else [at for at in named if any(times[at])][:1]:
        names = " and ".join(repr(header[at]) for at in suspected)
        raise AsrError(
            f"{path}: there seem to be times under {names}. Name them, in seconds or milliseconds, "
            "with --column start=NAME --column end=NAME, or if there are none, `--column start=`"
        )


def _time(cell: str) -> float | None:
    if len(cell) > 1000 or not (clock := TIME.fullmatch(unicodedata.normalize("NFKC", cell))):
        return None
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


@cache
def _is_in_milliseconds(name: str) -> bool:
    usual = (known for field in TIMES for known in NAMES[field].split())
    is_usual = _key(name) in {known + unit for known in usual for unit in MILLISECOND_UNITS}
    return is_usual or bool(IN_MILLISECONDS.search(name))


def _key(name: str) -> str:
    """`File Name`, `file_name` and `filename` are one name."""
    return re.sub(r"[\s_\-.:*()\[\]\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def _layout(lines: Sequence[Line], chosen: Mapping[str, str]) -> tuple[str, list[str], int]:
    """The delimiter, the header, and the index of the first line below it."""
    if chosen and all(name.isdecimal() for name in chosen.values()):
        # Columns that are chosen by number have no header.
        delimiter = next((mark for mark in DELIMITERS if mark in lines[0][1]), ",")
        width = len(_split_line(lines[0][1], delimiter))
        return delimiter, [str(number + 1) for number in range(width)], 0

    def likeness(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        columns = Columns.match(candidate[2], chosen)
        filled = sum(bool(name.strip()) for name in columns.header)
        # With nothing known, the header is the first line that is more than a title.
        return -len(columns.lacking(chosen)), min(filled, 2), len(columns.positions)

    candidates = (
        (index, delimiter, _split_line(line, delimiter))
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
    _refuse_repeated(columns, path)
    logger.info(f"{path}: reading the columns {columns}")
    return columns


def _split_line(line: str, delimiter: str) -> list[str]:
    return _quoted_cells(line, delimiter) or line.split(delimiter)


def _split_common_voice(line: str) -> list[str]:
    """Its quotation marks are part of the sentence, unless a release has doubled them."""
    return [
        (_quoted_cells(cell, "\t") or [cell])[0] if '""' in cell else cell
        for cell in line.split("\t")
    ]


def _split_rows(
    lines: Sequence[Line], delimiter: str, starts_row: Callable[[str], bool]
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells.

    A quoted cell may hold line breaks, but a stray quotation mark never swallows a line that
    `starts_row`: its own line is then taken as it stands.
    """
    index = 0
    while index < len(lines):
        number, text = lines[index]
        index += 1
        cells = _quoted_cells(text, delimiter)
        if cells is None:
            cells = text.split(delimiter)
            for count, (_, line) in enumerate(lines[index : index + MAX_LINES_IN_ROW], start=1):
                if starts_row(line):
                    break
                text += f"\n{line}"
                if joined := _quoted_cells(text, delimiter):
                    cells = joined
                    index += count
                    break
        yield number, cells


def _quoted_cells(text: str, delimiter: str) -> list[str] | None:
    """The cells by the rules of CSV, or None if the text breaks them."""
    if '"' not in text:
        return text.split(delimiter)
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _refuse_repeated(columns: Columns, path: Path) -> None:
    if repeated := columns.repeated():
        raise AsrError(f"{path}: more than one column is called {repeated[0]}; rename the others")
