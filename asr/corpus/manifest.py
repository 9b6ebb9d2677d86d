"""Manifests: NeMo-style JSON Lines, one utterance a row."""

import json
import math
import numbers
import os
import reprlib
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from asr import atomic
from asr.audio import Clip
from asr.corpus.channels import channel_index
from asr.errors import AsrError
from asr.limits import RECORDING_SECONDS
from asr.text.cleaning import NO_RULES, CleaningRules
from asr.text.files import UTF8, read_lines
from asr.text.tags import without_tags

RULE_KEYS = ("text_cleaning", "translation_cleaning")
KEYS_SINCE_0_2 = ("lang", "channel", "channel_selector", "audio_track", *RULE_KEYS)
JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True, slots=True)
class Utterance:
    """A row of a manifest: a stretch of a recording, and what is said in it."""

    audio_filepath: str  # Absolute. A million strings are far lighter than a million paths.
    text: str | None = None
    id: str | None = None
    offset: float = 0.0
    duration: float | None = None
    speaker: str | None = None
    language: str | None = None
    translation: str | None = None
    channel: int | None = None  # From 0. By default the channels are mixed.
    audio_track: int | str | None = None  # A number from 1, or a language
    origin: str = ""  # Where the row came from, as `file:line`.
    text_cleaning: CleaningRules = NO_RULES  # What it was prepared with
    translation_cleaning: CleaningRules = NO_RULES

    def cleaning(self, target: str) -> CleaningRules:
        return self.translation_cleaning if target == "translation" else self.text_cleaning

    @property
    def clip(self) -> Clip:
        path = Path(self.audio_filepath)
        return Clip(path, self.offset, self.duration, self.channel, self.audio_track)

    @property
    def recording(self) -> str | Clip:
        """All of the audio track that this is a part of."""
        if self.audio_track is None:
            return self.audio_filepath
        return Clip(Path(self.audio_filepath), track=self.audio_track)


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
    """A row of no use, such as a cue that only says [music]. It is listed, but it is no error."""

    utterance: Utterance
    reason: str


Row = Utterance | Problem


def read_manifest(path: Path) -> tuple[list[Utterance], list[Problem]]:
    return sift(row for _, row in read_rows(path))


def read_as_in_0_1(path: Path) -> tuple[list[Utterance], list[Problem]]:
    """As release 0.1.0 read a manifest: tags stay in the text, and newer keys mean nothing."""
    paths = _AudioPaths(path.parent.resolve())

    def as_then(written: dict[str, Any], row: Row) -> Row:
        if not written:
            return row
        known = {key: value for key, value in written.items() if key not in KEYS_SINCE_0_2}
        if isinstance(row := _parse(known, paths, {}, row.origin), Problem):
            return row
        return replace(row, text=_text(known, "text"), translation=_text(known, "translation"))

    return sift(as_then(*each) for each in read_rows(path))


def from_rows(
    rows: Iterable[Mapping[str, Any] | Utterance],
) -> tuple[list[Utterance], list[Problem]]:
    """As `read_manifest`, for rows in memory. Relative paths start at the working folder."""
    return sift(row for _, row in parse_rows(rows))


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
    paths = _AudioPaths(path.parent.resolve(), Path.cwd())
    publishers: dict[str, str | None] = {}
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in (*WORKBOOK_SUFFIXES, ".csv", ".tsv", ".eaf", ".textgrid"):
        _refuse_unless_json(path)
    lines = objects = 0
    for number, line in read_lines(path, encoding):
        origin = f"{path}:{number}"
        lines += 1
        try:
            row = json_object(line)
        except ValueError as error:
            yield {}, Problem(origin, "malformed row", str(error))
        else:
            objects += 1
            yield row, _parse(row, paths, publishers, origin)
    if lines and not objects and suffix not in JSON_SUFFIXES:
        raise _no_manifest(path)


def _refuse_unless_json(path: Path) -> None:
    """Before it is read as text, since a workbook's or a table's encoding is not its fault."""
    with suppress(OSError), path.open("rb") as file:
        if b'{"' not in file.read(100):
            raise _no_manifest(path)
    if path.is_dir():
        raise _no_manifest(path)


