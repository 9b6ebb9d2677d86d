"""SubRip and WebVTT."""

import html
import re

from asr.formats.layout import cues_of
from asr.formats.link import Link
from asr.formats.timeline import Interval, clock
from asr.transcription.transcript import Transcript

# SubRip has no escapes. An invisible word joiner, put after these, stops them from being markup.
_STARTS_MARKUP = re.compile(
    r"""  < (?=[^<>]*>) (?!\s+[^\sa-zA-Z/])    # A tag
        | \\ (?=[Nnh])                         # A line break or hard space, as in ASS
        | \d: (?=\d+:\d+[,.]\d)                # A time, which could open another cue
    """,
    re.VERBOSE,
)
# Players hide whatever stands in braces, joiner or not, so those give way to a look-alike.
_BRACES = re.compile(r"\{([^}]*)\}")


def as_srt(transcript: Transcript, _: Link) -> str:
    return "".join(
        f"{number}\n{_times(cue, ',')}\n{_without_markup(cue.text)}\n\n"
        for number, cue in enumerate(cues_of(transcript), start=1)
    )


def as_vtt(transcript: Transcript, _: Link) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_times(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n"
        for cue in cues_of(transcript)
    )


def _times(cue: Interval, point: str) -> str:
    return f"{clock(cue.start, point)} --> {clock(cue.end, point)}"


def _without_markup(text: str) -> str:
    return _STARTS_MARKUP.sub("\\g<0>\N{WORD JOINER}", _BRACES.sub(r"❴\1❵", text))
