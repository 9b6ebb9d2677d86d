"""Reading Praat's TextGrid.

The long and the short form are the same run of numbers and quoted strings, and Praat takes all
else for comment. Reading them as it does keeps negative times and notices a file that is cut off.
"""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from asr.corpus.annotations.document import Annotation, Document, Tier
from asr.corpus.annotations.trigraphs import to_unicode
from asr.errors import AsrError
from asr.text.characters import canonical
from asr.text.files import UTF8, read_text

COMMENT_OR_VALUE = re.compile(r'!.*|\[.*?\]|("[^"]*(?:""[^"]*)*"|(?<![^\s=])[-+.]?\d\S*)')


def read_textgrid(path: Path, encoding: str = UTF8) -> Document:
    """Only interval tiers are read, since a point has no length."""
    values = filter(None, COMMENT_OR_VALUE.findall(textgrid_source(path, encoding)))
    try:
        return Document(path, tuple(_interval_tiers(values)))
    except (ValueError, OverflowError) as error:
        raise AsrError(f"{path}: not a sound TextGrid ({error})") from error


def textgrid_source(path: Path, encoding: str = UTF8) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(12)
    except OSError as error:
        raise AsrError(f"{path}: {error.strerror}") from error
    if start == b"ooBinaryFile":
        raise AsrError(f'{path}: is a binary TextGrid; use "Save as text file" in Praat')
    # Praat's format is UTF-16 with a byte order mark whenever a label is not ASCII.
    is_utf16 = start.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE))
    return read_text(path, "utf-16" if is_utf16 else encoding)


def label_spans(source: str) -> Iterator[tuple[str, str, tuple[int, int]]]:
    """For each interval of a sound TextGrid: its tier's name, its id, and where its label is."""
    values = (match for match in COMMENT_OR_VALUE.finditer(source) if match[1])
    *_, tier_count = islice(values, 5)
    for _ in range(int(float(tier_count[1]))):
        kind, name, _, _, count = (match[1] for match in islice(values, 5))
        is_interval = _unquoted(kind) == "IntervalTier"
        for number in range(1, int(float(count)) + 1):
            *_, label = islice(values, 3 if is_interval else 2)
            if is_interval:
                yield _unquoted(name), str(number), label.span(1)


def _unquoted(value: str) -> str:
    return canonical(to_unicode(value[1:-1].replace('""', '"')))


def _interval_tiers(values: Iterator[str]) -> Iterator[Tier]:
    def take(quoted: bool) -> str:
        value = next(values, None)
        if value is None:
            raise ValueError("it ends too soon")
        if value.startswith('"') != quoted:
            raise ValueError(f"found {value[:40]} in place of a {'label' if quoted else 'number'}")
        return value

    def number() -> float:
        return float(take(quoted=False))

    def label() -> str:
        return _unquoted(take(quoted=True))

    if not label().startswith("ooTextFile") or label() != "TextGrid":
        raise ValueError('use "Save as text file" in Praat')
    _, _, tier_count = number(), number(), int(number())
    for _ in range(tier_count):
        kind, name, _, _, count = label(), label(), number(), number(), int(number())
        if kind == "IntervalTier":
            intervals = [Annotation(number(), number(), label(), str(n + 1)) for n in range(count)]
            yield Tier(name, tuple(intervals))
        else:
            for _ in range(count):
                number(), label()
    if next(values, None):
        raise ValueError("it holds more than its sizes say")
