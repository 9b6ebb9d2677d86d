"""The rules by which a corpus's text is cleaned. Its manifest and its models carry them.

They are safe to repeat, so they can be applied to any text without knowing whether it is raw, was
prepared with them, or was written by a model that learned from such text.
"""

import json
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from asr import atomic
from asr.errors import AsrError
from asr.text.characters import canonical
from asr.text.files import open_utf8

FILE_NAME = "cleaning.json"  # In a checkpoint

_APOSTROPHES = "'’‘"  # Letters in many orthographies, at either end of a word too
_JOINERS = "-‐‑·"
_SPOKEN = "%‰&@#§"
_SIGN = re.compile(r"[^\w\s]|_")


@dataclass(frozen=True)
class CleaningRules:
    lowercase: bool = False
    strip_punctuation: bool = False
    keep: str = ""  # The marks that are no punctuation in this orthography
    replace: tuple[tuple[str, str], ...] = ()  # Old and new text

    def __post_init__(self) -> None:
        new_texts: dict[str, str] = {}
        for old, new in self.replace:
            if not old:
                raise AsrError(f"there is no text to replace with {new!r}")
            if new_texts.setdefault(old, new) != new:
                raise AsrError(f"{old!r} is replaced both with {new_texts[old]!r} and {new!r}")
        for old, new in self.replace:
            written = new + " " + new.lower() * self.lowercase
            if again := [other for other in new_texts if other != old and other in written]:
                raise AsrError(
                    f"{old!r} is replaced with {new!r}, in which {again[0]!r} would be replaced "
                    "again; give the final text for each, or convert the orthography beforehand"
                )

    @classmethod
    def from_json(cls, table: Any) -> "CleaningRules":
        match table:
            case Mapping() if table.keys() <= cls.__dataclass_fields__.keys():
                switches = [table.get(name, False) for name in ("lowercase", "strip_punctuation")]
                keep, pairs = table.get("keep", ""), table.get("replace", {})
                if (
                    all(isinstance(switch, bool) for switch in switches)
                    and isinstance(pairs, Mapping)
                    and all(isinstance(text, str) for text in (keep, *pairs, *pairs.values()))
                ):
                    return cls.of(switches[0], switches[1], keep, pairs.items())
        raise AsrError(f"not cleaning rules as `asr prepare` writes them: {reprlib.repr(table)}")

    @classmethod
    def of(
        cls, lowercase: bool, strip_punctuation: bool, keep: str, pairs: Iterable[tuple[str, str]]
    ) -> "CleaningRules":
        """In one spelling and one order, so that rules that do the same are equal."""
        composed = {(_composed(old), _composed(new)) for old, new in pairs}
        return cls(lowercase, strip_punctuation, "".join(sorted(set(keep))), (*sorted(composed),))

    def to_json(self) -> dict[str, Any]:
        table = {name: getattr(self, name) for name in self.__dataclass_fields__}
        table["replace"] = dict(self.replace)
        return {name: value for name, value in table.items() if value}

    def __bool__(self) -> bool:
        return self.lowercase or self.strip_punctuation or bool(self.replace)

    def __str__(self) -> str:
        count = len(self.replace)
        parts = {
            f"{count} replacement{'s' * (count > 1)}": count,
            "lower case": self.lowercase,
            "no punctuation" + f" but {self.keep}" * bool(self.keep): self.strip_punctuation,
        }
        return ", ".join(part for part, applies in parts.items() if applies)

    def apply(self, text: str) -> str:
        text = self._replaced(canonical(text))
        if self.lowercase:
            # Replacements come before, for a capital that is a letter of its own, and after.
            # Turkish İ lowers to an i with a second dot.
            text = self._replaced(_composed(text.lower().replace("i\u0307", "i")))
        if self.strip_punctuation:
            text = _SIGN.sub(self._kept_sign, text)
        return canonical(text)

    def save(self, folder: Path) -> None:
        if self:
            text = json.dumps(self.to_json(), ensure_ascii=False, indent=2)
            atomic.write_text(folder / FILE_NAME, text + "\n")

    def _replaced(self, text: str) -> str:
        if self._accents:
            text = _composed(unicodedata.normalize("NFD", text).translate(self._accents))
        if not self._new_texts:
            return text
        return self._old_texts.sub(lambda old: self._new_texts[old[0]], text)

    @cached_property
    def _accents(self) -> dict[int, str]:
        """A combining mark is replaced on every letter, also where one code point holds both."""
        lone = ((old, new) for old, new in self.replace if len(old) == 1)
        return {ord(old): new for old, new in lone if unicodedata.combining(old)}

    @cached_property
    def _new_texts(self) -> dict[str, str]:
        """When `n` becomes `ng`, an `ng` stays as it is."""
        pairs = {old: new for old, new in self.replace if old.translate(self._accents) == old}
        pairs |= {old: new for old, new in self.replace if len(old) > 1}
        return {new: new for old, new in pairs.items() if old in new} | pairs

    @cached_property
    def _old_texts(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self._new_texts, key=len, reverse=True))))

    def _kept_sign(self, found: re.Match[str]) -> str:
        sign, text = found[0], found.string
        category = unicodedata.category(sign)
        if category[0] != "P" or sign in _SPOKEN or sign in self.keep:
            return sign
        before, after = text[found.start() - 1 : found.start()], text[found.end() : found.end() + 1]
        is_minus = sign == "-" and not before.strip()
        if after.isdecimal() and (is_minus or (before.isdecimal() and sign in ".,:/")):
            return sign
        if sign in _JOINERS:  # Tâi-lô doubles a hyphen.
            before = text[max(found.start() - 2, 0) : found.start()].removesuffix(sign)[-1:]
            after = text[found.end() : found.end() + 2].removeprefix(sign)[:1]
        letters = _is_letter(before) + _is_letter(after)
        if (sign in _APOSTROPHES and letters) or (sign in _JOINERS and letters == 2):
            return sign
        # Brackets may stand inside a word, and full-width marks in text that has no spaces.
        is_unspaced = category in ("Ps", "Pe") or unicodedata.east_asian_width(sign) in "WF"
        return "" if is_unspaced else " "


NO_RULES = CleaningRules()


def combined(all_rules: Iterable[CleaningRules]) -> CleaningRules:
    """Rules that do what each of these does."""
    distinct = set(all_rules)
    return CleaningRules.of(
        any(rules.lowercase for rules in distinct),
        any(rules.strip_punctuation for rules in distinct),
        "".join(rules.keep for rules in distinct),
        (pair for rules in distinct for pair in rules.replace),
    )


def read_rules(checkpoint: Path) -> CleaningRules:
    if not (path := checkpoint / FILE_NAME).is_file():
        return NO_RULES
    with open_utf8(path) as file:
        text = file.read()
    try:
        return CleaningRules.from_json(json.loads(text))
    except (ValueError, RecursionError, AsrError) as error:
        raise AsrError(f"{path}: {error}") from error


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _is_letter(character: str) -> bool:
    return bool(character) and unicodedata.category(character)[0] in "LMN"
