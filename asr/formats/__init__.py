"""A transcript as the text of a file."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from asr.errors import AsrError
from asr.formats.elan import as_elan
from asr.formats.link import Link
from asr.formats.plain import as_ctm, as_json, as_text, as_tsv
from asr.formats.subtitles import as_srt, as_vtt
from asr.formats.textgrid import as_textgrid
from asr.transcription.transcript import Transcript

__all__ = ["FORMATS", "Format", "find_format", "find_formats", "render"]


@dataclass(frozen=True)
class Format:
    extension: str
    write: Callable[[Transcript, Link], str]
    needs_words: bool = False  # Whether to transcribe with word times for it


FORMATS = {
    "txt": Format("txt", as_text),
    "json": Format("json", as_json),
    "srt": Format("srt", as_srt, needs_words=True),
    "vtt": Format("vtt", as_vtt, needs_words=True),
    "tsv": Format("tsv", as_tsv),
    "ctm": Format("ctm", as_ctm, needs_words=True),
    "textgrid": Format("TextGrid", as_textgrid, needs_words=True),
    "eaf": Format("eaf", as_elan, needs_words=True),
}
_OTHER_NAMES = {"text": "txt", "webvtt": "vtt", "praat": "textgrid", "elan": "eaf"}


def find_format(name: str) -> Format:
    key = name.lower().removeprefix(".")
    if format := FORMATS.get(_OTHER_NAMES.get(key, key)):
        return format
    raise AsrError(f"no format is called {name!r}; there are {', '.join(FORMATS)}")


def find_formats(names: str | Iterable[str]) -> list[Format]:
    """Each once. A name may be `all`, or several with commas between them."""
    joined = names if isinstance(names, str) else ",".join(names)
    words = re.findall(r"[^,\s]+", joined.lower()) or [""]
    formats = [find_format(word) for word in words if word != "all"]
    return list(FORMATS.values() if "all" in words else dict.fromkeys(formats))


def render(
    transcript: Transcript,
    format: str,
    *,
    media: str | os.PathLike[str] | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> str:
    """The text of a txt, json, srt, vtt, tsv, ctm, textgrid or eaf file, to be saved as UTF-8.

    `media` is the recording, which ELAN links to and CTM names. `folder` is where the file will be
    kept, if not beside the recording.
    """
    link = Link(Path(media) if media else None, Path(folder) if folder else None)
    return find_format(format).write(transcript, link)
