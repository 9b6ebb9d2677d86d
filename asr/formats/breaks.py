"""Where a segment's text may be broken, and how much each break hurts reading."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise

from icu4py.breakers import CharacterBreaker, LineBreaker

from asr.formats.timeline import one_line
from asr.text.normalize import UNSPACED
from asr.text.words import has_letters
from asr.transcription.transcript import Segment, Word

# ICU keeps closing marks and small kana off the start of a line, and finds the words of Thai, Lao,
# Khmer and Burmese. By phrase, which it offers for this locale only, it also keeps Chinese and
# Korean words whole, and Japanese words with their particles.
_BY_LETTER, _BY_PHRASE = "ja@lb=strict", "ja@lb=strict;lw=phrase"

# The cost of a break, by what it parts.
SENTENCES, CLAUSES, BEFORE_CLAUSE, WORDS, BOUND_WORDS, SYLLABLES, LETTERS = 0, 1.5, 4, 7, 12, 20, 40
# A pause takes up to this share off the cost. A shorter one is no more than the gap between words.
PAUSE_SECONDS, FULL_PAUSE_SECONDS, PAUSE_DISCOUNT = 0.1, 0.5, 0.75

_CLOSERS = r"[\s\"'”’»」』)）\]]*$"
_SENTENCE_END = re.compile(rf"[.?!。？！।؟۔…።။។]{_CLOSERS}")
_CLAUSE_END = re.compile(rf"[,;:，、；：،؛—–၊།]{_CLOSERS}")
_TITLE_OR_INITIAL = re.compile(r"(?:Mrs?|Ms|Dr|St|Prof|Sra?|Mme|[A-HJ-Z])\.")
_UNSPACED = re.compile(f"[{UNSPACED}]")


def _words(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


# The text of a translation is not in its segment's language, so all the lists apply at once.
_OPENS_CLAUSE = _words(
    "and but or because that which who whose when where while if although unless until than",
    "und aber oder weil dass wenn et mais ou parce que qui quand y pero porque cuando che perché",
    "и но что если 但是 可是 因為 因为 所以 如果 而且 然後 然后 或者 以及 雖然 虽然",
    "และ แต่ หรือ เพราะ ซึ่ง",
)
_LEANS_FORWARD = _OPENS_CLAUSE | _words(
    "a an the of to in on at by for from with into as my your his its our their i very",
    "der die das den dem des ein eine einen einem einer im am zu zum zur von mit auf für",
    "le la les un une du de à au aux en dans sur pour par avec ce cette je ne il",
    "el los las una del al con por para di da um uma в на с к по не",
    "在 把 被 從 从 對 对 和 與 与 很 不 第 這 这 那 一",
)
_LEANS_BACK = _words("的 了 著 着 過 过 嗎 吗 呢 吧 啊 們 们 地 得 個 个 たち ๆ ครับ ค่ะ")


@dataclass(frozen=True, slots=True)
class Piece:
    """Text that is never broken."""

    text: str  # With any space that follows it
    start: float
    end: float
    cost: float  # Of a break after it


def columns(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_character_columns, text))


def pieces_of(segment: Segment, widest: int) -> list[Piece]:
    """A segment's text, cut wherever a line could end, into pieces of at most `widest` columns."""
    text = one_line(segment.text)
    starts, ends = _character_times(segment, text)
    phrases = _boundaries(LineBreaker(text, _BY_PHRASE))
    allowed = _boundaries(LineBreaker(text, _BY_LETTER))

    def is_good(offset: int) -> bool:
        if text[offset - 1] == " ":
            return True
        # A dictionary can be wrong about where words end, and a pause overrules it.
        parts_words = offset in phrases or starts[offset] - ends[offset - 1] >= FULL_PAUSE_SECONDS
        return parts_words and any(map(_needs_no_space, text[offset - 1 : offset + 1]))

    good = [0, *sorted(filter(is_good, allowed - {len(text)})), len(text)]
    forced: dict[int, float] = {}
    for first, last in pairwise(good):
        if columns(text[first:last].rstrip()) > widest:
            for offset in _letter_boundaries(text, first, last):
                forced[offset] = SYLLABLES if offset in allowed else LETTERS

    spans = list(pairwise(sorted({*good, *forced})))
    pieces = []
    for (first, last), (_, after) in pairwise(spans):
        cost = forced.get(last) or _cost(text[first:last], text[last:after])
        pause = (starts[last] - ends[last - 1] - PAUSE_SECONDS) / FULL_PAUSE_SECONDS
        cost *= 1 - PAUSE_DISCOUNT * min(max(pause, 0), 1)
        pieces.append(Piece(text[first:last], starts[first], ends[last - 1], cost))
    first = spans[-1][0]
    return [*pieces, Piece(text[first:], starts[first], ends[-1], SENTENCES)]


def _cost(before: str, after: str) -> float:
    left, right = before.strip(), after.strip()
    if _TITLE_OR_INITIAL.fullmatch(left) or not has_letters(right):
        return BOUND_WORDS
    if _SENTENCE_END.search(left):
        return SENTENCES
    # Between letters of a script without spaces, a space does the work of a comma.
    is_comma = before.endswith(" ") and _UNSPACED.match(left[-1:]) and _UNSPACED.match(right)
    if is_comma or _CLAUSE_END.search(left):
        return CLAUSES
    is_name = left.istitle() and right.istitle()
    if left.lower() in _LEANS_FORWARD or right in _LEANS_BACK or left.isdigit() or is_name:
        return BOUND_WORDS
    return BEFORE_CLAUSE if right.lower() in _OPENS_CLAUSE else WORDS


def _character_times(segment: Segment, text: str) -> tuple[list[float], list[float]]:
    """When each character starts and ends. Without word times, all take equally long."""
    spelled = [(word, _size(word.word)) for word in segment.words]
    if sum(size for _, size in spelled) != _size(text):
        spelled = [(Word(text, segment.start, segment.end, 0), _size(text))]
    times = (
        (word.start + step * index, word.start + step * (index + 1))
        for word, size in spelled
        for step in [(word.end - word.start) / max(size, 1)]
        for index in range(size)
    )
    starts, ends = [], [segment.start]
    for character in text:
        start, end = (ends[-1], ends[-1]) if character == " " else next(times)
        starts.append(start)
        ends.append(end)
    starts[0], ends[-1] = min(starts[0], segment.start), max(ends[-1], segment.end)
    return starts, ends[1:]


def _size(text: str) -> int:
    return len(one_line(text).replace(" ", ""))


def _boundaries(parts: Iterable[str]) -> set[int]:
    """Offsets in characters. Those that ICU gives count UTF-16 units."""
    return set(accumulate(map(len, parts)))


def _letter_boundaries(text: str, first: int, last: int) -> Iterator[int]:
    """The places inside a stretch of text that leave each letter with its marks."""
    offsets = (first + offset for offset in _boundaries(CharacterBreaker(text[first:last], "")))
    return (offset for offset in offsets if offset < last and text[offset] != " ")


def _needs_no_space(character: str) -> bool:
    return _character_columns(character) == 2 or bool(_UNSPACED.match(character))


@cache
def _character_columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
