"""Reading the formats that hold one utterance a line: plain, Kaldi's `text`, and trn."""

import re
from collections.abc import Iterator
from pathlib import Path

from asr.errors import AsrError
from asr.evaluation.pairs import Entry
from asr.metrics.sclite import refuse_markup
from asr.text.files import open_utf8

_TRN_LINE = re.compile(r"(?P<text>.*)\(\s*(?P<id>[^()\s]+)\s*\)\s*")
_TRN_SPEAKER = re.compile(r"[^-_]+(?=[-_])")


def read_plain(path: Path) -> list[Entry]:
    return [Entry(origin, line) for origin, line in _lines(path)]


def read_kaldi(path: Path) -> list[Entry]:
    rows = ((origin, line.split(maxsplit=1)) for origin, line in _lines(path))
    return [Entry(origin, "".join(fields[1:]), id=fields[0]) for origin, fields in rows if fields]


def read_trn(path: Path) -> list[Entry]:
    entries = []
    for origin, line in nist_lines(path):
        if not (parts := _TRN_LINE.fullmatch(line)):
            raise AsrError(f"{origin}: a trn line ends with its id, as in `some words (speaker-1)`")
        refuse_markup(parts["text"], origin)
        speaker = _TRN_SPEAKER.match(parts["id"])
        entries.append(Entry(origin, parts["text"], parts["id"], speaker[0] if speaker else None))
    return entries


def nist_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The origin and text of each line that is neither blank nor a comment."""
    return ((origin, line) for origin, line in _lines(path) if line.lstrip()[:2] not in ("", ";;"))


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Blank lines are kept: in a plain file they are empty utterances."""
    name = str(path)
    with open_utf8(path) as lines:
        for number, line in enumerate(lines, start=1):
            if "\0" in line:  # UTF-16 without a byte order mark can pass for UTF-8.
                raise UnicodeError
            yield f"{name}:{number}", line.rstrip("\n")
