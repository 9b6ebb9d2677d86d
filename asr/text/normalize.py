"""Named normalizers, which decide what counts as the same text."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from asr.errors import AsrError
from asr.text.chinese import converter

# Ranges for a regular expression's character class.
HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
KANA = "\u3041-\u30ff\u31f0-\u31ff\uff66-\uff9f"
# Han and kana, then Thai and Lao, Tibetan, Burmese and Khmer.
UNSPACED = f"{HAN}{KANA}\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"

_APOSTROPHES = "'’‘ʼ´`"
_HYPHENS = "-‐‑"
# Radicals, ligatures, Arabic glyph forms and widths. NFKC on everything else would also take
# apart real letters, such as the Thai ำ and the Taiwanese ⁿ.
_GLYPH_VARIANT = re.compile("[\u2e80-\u2fdf\ufb00-\ufdff\ufe70-\uffef\U0001d400-\U0001d7ff]")
_VARIATION_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_IN_WORD = f"[^ '{HAN}{KANA}-]"
_LOOSE_JOINER = re.compile(f"['-](?:(?<!{_IN_WORD}.)|(?!{_IN_WORD}))")
_SPACE_BY_HAN_OR_KANA = re.compile(f" (?:(?<=[{HAN}{KANA}] )|(?=[{HAN}{KANA}]))")


class _BasicCharacters(dict[int, str]):
    """A table for `str.translate` that works each character out when it first meets it."""

    def __missing__(self, code: int) -> str:
        plain = chr(code)
        if _GLYPH_VARIANT.match(plain):
            plain = unicodedata.normalize("NFKC", plain)
        self[code] = "".join(map(_without_punctuation, plain))
        return self[code]


def _without_punctuation(character: str) -> str:
    category = unicodedata.category(character)
    if character in _APOSTROPHES:
        return "'"
    if character in _HYPHENS:
        return "-"
    if category == "Cf" or _VARIATION_SELECTOR.match(character):
        return ""
    return " " if category[0] in "PSZ" or category == "Cc" else character


_BASIC_CHARACTERS = _BasicCharacters()


def basic(text: str) -> str:
    """Lower case, one Unicode form, and no punctuation but a ' or - inside a word."""
    # Composing first keeps a symbol such as ≠ from leaving its stroke behind.
    text = unicodedata.normalize("NFC", text).translate(_BASIC_CHARACTERS).lower()
    text = " ".join(_LOOSE_JOINER.sub(" ", text).split())
    if text.isascii():
        return text
    text = text.replace("i\u0307", "i")  # Turkish İ lowers to an i with a second dot.
    return _SPACE_BY_HAN_OR_KANA.sub("", unicodedata.normalize("NFC", text))


def english(text: str) -> str:
    """The normalizer of the Whisper paper, with which most English results are published."""
    return _whisper_english()(text).strip()


@cache
def _whisper_english() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    normalizer = EnglishTextNormalizer()
    # The package adds these rules to OpenAI's.
    for word in ("kinda", "sorta", "dunno", "cause"):
        normalizer.replacers.pop(rf"\b{word}\b", None)
    return normalizer


def simplified(text: str) -> str:
    """Simplified is the script to fold into, as many Traditional characters share one form."""
    # OpenCC keeps 著, which Taiwan also writes where the mainland has 着.
    return converter("t2s")(text).replace("著", "着")


NORMALIZERS: dict[str, Callable[[str], str]] = {
    "none": str.strip,
    "basic": basic,
    "english": english,
}


@dataclass(frozen=True, slots=True)
class Normalizer:
    name: str = "basic"
    fold_chinese: bool = False

    def __post_init__(self) -> None:
        if self.name not in NORMALIZERS:
            raise AsrError(f"normalize must be one of {', '.join(NORMALIZERS)}, not {self.name!r}")

    def __str__(self) -> str:
        return f"{self.name}+fold-chinese" if self.fold_chinese else self.name

    def apply(self, texts: list[str]) -> list[str]:
        normalized = map(NORMALIZERS[self.name], texts)
        return list(map(simplified, normalized) if self.fold_chinese else normalized)


def caseless(name: str) -> str:
    """Many file systems, and most people, take names that differ only in case or form for one."""
    return unicodedata.normalize("NFC", name).casefold()
