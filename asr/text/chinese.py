"""Writing Chinese in one script, character for character, so that the vocabulary stays as it is."""

import re
from collections.abc import Callable
from functools import cache
from typing import Literal

Script = Literal["traditional", "simplified"]

LANGUAGES = ("zh", "yue", "cmn")
# The subtags that name a script. The script's own subtag comes before a region.
SUBTAGS: dict[str, Script] = {
    "hant": "traditional",
    "hans": "simplified",
    "tw": "traditional",
    "hk": "traditional",
    "mo": "traditional",
    "cn": "simplified",
    "sg": "simplified",
}


def script_of_language(name: str) -> Script | None:
    language, *subtags = re.split("[-_]", name.lower())
    scripts = [SUBTAGS[subtag] for subtag in subtags if subtag in SUBTAGS]
    return scripts[0] if scripts and language in LANGUAGES else None


def script_of_text(text: str) -> Script | None:
    """The script that more of the characters belong to, if any belongs to only one."""
    simplified, traditional = sum(map(_only_simplified, text)), sum(map(_only_traditional, text))
    if not simplified and not traditional:
        return None
    return "traditional" if traditional > simplified else "simplified"


def in_script(text: str, script: Script) -> str:
    """Converting text that needs none damages it: 里長 would become 裡長, and 干擾 幹擾."""
    if script == "simplified":
        is_right = converter("t2s")(text) == text and "著" not in text  # Taiwan's 着, too
        return text if is_right else converter("tw2s")(converter("s2tw")(text))
    if any(map(_only_traditional, text)) and not any(map(_only_simplified, text)):
        return text
    # OpenCC knows which words keep a shared character only by their Simplified spelling.
    converted = converter("s2tw")(converter("t2s")(text))
    if len(converted) != len(text):
        return converted
    return "".join(
        old if _only_traditional(old) or old in _SHARED_AS_WRITTEN else new
        for old, new in zip(text, converted, strict=True)
    )


# Taiwan writes these every day, though OpenCC would replace them with more formal ones.
_SHARED_AS_WRITTEN = "台"


@cache
def converter(name: str) -> Callable[[str], str]:
    from opencc import OpenCC

    return OpenCC(name).convert


@cache
def _only_traditional(character: str) -> bool:
    return converter("t2s")(character) != character


@cache
def _only_simplified(character: str) -> bool:
    """Big5's common characters, which end at C67E, include those that both scripts use."""
    code = character.encode("big5", errors="ignore")
    is_common = code != b"" and code <= b"\xc6\x7e"
    return not is_common and converter("s2tw")(character) != character
