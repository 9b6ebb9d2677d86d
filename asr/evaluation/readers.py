"""Reading references and hypotheses: plain lines, Kaldi's `text`, trn, manifests, STM and CTM."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from asr.errors import AsrError
from asr.evaluation.pairs import PREDICTION, Entry, Pairs, match
from asr.metrics.sclite import refuse_markup
from asr.text.cleaning import NO_RULES, CleaningRules, combined
from asr.text.files import open_utf8

if TYPE_CHECKING:
    from asr.corpus.manifest import Problem, Row

Format = Literal["lines", "kaldi", "trn", "manifest", "stm"]

_FORMAT_OF_SUFFIX = {
    ".trn": "trn",
    ".jsonl": "manifest",
    ".json": "manifest",
    ".stm": "stm",
    ".ctm": "ctm",
}
# Read as plain lines, their times, headings and markup would all be counted as right words.
_OTHER_SUFFIXES = {".srt", ".vtt", ".ass", ".ssa", ".csv", ".tsv", ".eaf", ".textgrid", ".xlsx"}
_TRN_LINE = re.compile(r"(?P<text>.*)\(\s*(?P<id>[^()\s]+)\s*\)\s*")
_TRN_SPEAKER = re.compile(r"[^-_]+(?=[-_])")
# Unlike a word or a number: utt1, spk_a_01, 1089-134686-0000, 0001
_ID = re.compile(r"(?=.*\d)(?:[\w./-]*[A-Za-z_][\w./-]*|\d+(?:-\d+){2,}|0\d{2,})", re.ASCII)
_LONGEST_ID = 200
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_IGNORED = "ignore_time_segment_in_scoring"
_STM_LINE = "file channel speaker start end [<labels>] words"
_CTM_LINE = "file channel start duration word [confidence]"


@dataclass(slots=True)
class Reader:
    """Reads files into pairs, and keeps what the user should be told about them."""

    file_format: Format | None = None
    reference_field: str = "text"
    problems: list["Problem"] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    recordings: set[str] = field(default_factory=set)  # All that the manifests name
    cleaning: CleaningRules = NO_RULES  # The rules that they carry

    def read(self, reference: Path, systems: Sequence[Path]) -> list[Pairs]:
        """The pairs of each system's hypotheses. A manifest may be its own system."""
        paths = [reference, *systems]
        formats = dict(zip(paths, self.formats(paths), strict=True))
        if {"stm", "ctm"} & set(formats.values()):
            if [formats[path] for path in paths] != ["stm", *["ctm"] * len(systems)]:
                raise AsrError(
                    "timed files go together: the reference as STM, the hypothesis as CTM"
                )
            return [_match_in_time(reference, path) for path in systems]

        # Each file is read once, as it may be a pipe.
        lines = {path: list(_lines(path)) for path, kind in formats.items() if kind != "manifest"}
        rows = {path: _manifest_rows(path) for path in formats if path not in lines}
        if not self.file_format:
            formats |= self._formats_by_ids({p: lines[p] for p in paths if formats[p] == "lines"})

        def entries(path: Path, *fields: str) -> list[Entry]:
            if path in rows:
                return self._manifest_entries(path, rows[path], fields)
            return _LINE_PARSERS[formats[path]](lines[path])

        files = [entries(reference, self.reference_field)]
        if not files[0]:
            raise AsrError(f"{reference}: holds no references")
        for path in systems:
            # Another system's manifest may hold its output as plain `text`.
            others = [] if path == reference else [self.reference_field]
            files.append(entries(path, PREDICTION, *others))
        _drop_spare_blank_lines(files, [formats[path] == "lines" for path in paths])
        return [match(files[0], hypotheses) for hypotheses in files[1:]]

    def formats(self, paths: list[Path]) -> list[str]:
        """A given format is for all files, unless only some have an extension that tells theirs."""
        given = self.file_format
        if given not in (None, *get_args(Format)):
            raise AsrError(f"format must be one of {', '.join(get_args(Format))}, not {given!r}")
        for path in paths:
            if not given and path.suffix.lower() in _OTHER_SUFFIXES:
                raise AsrError(
                    f"{path}: {path.suffix} files are not scored; give the words alone, a manifest "
                    "from `asr prepare`, or --format kaldi if each line is an id and its words"
                )
        told = [_FORMAT_OF_SUFFIX.get(path.suffix.lower()) for path in paths]
        others: list[str] = [given or "lines"] * len(paths)
        if given == "stm":
            others[1:] = ["ctm"] * (len(paths) - 1)
        if given and all(told):
            return others
        return [given or other for given, other in zip(told, others, strict=True)]

    def _formats_by_ids(self, files: dict[Path, "_Lines"]) -> dict[Path, str]:
        """Scored as words, ids would all be hits and quietly lower the error rate."""
        formats = {}
        for path, lines in files.items():
            for name, id_and_text in (("trn", _trn_parts), ("kaldi", _kaldi_parts)):
                if path not in formats and _has_ids(
                    id_and_text(line) for _, line in _nist_lines(lines)
                ):
                    formats[path] = name
        if formats and (plain := files.keys() - formats.keys()):
            raise AsrError(
                f"{min(formats)} has an id on each line, and {min(plain)} seems to have none; "
                "give both ids or neither, or name their --format"
            )
        if formats:
            read = ", ".join(f"{path} as {name}" for path, name in formats.items())
            self.notes.append(
                f"Each line has an id, so this reads {read}. If not, add --format lines."
            )
        elif files and all(map(_is_numbered, files.values())):
            self.notes.append("The lines seem to be numbered. If so, add --format kaldi.")
        return formats

    def _manifest_entries(
        self, path: Path, rows: list[tuple[dict[str, Any], "Row"]], fields: Sequence[str]
    ) -> list[Entry]:
        """The texts under the first of `fields` that any row has."""
        key = next((name for name in fields if any(name in raw for raw, _ in rows)), None)
        if key is None:
            raise AsrError(f"{path}: no line is a JSON object with {' or '.join(fields)}")
        if key != fields[0]:
            self.notes.append(f"{path} has no {fields[0]}, so its {key} is scored.")
        entries = [entry_of(raw, row, key) for raw, row in rows]
        self.cleaning = _with_rules_of(path, rows, self.reference_field, self.cleaning)
        for entry, (raw, row) in zip(entries, rows, strict=True):
            if entry.utterance:
                self.recordings.add(entry.utterance.audio_filepath)
            if entry.text is None:
                self.problems.append(why_unusable(raw, row, key))
        return entries


