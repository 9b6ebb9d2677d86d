"""Manifests: NeMo-style JSON Lines, one utterance a row."""

import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asr import atomic
from asr.audio import Clip
from asr.text.files import UTF8, read_lines


@dataclass(frozen=True, slots=True)
class Utterance:
    audio_filepath: str  # Absolute. A million strings are far lighter than a million paths.
    text: str | None = None
    id: str | None = None
    offset: float = 0.0
    duration: float | None = None
    speaker: str | None = None
    language: str | None = None
    translation: str | None = None
    origin: str = ""  # Where the row came from, as `file:line`.

    @property
    def clip(self) -> Clip:
        return Clip(Path(self.audio_filepath), self.offset, self.duration)


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a row cannot be used. Rows are counted by `cause` and listed by `origin`."""

    origin: str
    cause: str
    detail: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.detail.removeprefix(f'{self.origin}: ')}"


@dataclass(frozen=True, slots=True)
class SetAside:
    """A cue that is of no use, as some are in all subtitles. It is listed, but it is no error."""

    utterance: Utterance
    reason: str


Row = Utterance | Problem


def read_manifest(path: Path) -> tuple[list[Utterance], list[Problem]]:
    return sift(row for _, row in read_rows(path))


def sift(rows: Iterable[Row]) -> tuple[list[Utterance], list[Problem]]:
    utterances, problems = [], []
    for row in rows:
        if isinstance(row, Problem):
            problems.append(row)
        else:
            utterances.append(row)
    return utterances, problems


def read_rows(path: Path, encoding: str = UTF8) -> Iterator[tuple[dict[str, Any], Row]]:
    """Each row as it was written, and what it means."""
    folder = str(path.parent.resolve())
    for number, line in read_lines(path, encoding):
        yield _parse(line, folder, f"{path}:{number}")


def write_manifest(path: Path, rows: Iterable[Utterance | SetAside]) -> None:
    """Audio below the manifest's folder gets a relative path, so that they can move together."""
    prefix = f"{path.parent.resolve()}{os.sep}"
    with (
        atomic.replacing(path) as draft,
        # A file name that is not UTF-8 becomes JSON escapes, which read back as the same name.
        draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        for item in rows:
            utterance = item.utterance if isinstance(item, SetAside) else item
            row = {
                "id": utterance.id,
                "audio_filepath": utterance.audio_filepath.removeprefix(prefix),
                "offset": utterance.offset or None,
                "duration": utterance.duration,
                "text": utterance.text,
                "translation": utterance.translation,
                "speaker": utterance.speaker,
                "language": utterance.language,
                "reason": item.reason if isinstance(item, SetAside) else None,
            }
            given = {key: value for key, value in row.items() if value is not None}
            file.write(json.dumps(given, ensure_ascii=False) + "\n")


def _parse(line: str, folder: str, origin: str) -> tuple[dict[str, Any], Row]:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        return {}, Problem(origin, "malformed row", f"not JSON on one line ({error.msg})")
    if not isinstance(row, dict):
        return {}, Problem(origin, "malformed row", "not a JSON object")
    try:
        audio = _text(row, "audio_filepath")
        if not audio:
            raise ValueError("has no audio_filepath")
        return row, Utterance(
            audio_filepath=os.path.join(folder, audio),  # noqa: PTH118 (pathlib is far slower)
            text=_text(row, "text"),
            id=_text(row, "id"),
            offset=_seconds(row, "offset") or 0.0,
            duration=_seconds(row, "duration"),
            speaker=_label(row, "speaker"),
            language=_label(row, "language"),
            translation=_text(row, "translation"),
            origin=origin,
        )
    except ValueError as error:
        return row, Problem(origin, "malformed row", str(error))


def _text(row: dict[str, Any], key: str) -> str | None:
    value = row.get(key)
    if value is None or isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    raise ValueError(f"{key} must be a string, not {json.dumps(value)}")


def _label(row: dict[str, Any], key: str) -> str | None:
    """Text that many rows repeat is kept in memory once."""
    label = _text(row, key)
    return sys.intern(label) if label else None


def _seconds(row: dict[str, Any], key: str) -> float | None:
    value = row.get(key)
    if value is None:
        return None
    if isinstance(value, str) and value.replace(".", "", 1).isdecimal():
        value = float(value)
    if type(value) in (int, float) and 0 <= value < math.inf:
        return float(value)
    raise ValueError(f"{key} must be a number of seconds, 0 or more, not {json.dumps(value)}")
