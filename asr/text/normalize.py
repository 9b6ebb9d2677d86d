"""Named normalizers, which decide what counts as the same text."""

import html
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from asr.errors import AsrError
from asr.text.chinese import converter
from asr.text.cleaning import NO_RULES, CleaningRules
from asr.text.tags import without_tags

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

_CURRENCIES = "$¢-¥֏\u060b৲৳૱௹฿៛\u20a0-\u20cf"
_UNITS = "%‰‱°"  # Written after their number
_WORD_SIGNS = "&@+=×÷±≠≈≤≥√∞§№\N{MINUS SIGN}"  # Each is a word wherever it stands.
_SIGNS = f"{_CURRENCIES}{_UNITS}{_WORD_SIGNS}<>#"
_MINUSES = "\N{MINUS SIGN}\N{EN DASH}\N{FIGURE DASH}‐‑-"
_FRACTIONS = "¼-¾⅐-⅞"
# Other spellings of a sign, or of what separates the parts of a number
_SAME_SIGN = {
    "℃": "°C",
    "℉": "°F",
    "\N{ARABIC PERCENT SIGN}": "%",
    "\N{ARABIC DECIMAL SEPARATOR}": ".",
    "\N{ARABIC THOUSANDS SEPARATOR}": ",",
    "\N{FRACTION SLASH}": "/",
    "\N{DIVISION SLASH}": "/",
    "\N{MUSIC SHARP SIGN}": "#",
    "\N{THIN SPACE}": "\N{NO-BREAK SPACE}",
    "\N{NARROW NO-BREAK SPACE}": "\N{NO-BREAK SPACE}",
    "’": "'",
    # It stays apart from the comma, which could be a decimal mark.
    "\N{FULLWIDTH COMMA}": "\N{FULLWIDTH COMMA}",
}
# A sign, or a digit that may carry on a number. Most text has neither.
_MAY_BE_SPOKEN = re.compile(rf"[\d{_SIGNS}](?:(?<!\d)|(?<=[^\w\s]\d)|(?<=\d\s\d))")
_MARK = "\0"
_ENTITY = re.compile(r"&#?\w{1,10};")
# A number with its signs, or a sign alone. Compiling takes long, so that waits for its first use.
_SPOKEN = rf"""(?x)(?=[\d.{_SIGNS}{_MINUSES}]) (?:
    (?:  # A dash is a minus where a word may start, and not in a range such as 3月-5月.
        (?<![^\s(\[{{'"“‘„«「（=≈<>:;,，、。~〜{HAN}{KANA}]) (?<!\d[{HAN}]) (?<!\d[{HAN}]{{2}})
        (?P<sign>[+±{_MINUSES}])
    )?
    (?: (?P<before>[{_CURRENCIES}%]|\#(?=\d)) \s? (?P<inner_sign>[{_MINUSES}](?=\d))? )?
    (?: (?P<thousands>
            [^\D0]\d{{0,2}} (?P<separator>[,.'，\xa0]) \d{{3}} (?:(?P=separator)\d{{3}}){{0,5}}
            (?!(?P=separator)?\d)
          | \d\d? (?:,\d\d){{1,4}} ,\d{{3}} (?!,?\d)  # Lakhs and crores
          # With plain spaces, only what is unlikely to be a list of numbers
          | (?<!\d\ ) [^\D0] (?: \d?(?:\ \d{{3}}){{1,4}} | \d\d(?:\ \d{{3}}){{0,3}}\ 000 ) (?!\ ?\d)
        ) (?P<decimals>[.,]\d+)?
      | (?P<digits> \d+ (?: (?:[.,]|\ ?/\ ?) \d+ )* | (?<![^\s({_SIGNS}{_MINUSES}]) \.\d+ )
    )
    (?: \s? (?P<after>[{_CURRENCIES}%](?!\d)|[‰‱°]) )?
    | (?P<word> [{_CURRENCIES}{_UNITS}{_WORD_SIGNS}]
      | (?<![<>-])[<>](?=\ ?[=\d{_CURRENCIES}]) | (?<=\w\ )[<>](?=\ \w)  # Not the >> of captions
      | (?<=\b[A-Za-z])\#  # C#, but no hashtag
    ))"""


class _Translation(dict[int, str]):
    """Replaces characters, working each one out when it first meets it."""

    def __init__(self, replacement: Callable[[str], str]) -> None:
        self._replacement = replacement
        self._ascii = "".join(self[code] for code in range(128)).encode().ljust(256)

    def __missing__(self, code: int) -> str:
        self[code] = self._replacement(chr(code))
        return self[code]

    def apply(self, text: str) -> str:
        if text.isascii():  # Bytes are several times as quick.
            return text.encode().translate(self._ascii).decode()
        return text.translate(self)