def _drop_spare_blank_lines(files: list[list[Entry]], are_plain: list[bool]) -> None:
    """A blank line at the end is an empty utterance only if another file has a row for it."""
    count = 1
    for entries, is_plain in zip(files, are_plain, strict=True):
        length = len(entries)
        while is_plain and length and not (entries[length - 1].text or "").strip():
            length -= 1
        count = max(count, length)
    for entries in files:
        del entries[count:]


# Manifests


def _manifest_rows(path: Path) -> list[tuple[dict[str, Any], "Row"]]:
    from asr.corpus.manifest import read_rows  # It brings in the audio libraries.

    return list(read_rows(path))


def _with_rules_of(
    path: Path, rows: list[tuple[dict[str, Any], "Row"]], key: str, others: CleaningRules
) -> CleaningRules:
    from asr.corpus.manifest import rules_of

    try:
        return combined([others, *{rules_of(raw, key) for raw, _ in rows}])
    except (ValueError, AsrError) as error:
        raise AsrError(f"{path}: {error}") from error


def entry_of(raw: dict[str, Any], row: "Row", key: str) -> Entry:
    """A row is scored even if it has no audio, or a fault in some other field."""
    utterance = None if hasattr(row, "cause") else row
    recording, duration = _text(raw.get("audio_filepath")), raw.get("duration")
    if recording and utterance and utterance.offset:
        recording += f" at {utterance.offset:.10g} s"
    if recording and utterance and utterance.channel is not None:
        recording += f", channel {utterance.channel}"
    return Entry(
        row.origin,
        text=_text(raw.get(key)),
        id=_text(raw.get("id")),
        speaker=_text(raw.get("speaker")),
        duration=duration if isinstance(duration, int | float) else None,
        recording=recording,
        utterance=utterance,
    )


def why_unusable(raw: dict[str, Any], row: "Row", key: str) -> "Problem":
    from asr.corpus.manifest import Problem

    if not raw and isinstance(row, Problem):
        return row
    return Problem(row.origin, f"no {key}", f"has no {key} string")


def _text(value: Any) -> str | None:
    return str(value) if isinstance(value, str) or type(value) is int else None


# An utterance a line

_Lines = list[tuple[str, str]]  # The origin and the text of each


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Blank lines are kept: in a plain file they are empty utterances."""
    name = str(path)
    with open_utf8(path) as lines:
        for number, line in enumerate(lines, start=1):
            if "\0" in line:  # UTF-16 without a byte order mark can pass for UTF-8.
                raise UnicodeError
            if "\x1b" in line:  # A recognizer's output that was saved from a terminal
                line = _COLOUR.sub("", line)
            # Files that were joined keep a byte order mark each.
            yield f"{name}:{number}", line.rstrip("\n").removeprefix("\ufeff")


def _nist_lines(lines: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Those that are neither blank nor a comment."""
    return ((origin, line) for origin, line in lines if line.lstrip()[:2] not in ("", ";;"))


def _parse_plain(lines: _Lines) -> list[Entry]:
    return [Entry(origin, line) for origin, line in lines]


