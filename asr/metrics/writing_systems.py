"""What a text's writing system means for splitting it into tokens."""

import re

from asr.text.normalize import HAN, KANA

_MIXED_TOKEN = re.compile(rf"[{HAN}{KANA}][\u0300-\u036f]*|[^\s{HAN}{KANA}]+")
_SAMPLED_TEXTS = 1_000
# A name or two in another script does not make a corpus one of that script.
_LEAST_SHARE = 0.1


def space_out_han_and_kana(text: str) -> str:
    """Make a word of each Han or kana character."""
    return " ".join(_MIXED_TOKEN.findall(text))


def written_in(script: str, texts: list[str]) -> bool:
    """Whether a fair share of the characters are in these ranges."""
    sample = "".join(texts[:: len(texts) // _SAMPLED_TEXTS + 1])
    return len(re.findall(f"[{script}]", sample)) > _LEAST_SHARE * len(sample)