def _plain_form(character: str) -> str:
    if unicodedata.category(character) == "Cf" or _VARIATION_SELECTOR.match(character):
        return ""
    is_variant = _GLYPH_VARIANT.match(character)
    return unicodedata.normalize("NFKC", character) if is_variant else character


def _plain_sign(character: str) -> str:
    if character in _SAME_SIGN:
        return _SAME_SIGN[character]
    if re.match(f"[{_FRACTIONS}]", character):
        return " " + unicodedata.normalize("NFKC", character).replace("\N{FRACTION SLASH}", "/")
    return _plain_form(character)


def _letter_or_joiner(character: str) -> str:
    category = unicodedata.category(character)
    if character in _APOSTROPHES:
        return "'"
    if character in _HYPHENS:
        return "-"
    return " " if category[0] in "PSZ" or category == "Cc" else character


def _unpunctuated(character: str) -> str:
    return "".join(map(_letter_or_joiner, _plain_form(character)))


def _unpunctuated_or_mark(character: str) -> str:
    is_marked = re.search(rf"[\d{_SIGNS}]", _plain_sign(character))
    return _MARK if is_marked else _unpunctuated(character)


_PLAIN_SIGNS = _Translation(_plain_sign)
_UNPUNCTUATED = _Translation(_unpunctuated)
_UNPUNCTUATED_OR_MARKED = _Translation(_unpunctuated_or_mark)


def basic(text: str) -> str:
    """Lower case and one Unicode form, with no tags, and no punctuation but what is spoken."""
    if "&" in text:  # The & of &nbsp; is not spoken.
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    # Composing first keeps a symbol such as ≠ from leaving its stroke behind.
    text = unicodedata.normalize("NFC", without_tags(text))
    plain = _UNPUNCTUATED_OR_MARKED.apply(text)  # One pass, unless there is a digit or a sign.
    return _folded(_with_spoken_signs(text) if _MARK in plain else plain)


def without_punctuation(text: str) -> str:
    """Lower case, one Unicode form, and no punctuation or sign but a ' or - inside a word."""
    return _folded(_UNPUNCTUATED.apply(unicodedata.normalize("NFC", text)))


def _with_spoken_signs(text: str) -> str:
    text, parts, end = _PLAIN_SIGNS.apply(text), [], 0
    for spoken in re.finditer(_SPOKEN, text) if _MAY_BE_SPOKEN.search(text) else ():
        between = _UNPUNCTUATED.apply(text[end : spoken.start()])
        # Between two numbers, a hyphen is like any other dash.
        parts += [" " if between in ("", "-") else between, _spelling(spoken)]
        end = spoken.end()
    return "".join(parts) + _UNPUNCTUATED.apply(text[end:])


def _spelling(spoken: re.Match[str]) -> str:
    """One way to write a sign, or a number with its signs: `-1.234,5 €` is `−€1234.5`."""
    sign, before, inner_sign, thousands, _, decimals, digits, after, word = spoken.groups("")
    if word:
        return f" {word} "
    if thousands:
        digits = "".join(filter(str.isdecimal, thousands)) + decimals
    # One comma is a decimal mark, and more make a list.
    digits = digits.replace(" ", "").replace(",", "." if digits.count(",") == 1 else " ")
    sign = sign or inner_sign
    if sign not in "+±":
        sign = "\N{MINUS SIGN}"
    units = "".join(unit for unit in before + after if unit in _UNITS)
    prefix = "".join(unit for unit in before + after if unit not in _UNITS)
    return f"{sign}{prefix}{digits}{units}"


def _folded(text: str) -> str:
    text = text.lower()
    if "'" in text or "-" in text:
        text = _LOOSE_JOINER.sub(" ", text)
    text = " ".join(text.split())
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
    cleaning: CleaningRules = NO_RULES  # Those of the corpus or the model, which come first

    def __post_init__(self) -> None:
        if self.name not in NORMALIZERS:
            raise AsrError(f"normalize must be one of {', '.join(NORMALIZERS)}, not {self.name!r}")

    def __str__(self) -> str:
        return self.name + "+fold-chinese" * self.fold_chinese + "+cleaning" * bool(self.cleaning)

    def apply(self, texts: list[str]) -> list[str]:
        cleaned = map(self.cleaning.apply, map(without_tags, texts)) if self.cleaning else texts
        normalized = map(NORMALIZERS[self.name], cleaned)
        return list(map(simplified, normalized) if self.fold_chinese else normalized)


def caseless(name: str) -> str:
    """Many file systems, and most people, take names that differ only in case or form for one."""
    return unicodedata.normalize("NFC", name).casefold()
