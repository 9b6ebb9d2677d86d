"""The cues of an SRT, WebVTT or ASS file, still with their markup."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pysubs2
from pysubs2.formats.subrip import SubripFormat
from pysubs2.formats.webvtt import WebVTTFormat

from asr.corpus.manifest import Problem, Utterance
from asr.errors import AsrError
from asr.text.files import read_text

# Of two files with the same subtitles, the earlier format is used.
SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
# pysubs2 would take a line with two of WebVTT's word times for the start of a cue.
WORD_TIME = re.compile(r"<\d[\d:.]+>")
# It also leaves a cue whose times it cannot read in the text of the cue before.
UNREAD_TIMES = re.compile(r"^(?:\d+\s*\n)?(?=.{0,200}$)(.*\d:\d.*-+>.*\d:\d.*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Cue:
    number: int  # Its place in its file or track, from 1
    start: float
    end: float
    text: str
    style: str = ""
    speaker: str | None = None


@dataclass(frozen=True)
class Episode:
    """The rows of one recording, with times that are not yet to be trusted."""

    cues: list[Utterance]
    is_rolling: bool = False  # As automatic captions are, whose lines end in mid-sentence


def read_cues(path: Path, encoding: str) -> tuple[list[Cue], list[Problem]]:
    source = WORD_TIME.sub("", read_text(path, encoding))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Possible missed subtitle")  # Reported by `_unread`
            subtitles = pysubs2.SSAFile.from_string(source, keep_html_tags=True)
    except pysubs2.FormatAutodetectionError as error:
        raise AsrError(f"{path}: holds no SRT, WebVTT or ASS cues") from error
    except (pysubs2.Pysubs2Error, ValueError) as error:
        raise AsrError(f"{path}: cannot be read as subtitles ({error})") from error
    cues = list(_cues(subtitles))
    if subtitles.format in ("ass", "ssa"):
        # Editors keep ASS events in any order. In other formats, it is the order of the speech.
        return sorted(cues, key=lambda cue: cue.start), []
    return cues, list(_unread(source, subtitles.format, path))


def _cues(subtitles: pysubs2.SSAFile) -> Iterator[Cue]:
    for number, event in enumerate(subtitles, start=1):
        text = UNREAD_TIMES.split(event.text.replace(r"\N", "\n"))[0]
        if subtitles.format == "vtt":  # Notes and the next cue's name follow a blank line.
            text = text.partition("\n\n")[0]
        if not event.is_comment:
            seconds = event.start / 1000, event.end / 1000
            yield Cue(number, *seconds, text, event.style, event.name.strip() or None)


def _unread(source: str, format_name: str | None, path: Path) -> Iterator[Problem]:
    timestamp = (WebVTTFormat if format_name == "vtt" else SubripFormat).TIMESTAMP
    for number, line in enumerate(source.split("\n"), start=1):
        if UNREAD_TIMES.match(line) and len(timestamp.findall(line)) != 2:
            yield Problem(f"{path}:{number}", "malformed row", f"cannot read the times {line}")
