"""Transcribers' tags, which say something about the speech and are not part of it."""

import re

_NAME = r"[A-Za-z][\w.:+-]{0,40}"
_ATTRIBUTES = r"""(?:\s+[\w:-]{1,40}\s*=\s*(?:"[^"<>]*"|'[^'<>]*'|[\w-]+))*\s*"""
_ELEMENT = re.compile(rf"<(?P<closes>/?)(?P<name>{_NAME}){_ATTRIBUTES}(?P<is_empty>/?)>")
# Other square brackets may hold phones, or words that two people said at once.
_EVENT = re.compile(
    r"\[(?:(?:vocalized[-_ ]|spoken[-_ ])?noise|laugh(?:s|ter)?|cough|breath|music|silence"
    r"|inaudible|unintelligible|unk)\]",
    re.IGNORECASE,
)


def without_tags(text: str) -> str:
    """`<UNSURE>so</UNSURE> <INAUDIBLE/> [noise]` is `so`. Text with no tag is left as it is."""
    if "<" not in text and "[" not in text:
        return text
    paired = {tag["name"] for tag in _ELEMENT.finditer(text) if tag["closes"]}

    def replacement(tag: re.Match[str]) -> str:
        if tag["name"] in paired:
            return ""  # It may enclose part of a word.
        before, after = text[tag.start() - 1 : tag.start()], text[tag.end() : tag.end() + 1]
        if not tag["is_empty"] and tag["name"].islower() and after.islower():
            return tag[0]  # Linguists mark an infix this way: s<um>ulat.
        return " " if before.lower() != before.upper() and after.lower() != after.upper() else ""

    spoken = _EVENT.sub("", _ELEMENT.sub(replacement, text))
    return text if spoken == text else " ".join(spoken.split())
