"""From what a cue shows to what is said in it."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from asr.corpus.subtitles.cues import Cue
from asr.text.characters import canonical
from asr.text.words import has_letters, separator

SIGN_OR_SONG_STYLE = re.compile(
    r"(?<![a-z])(signs?|songs?|lyrics?|karaoke|romaji|titles?|notes?|staff|credits?)(?![a-z])"
    r"|(?<![a-z])(op|ed)(cn|ch[st]|jp|en)?(?![a-z])"  # The opening and the ending
    r"|标题|標題|注释|註釋|歌词|歌詞|屏幕|片头|片頭|片尾",
    re.IGNORECASE,
)
DRAWING_OR_KARAOKE = re.compile(r"\{[^}]*\\(p[1-9]|[kK][fo]?\d)")
POSITION = re.compile(r"\{[^}]*\\(pos|move)\(")
# Signs are placed by hand, but in captions from a broadcast nearly everything is.
MAX_POSITIONED_SHARE = 0.8

LINE_BREAK = re.compile(r"\\n|<br\s*/?>", re.IGNORECASE)
MARKUP = re.compile(
    r"<rt>.*?(</rt>|(?=</ruby>))|</?\s*[a-zA-Z][^<>]*>|\{[^{}]*\}"
    "|[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]"
)
VOICE = re.compile(r"<v(?:\.\S+)?\s+([^>]+)>")
ENTITY = re.compile(r"&#?\w+;")
SOUND = re.compile(r"(\[[^\[\]]*\]|\([^()]*\)|（[^（）]*）|【[^【】]*】|［[^［］]*］)[:：]?")
SONG = re.compile(r"[♩♪♫♬🎵🎶]|^[#*]\s|\s[#*]$|^\*[^*]*\*$")
CREDIT = re.compile(r"www\.|https?://|\b(subtitle[sd]|sync\w*)\b.{0,20}\bby\b|字幕[组組]", re.I)
DASH = r"(?:[-‐–—－](?!\d)|>>+)"
NEW_SPEAKER = re.compile(rf"^\s*{DASH}+|(?<=[.?!…。？！])\s+{DASH}|>>+", re.MULTILINE)
NAME = re.compile(r"^([^\W\d][\w .'’#-]{0,24}?) ?[:：](?!\d)\s*", re.MULTILINE)
# Unless it is in capitals, what precedes a colon is a name only if it comes this often.
LEAST_NAME_COUNT = 3
UNCASED_NAME = re.compile(r"\w{1,3}[^\W說说道問问是]")

# Cues this close together are one display that changes.
TOUCHING_SECONDS = 0.05


def clean(cues: Sequence[Cue]) -> tuple[list[Cue], list[tuple[Cue, str]]]:
    """The cues with their spoken text alone, and those that have none, each with the reason."""
    positioned = _seconds(cue for cue in cues if POSITION.search(cue.text))
    position_is_sign = positioned < MAX_POSITIONED_SHARE * _seconds(cues)
    names = _speaker_names(cues)
    spoken, dropped = [], []
    for cue in cues:
        plain = replace(cue, text=_plain(cue.text))
        if (
            SIGN_OR_SONG_STYLE.search(cue.style)
            or DRAWING_OR_KARAOKE.search(cue.text)
            or (position_is_sign and POSITION.search(cue.text))
        ):
            dropped.append((plain, "a sign or a song"))
        elif lines := _spoken_lines(plain.text, names):
            voices = set(VOICE.findall(cue.text))
            speaker = voices.pop() if len(voices) == 1 else cue.speaker
            spoken.append(replace(cue, text="\n".join(lines), speaker=speaker))
        elif plain.text:
            dropped.append((plain, "no spoken text"))
    return _without_repeats(spoken), dropped


def one_line(text: str) -> str:
    return reduce(lambda text, line: text + separator(text, line) + line, text.split("\n"))


def _seconds(cues: Iterable[Cue]) -> float:
    return sum(cue.end - cue.start for cue in cues)


def _plain(text: str) -> str:
    text = MARKUP.sub("", LINE_BREAK.sub("\n", text)).replace(r"\h", " ")
    return MARKUP.sub("", ENTITY.sub(lambda entity: html.unescape(entity[0]), text)).strip()


def _turns(text: str) -> list[str]:
    """What each speaker says, without sounds, songs and the subtitlers' credits."""
    text = SOUND.sub("", text)
    if re.match(DASH, text):
        text = re.sub(rf" (?={DASH})", "\n", text)
    text = "\n".join(line for line in text.split("\n") if has_letters(line))
    turns = (turn.strip() for turn in NEW_SPEAKER.split(text))
    return [turn for turn in turns if not SONG.search(turn) and not CREDIT.search(turn)]


def _speaker_names(cues: Sequence[Cue]) -> set[str]:
    labels = Counter(
        label for cue in cues for turn in _turns(_plain(cue.text)) for label in NAME.findall(turn)
    )
    return {
        label
        for label, count in labels.items()
        if label.isupper() or (count >= LEAST_NAME_COUNT and _looks_like_name(label))
    }


def _looks_like_name(label: str) -> bool:
    is_cased = label.lower() != label.upper()
    return label.istitle() if is_cased else bool(UNCASED_NAME.fullmatch(label))


def _spoken_lines(text: str, names: set[str]) -> list[str]:
    turns = (NAME.sub(lambda m: "" if m[1] in names else m[0], turn) for turn in _turns(text))
    return [canonical(line) for turn in turns for line in turn.split("\n") if has_letters(line)]


def _without_repeats(cues: Sequence[Cue]) -> list[Cue]:
    """Rolling captions show each line again as it moves up, and ASS draws some lines twice."""
    kept: list[Cue] = []
    shown: list[str] = []
    for cue in cues:
        lines = cue.text.split("\n")
        follows = kept and kept[-1].start <= cue.start <= kept[-1].end + TOUCHING_SECONDS
        repeated = max(n for n in range(len(lines) + 1) if not n or lines[:n] == shown[-n:])
        new = lines[repeated:] if follows else lines
        shown = lines
        if not new:
            kept[-1] = replace(kept[-1], end=max(kept[-1].end, cue.end))
        elif follows and (cue.start, cue.end) == (kept[-1].start, kept[-1].end):
            kept[-1] = replace(kept[-1], text="\n".join([kept[-1].text, *new]), speaker=None)
        else:
            kept.append(replace(cue, text="\n".join(new)))
    return kept