def _no_manifest(path: Path) -> AsrError:
    command = shlex.join(
        ["asr", "prepare", str(path), "--output", f"{path.stem or 'corpus'}.jsonl"]
    )
    return AsrError(f"{path}: is not a manifest; make one from it with `{command}`")


def parse_rows(
    rows: Iterable[Mapping[str, Any] | Utterance],
) -> Iterator[tuple[dict[str, Any], Row]]:
    """As `read_rows`, for rows in memory."""
    paths = _AudioPaths(Path.cwd())
    publishers: dict[str, str | None] = {}
    for number, given in enumerate(rows, start=1):
        origin = f"row {number}"
        if isinstance(given, Utterance):
            origin, given = given.origin or origin, _as_row(given)
        if not isinstance(given, Mapping):
            yield {}, Problem(origin, "malformed row", f"not a mapping: {reprlib.repr(given)}")
            continue
        row = {key: _plain(value) for key, value in given.items()}
        row = {key: value for key, value in row.items() if value is not None}
        yield row, _parse(row, paths, publishers, origin)


def write_manifest(
    path: Path,
    rows: Iterable[Utterance | SetAside],
    replacing: Callable[[Path], AbstractContextManager[Path]] = atomic.replacing,
) -> None:
    """Audio below the manifest's folder gets a relative path, so that they can move together."""
    # What goes through a link or a pipe may be read from any folder.
    prefix = "" if path.is_symlink() or path.is_fifo() else f"{path.parent.resolve()}{os.sep}"
    with (
        replacing(path) as draft,
        # A file name that is not UTF-8 becomes JSON escapes, which read back as the same name.
        draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        for item in rows:
            utterance = item.utterance if isinstance(item, SetAside) else item
            row = _as_row(utterance)
            row["audio_filepath"] = utterance.audio_filepath.removeprefix(prefix)
            row["reason"] = item.reason if isinstance(item, SetAside) else None
            given = {key: value for key, value in row.items() if value is not None}
            file.write(json.dumps(given, ensure_ascii=False) + "\n")


def _as_row(utterance: Utterance) -> dict[str, Any]:
    text_rules, translation_rules = utterance.text_cleaning, utterance.translation_cleaning
    return {
        "id": utterance.id,
        "audio_filepath": utterance.audio_filepath,
        "audio_track": utterance.audio_track,
        "channel": utterance.channel,
        "offset": utterance.offset or None,
        "duration": utterance.duration,
        "text": utterance.text,
        "translation": utterance.translation,
        "speaker": utterance.speaker,
        "language": utterance.language,
        "text_cleaning": text_rules.to_json() if text_rules else None,
        "translation_cleaning": translation_rules.to_json() if translation_rules else None,
    }


def rules_of(row: Mapping[str, Any], target: str) -> CleaningRules:
    """Each row has them, so that they stay with it when manifests are cut or joined."""
    key = f"{target}_cleaning"
    if row.get(key) is None:
        return NO_RULES
    try:
        return _parsed_rules(json.dumps(row[key], default=str))
    except AsrError as error:
        raise ValueError(f"{key}: {error}") from error


@lru_cache(maxsize=100)
def _parsed_rules(text: str) -> CleaningRules:
    return CleaningRules.from_json(json.loads(text))


def json_object(line: str, **options: Any) -> dict[str, Any]:
    try:
        row = json.loads(line, **options)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON on one line ({error.msg})") from error
    except RecursionError as error:
        raise ValueError("its JSON is nested too deeply") from error
    except ValueError as error:
        raise ValueError("has a number with too many digits") from error
    if not isinstance(row, dict):
        raise ValueError("not a JSON object")
    return row


def checked_seconds(name: str, seconds: float) -> float:
    if not 0 <= seconds <= RECORDING_SECONDS:
        raise ValueError(
            f"{name} must be from 0 to the limit of {RECORDING_SECONDS:,} seconds, "
            f"not {reprlib.repr(seconds)}"
        )
    return float(seconds)


class _AudioPaths:
    """Makes paths absolute. As in NeMo, they may start at the manifest or where it is used."""

    def __init__(self, *roots: Path) -> None:
        self._roots = [os.path.join(root, "") for root in dict.fromkeys(roots)]  # noqa: PTH118
        self._root_of: dict[str, str] = {}  # By folder, which spares a look at every file

    def absolute(self, name: str) -> str:
        folder = name[: max(name.rfind("/"), name.rfind("\\")) + 1]
        if (root := self._root_of.get(folder)) is not None:
            return root + name
        if name.startswith("~/"):
            return os.path.expanduser(name)  # noqa: PTH111 (pathlib is far slower)
        if os.path.isabs(name):  # noqa: PTH117
            self._root_of[folder] = ""
            return name
        for root in self._roots:
            if os.path.isfile(root + name):  # noqa: PTH113
                self._root_of[folder] = root
                return root + name
        return self._roots[0] + name


def _parse(
    row: dict[str, Any], paths: _AudioPaths, publishers: dict[str, str | None], origin: str
) -> Row:
    try:
        audio = _text(row, "audio_filepath") or _text(row, "audio_filename")
        if not audio or "\0" in audio:
            raise ValueError("has no audio_filepath")
        text, translation = _text(row, "text"), _text(row, "translation")
        channel = row.get("channel", row.get("channel_selector"))
        if "channel" in row and _is_publisher(channel, audio, publishers):
            channel = None
        return Utterance(
            audio_filepath=paths.absolute(audio),
            text=text and without_tags(text),
            id=_text(row, "id"),
            offset=_seconds(row, "offset") or 0.0,
            duration=_seconds(row, "duration"),
            speaker=_label(row, "speaker"),
            language=_label(row, "language") or _label(row, "lang"),
            translation=translation and without_tags(translation),
            channel=_channel(channel),
            audio_track=_audio_track(row) if "audio_track" in row else None,
            origin=origin,
            text_cleaning=rules_of(row, "text") if "text_cleaning" in row else NO_RULES,
            translation_cleaning=rules_of(row, "translation") if translation else NO_RULES,
        )
    except ValueError as error:
        return Problem(origin, "malformed row", str(error))


def _plain(value: Any) -> Any:
    """What JSON would hold for a path, a NumPy number, or the NaN of a data frame's empty cell."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    return None if math.isnan(value) else float(value)


def _text(row: dict[str, Any], key: str) -> str | None:
    value = row.get(key)
    if value is None or isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    raise ValueError(f"{key} must be a string, not {reprlib.repr(value)}")


def _label(row: dict[str, Any], key: str) -> str | None:
    """Text that many rows repeat is kept in memory once."""
    label = _text(row, key) if key in row else None
    return sys.intern(label.strip()) if label else None


def _seconds(row: dict[str, Any], key: str) -> float | None:
    value = row.get(key)
    if value is None:
        return None
    if isinstance(value, str) and value.replace(".", "", 1).isdecimal():
        value = float(value)
    if type(value) not in (int, float):
        raise ValueError(f"{key} must be a number of seconds, not {reprlib.repr(value)}")
    return checked_seconds(key, value)


def _is_publisher(channel: Any, audio: str, publishers: dict[str, str | None]) -> bool:
    """Whether `channel` names a station or a video site's channel, of which a recording has one.

    Two names for one recording, such as `agent` and `caller`, are the sides of a call.
    """
    is_name_or_id = isinstance(channel, str) or (type(channel) is int and channel > 0)
    if not is_name_or_id or channel_index(name := str(channel)) is not None:
        return False
    if publishers.setdefault(audio, sys.intern(name)) != name:
        publishers[audio] = None
    return publishers[audio] is not None


def _channel(value: Any) -> int | None:
    """Numbers count from 0, as in NeMo and Lhotse. `average` is NeMo's name for the mix."""
    if value is None or value in ("", "average"):
        return None
    if type(value) not in (str, int, float) or (channel := channel_index(str(value))) is None:
        raise ValueError(
            f"channel must be a number from 0, left, right, A or B, not {reprlib.repr(value)}"
        )
    return channel


def _audio_track(row: dict[str, Any]) -> int | str | None:
    track = _label(row, "audio_track")
    return int(track) if track and track.isdecimal() else track
