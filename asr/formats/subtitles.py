"""SubRip and WebVTT."""

import html
import re
import unicodedata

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
_EMBED_RIGHT_TO_LEFT, _END_EMBEDDING = "\u202b", "\u202c"


def as_srt(transcript: Transcript, _: Link) -> str:
    return "".join(
        f"{number}\n{_times(cue, ',')}\n{_directed(_without_markup(cue.text), cue)}\n\n"
        for number, cue in enumerate(cues_of(transcript, labelled=True), start=1)
    )


def as_vtt(transcript: Transcript, _: Link) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_times(cue, '.')}\n{_voice(cue)}{_directed(html.escape(cue.text, quote=False), cue)}\n\n"
        for cue in cues_of(transcript)
    )


def _times(cue: Interval, point: str) -> str:
    return f"{clock(cue.start, point)} --> {clock(cue.end, point)}"


def _voice(cue: Interval) -> str:
    return f"<v {html.escape(cue.speaker, quote=False)}>" if cue.speaker else ""


def _directed(text: str, cue: Interval) -> str:
    """libass takes every line to run left to right, and so puts a closing stop at the wrong end.

    A mark at each end would mend that, but only an embedding also keeps the order around a word in
    Latin letters.
    """
    if not _is_right_to_left(cue.text.removeprefix(f"{cue.speaker}:")):
        return text
    return "\n".join(f"{_EMBED_RIGHT_TO_LEFT}{line}{_END_EMBEDDING}" for line in text.split("\n"))


def _is_right_to_left(text: str) -> bool:
    """By its first word, or by most of them, since a sentence may open with a foreign name."""
    if text.isascii():
        return False
    words = ({unicodedata.bidirectional(letter) for letter in word} for word in text.split())
    votes = [bool(kinds & {"R", "AL"}) for kinds in words if kinds & {"L", "R", "AL"}]
    return any(votes) and (votes[0] or 2 * sum(votes) >= len(votes))


def _without_markup(text: str) -> str:
    return _STARTS_MARKUP.sub("\\g<0>\N{WORD JOINER}", _BRACES.sub(r"❴\1❵", text))
