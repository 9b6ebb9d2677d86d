"""Dividing text into the words that get times."""

import re
from itertools import accumulate, pairwise

from icu4py.breakers import WordBreaker

from asr.text.normalize import HAN, KANA, UNSPACED

_OPENING = "「『（《〈【〔“‘("
_LETTER = rf"(?=\w)[{UNSPACED}]"
_WIDE_ENDING = re.compile(f"([\u3000-\u303f\uff01-\uff20]|[{HAN}{KANA}][.?!,])$")
_WIDE_PAIR = re.compile(f"[{HAN}{KANA}]{{2}}")
# A Han character or kana is a unit of speech. A letter of Thai, Lao, Khmer or Burmese is not.
_ALPHABETIC_RUN = re.compile(f"(?:(?![{HAN}{KANA}])[{UNSPACED}]){{2,}}")
_WORD = re.compile(
    rf"""\s* (?: [«‹] \s+ (?=\S) )?
    (?: [^\w\s]* {_LETTER} [^\w\s{_OPENING}]*  # One letter of a script without spaces
      | (?: (?![{_OPENING}]*{_LETTER}) \S )+   # Or anything else, up to a space or such a letter
    )
    (?: \s+ [^\w\s«‹]+ (?!\S) )*               # Punctuation that stands alone, as in French
    """,
    re.VERBOSE,
)


def split_words(text: str) -> list[str]:
    """Words, each with its punctuation and the space before it, so that they join up again."""
    parts = _WORD.findall(text)
    if not (inside := _inside_words(text)):
        return parts
    edges = (edge for edge in accumulate(map(len, parts), initial=0) if edge not in inside)
    return [text[start:end] for start, end in pairwise(edges)]


def separator(before: str, after: str) -> str:
    """What stands between two sentences: a space, unless Chinese or Japanese leaves it out."""
    closed = _WIDE_ENDING.search(before[-2:]) and not after[:1].isascii()
    return "" if not before or closed or _WIDE_PAIR.fullmatch(before[-1:] + after[:1]) else " "


def has_letters(text: str) -> bool:
    return any(map(str.isalnum, text))


def _inside_words(text: str) -> set[int]:
    """The offsets that lie within a word of an alphabet without spaces, by ICU's dictionaries."""
    return {
        run.start() + offset
        for run in _ALPHABETIC_RUN.finditer(text)
        for start, end in WordBreaker(run[0], "").segments()
        for offset in range(start + 1, end)
    }