def _parse_kaldi(lines: _Lines) -> list[Entry]:
    rows = ((origin, *_kaldi_parts(line)) for origin, line in lines)
    return [Entry(origin, text, key) for origin, key, text in rows if key]


def _parse_trn(lines: _Lines) -> list[Entry]:
    entries = []
    for origin, line in _nist_lines(lines):
        key, text = _trn_parts(line)
        if not key:
            raise AsrError(f"{origin}: a trn line ends with its id, as in `some words (speaker-1)`")
        refuse_markup(text, origin)
        speaker = _TRN_SPEAKER.match(key)
        entries.append(Entry(origin, text, key, speaker[0] if speaker else None))
    return entries


_LINE_PARSERS = {"lines": _parse_plain, "kaldi": _parse_kaldi, "trn": _parse_trn}


def _kaldi_parts(line: str) -> tuple[str, str]:
    key, text, *_ = *line.split(maxsplit=1), "", ""
    return key, text


def _trn_parts(line: str) -> tuple[str, str]:
    parts = _TRN_LINE.fullmatch(line)
    return (parts["id"], parts["text"]) if parts else ("", line)


def _is_numbered(lines: _Lines) -> bool:
    return [_kaldi_parts(line)[0] for _, line in lines[:3]] in (list("012"), list("123"))


def _has_ids(ids_and_texts: Iterable[tuple[str, str]]) -> bool:
    """Whether several lines each have what can only be an id, beside words that are not like it."""
    count = with_words = 0
    for key, text in ids_and_texts:
        if len(key) > _LONGEST_ID or not _ID.fullmatch(key):
            return False
        word = _kaldi_parts(text)[0][:_LONGEST_ID]
        count, with_words = count + 1, with_words + bool(word and not _ID.fullmatch(word))
    return count > 1 and with_words >= count / 2


# Timed words (CTM) against timed segments (STM)


@dataclass(slots=True)
class _Segment:
    start: float
    end: float
    reference: Entry
    words: list[str] = field(default_factory=list)


def _match_in_time(stm: Path, ctm: Path) -> Pairs:
    """As in sclite, a word goes to the first segment that ends after its middle, or to the last."""
    channels = _read_stm(stm)
    if not channels:
        raise AsrError(f"{stm}: holds no references")
    reached: dict[str, int] = defaultdict(int)
    for _, middle, channel, word, origin in sorted(_read_ctm(ctm), key=lambda row: row[0]):
        if channel not in channels:
            raise AsrError(f"{origin}: {stm} has no segment of file and channel {channel}")
        segments, index = channels[channel], reached[channel]
        while index < len(segments) - 1 and middle >= segments[index].end:
            index += 1
        segments[index].words.append(word)
        reached[channel] = index
    missing = [channel for channel in channels if channel not in reached]
    every = [segment for segments in channels.values() for segment in segments]
    return Pairs.of([s.reference for s in every], [" ".join(s.words) for s in every], missing)


def _read_stm(path: Path) -> dict[str, list[_Segment]]:
    channels = defaultdict(list)
    for origin, line in _nist_lines(_lines(path)):
        fields, start, end = _timed_fields(line, 3, origin, _STM_LINE)
        if end < start:
            raise AsrError(f"{origin}: the segment ends at {end} s, before it starts")
        channel, words = _channel(fields), fields[5:]
        if words and words[0].startswith("<") and words[0].endswith(">"):
            del words[0]
        text = " ".join(words)
        refuse_markup(text, origin)
        scored = None if _IGNORED in text.lower() else text
        reference = Entry(origin, scored, f"{channel} {fields[3]}", fields[2], end - start)
        # sclite keeps these times in single precision, which decides where a word on the edge goes.
        channels[channel].append(_Segment(start, float(np.float32(end)), reference))
    return {name: sorted(segments, key=lambda s: s.start) for name, segments in channels.items()}


def _read_ctm(path: Path) -> list[tuple[float, float, str, str, str]]:
    """Each word's start, middle, channel, text and origin."""
    rows = []
    for origin, line in _nist_lines(_lines(path)):
        refuse_markup(line, origin)
        fields, start, duration = _timed_fields(line, 2, origin, _CTM_LINE)
        rows.append((start, start + duration / 2, _channel(fields), fields[4], origin))
    return rows


def _channel(fields: list[str]) -> str:
    return f"{fields[0]} {fields[1]}".lower()


def _timed_fields(line: str, column: int, origin: str, form: str) -> tuple[list[str], float, float]:
    """The fields of a line, and the two times that begin at `column`."""
    fields = line.split()
    try:
        first, second = map(float, fields[column : column + 2])
    except ValueError:
        first = second = math.nan
    if len(fields) < 5 or not math.isfinite(first + second):
        raise AsrError(f"{origin}: expected `{form}`, with times in seconds such as 1.25")
    return fields, first, second
