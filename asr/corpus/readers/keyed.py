"""Files whose lines are an id, a space and a value, as in Kaldi, LibriSpeech and AISHELL."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from asr.text.files import read_lines


class Entry(NamedTuple):
    key: str
    value: str
    origin: str


def read_entries(path: Path, encoding: str) -> Iterator[Entry]:
    for number, line in read_lines(path, encoding):
        key, *value = line.split(maxsplit=1) or [""]
        yield Entry(key, "".join(value).strip(), f"{path}:{number}")
