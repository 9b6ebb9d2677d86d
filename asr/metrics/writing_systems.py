"""What a text's writing system means for splitting it into tokens, and for comparing it."""

import re
import unicodedata
from collections import Counter

from asr.text.chinese import Script, script_of_text
from asr.text.normalize import HAN, KANA

_MIXED_TOKEN = re.compile(rf"[{HAN}{KANA}][\u0300-\u036f]*|[^\s{HAN}{KANA}]+")
_SAMPLED_TEXTS = 1_000
# A name or two in another script does not make a corpus one of that script.
_LEAST_SHARE = 0.1
_SAMPLED_CHARACTERS = 200_000
# Unicode names a letter after its script, apart from these.
_SCRIPT_NAMES = {"CJK": "Han", "IDEOGRAPHIC": "Han", "HIRAGANA": "kana", "KATAKANA": "kana"}


def space_out_han_and_kana(text: str) -> str:
    """Make a word of each Han or kana character."""
    return " ".join(_MIXED_TOKEN.findall(text))


def written_in(script: str, texts: list[str]) -> bool:
    """Whether a fair share of the characters are in these ranges."""
    sample = _sample(texts)
    return len(re.findall(f"[{script}]", sample)) > _LEAST_SHARE * len(sample)


def different_scripts(references: list[str], hypotheses: list[str]) -> tuple[str, str] | None:
    """The main script of each, if under a third of their letters have a script in common."""
    first, second = _script_shares(_sample(references)), _script_shares(_sample(hypotheses))
    if not first or not second or sum(min(first[s], second.get(s, 0)) for s in first) > 1 / 3:
        return None
    names = max(first, key=first.__getitem__), max(second, key=second.__getitem__)
    return names if names[0] != names[1] else None


def chinese_scripts(references: list[str], hypotheses: list[str]) -> tuple[Script, Script] | None:
    """The script of each, if one is Traditional Chinese and the other Simplified."""
    if not written_in(HAN, references) or written_in(KANA, references):
        return None
    first, second = _sample(references), _sample(hypotheses)
    # Only what the references never use is looked at, as a model may mix the two scripts.
    known = set(first)
    foreign = "".join(character for character in second if character not in known)
    if len(foreign) < _LEAST_SHARE / 2 * len(second):
        return None
    script, other = script_of_text(first), script_of_text(foreign)
    return (script, other) if script and other and script != other else None


def _sample(texts: list[str]) -> str:
    sample = "".join(texts[:: len(texts) // _SAMPLED_TEXTS + 1])
    return sample[:: len(sample) // _SAMPLED_CHARACTERS + 1]


def _script_shares(text: str) -> dict[str, float]:
    counts: Counter[str] = Counter()
    for character, count in Counter(text).items():
        if character.isalpha():
            word = unicodedata.name(character, "unknown").replace("-", " ").split()[0]
            counts[_SCRIPT_NAMES.get(word, word.title())] += count
    return {script: count / counts.total() for script, count in counts.items()}
