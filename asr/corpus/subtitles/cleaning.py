"""From what a cue shows to what is said in it."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise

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
# A meeting's transcript puts a display name, which can be nearly anything, before each cue.
LABEL = re.compile(r"(?:<[^<>]*>)*([^\s:：<>\[♪-][^:：?!？！。\n<>]{0,63}?) ?(?::\s+|：\s*)")
LABEL_ASIDE = re.compile(r"\s*[(（][^\d()（）]*[)）]")  # Pronouns, or how a line is said
REPORTS_SPEECH = tuple("說说道問问是")
LEAST_LABELLED_SHARE = 0.7

# Cues this close together are one display that changes.
TOUCHING_SECONDS = 0.05
# Captions roll if this share of them stay on the screen under or above the next.
LEAST_ROLLING_SHARE = 0.3


def clean(cues: Sequence[Cue]) -> tuple[list[Cue], list[tuple[Cue, str]]]:
    """The cues with their spoken text alone, and those that have none, each with the reason."""
    is_staggered = _are_staggered(cues)
    cues = _without_labels(_ended_at_next(cues) if is_staggered else cues)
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
            speaker = _speaker(cue, names)
            spoken.append(replace(cue, text="\n".join(lines), speaker=speaker))
        elif plain.text:
            dropped.append((plain, "no spoken text"))
    return spoken if is_staggered else _without_repeats(spoken), dropped


def are_rolling(cues: Sequence[Cue]) -> bool:
    """Whether each line stays on the screen while the next is said, as in automatic captions."""
    shown = [lines for cue in cues if (lines := _plain(cue.text).splitlines())]
    rolled = sum(len(later) > 1 and later[0] == earlier[-1] for earlier, later in pairwise(shown))
    return _are_staggered(cues) or rolled > LEAST_ROLLING_SHARE * len(shown)


def one_line(text: str) -> str:
    return reduce(lambda text, line: text + separator(text, line) + line, text.split("\n"))


def _are_staggered(cues: Sequence[Cue]) -> bool:
    """Whether captions roll by lasting until the one after next begins."""
    count = sum(
        first.start < second.start < first.end - TOUCHING_SECONDS
        and abs(first.end - third.start) <= TOUCHING_SECONDS
        for first, second, third in zip(cues, cues[1:], cues[2:], strict=False)
    )
    return count > LEAST_ROLLING_SHARE * len(cues)


def _ended_at_next(cues: Sequence[Cue]) -> list[Cue]:
    ended = [
        replace(cue, end=later.start) if cue.start < later.start < cue.end else cue
        for cue, later in pairwise(cues)
    ]
    return [*ended, cues[-1]]


def _without_labels(cues: Sequence[Cue]) -> Sequence[Cue]:
    """Where most cues begin with a label and a colon, the label is the speaker."""
    matches = [LABEL.match(cue.text) for cue in cues]
    counts = Counter(found[1] for found in matches if found)
    names = {label for label, count in counts.items() if _is_display_name(label, count)}
    labelled = sum(counts[name] for name in names)
    if labelled < max(2, LEAST_LABELLED_SHARE * len(cues)):
        return cues
    return [
        replace(cue, text=cue.text[found.end() :], speaker=_plain(LABEL_ASIDE.sub("", found[1])))
        if found and found[1] in names
        else cue
        for cue, found in zip(cues, matches, strict=True)
    ]


def _is_display_name(label: str, count: int) -> bool:
    words = LABEL_ASIDE.sub("", label).split()
    if not words or label.endswith(REPORTS_SPEECH):
        return False
    is_sentence = len(words) > 4 or (len(words) > 2 and words[0].istitle() and words[-1].islower())
    return count > 1 or not is_sentence


def _speaker(cue: Cue, names: set[str]) -> str | None:
    if len(voices := set(VOICE.findall(cue.text))) == 1:
        return voices.pop()
    turns = [turn for turn in _turns(_plain(cue.text)) if turn]
    named = [name for turn in turns for name in NAME.findall(turn) if name in names]
    if len(turns) > 1 and named:
        return None  # The cue passes to someone else.
    is_one_named_turn = len(turns) == len(named) == 1 and turns[0].startswith(named[0])
    return cue.speaker or (named[0] if is_one_named_turn else None)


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
        new = lines[repeated:] if follows and _may_be_one(cue, kept[-1]) else lines
        shown = lines
        if not new:
            kept[-1] = replace(kept[-1], end=max(kept[-1].end, cue.end))
        elif follows and (cue.start, cue.end) == (kept[-1].start, kept[-1].end):
            kept[-1] = replace(kept[-1], text="\n".join([kept[-1].text, *new]), speaker=None)
        else:
            kept.append(replace(cue, text="\n".join(new)))
    return kept


def _may_be_one(cue: Cue, other: Cue) -> bool:
    return cue.speaker == other.speaker or None in (cue.speaker, other.speaker)
