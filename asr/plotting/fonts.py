"""Finding installed fonts that have the letters of a text."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from asr.text.normalize import HAN, KANA

logger = logging.getLogger(__name__)

BUNDLED_FAMILY = "DejaVu Sans"
# Any font that has the letters will do, but these go best with the bundled one.
PREFERRED = re.compile("Noto Sans|Source Han Sans|PingFang|JhengHei|YaHei")
CJK = re.compile(f"[{HAN}{KANA}가-힣]")


def families_for(text: str) -> list[str]:
    """The families to fall back through. Says what to install if they are not enough."""
    letters = {letter for letter in text if letter.isprintable()}
    families = [BUNDLED_FAMILY]
    missing = letters - _drawn(font_manager.findfont(BUNDLED_FAMILY), letters)
    fonts = _installed_fonts()
    while missing and (font := next(fonts, None)):
        if found := _drawn(font.fname, missing):
            families.append(font.name)
            missing -= found
    if missing:
        shown = "".join(sorted(missing)[:8])
        font_name = "Noto Sans CJK" if CJK.search("".join(missing)) else "Noto Sans"
        package = "fonts-noto-cjk" if "CJK" in font_name else "fonts-noto-core"
        logger.warning(
            f"No installed font has {shown}, so the picture shows boxes instead. "
            f"Install {font_name} (on Debian or Ubuntu: apt install {package})."
        )
    return families


def _installed_fonts() -> Iterator[font_manager.FontEntry]:
    manager = font_manager.fontManager
    # Matplotlib keeps its first list of fonts for good, and would miss one installed since.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):
            manager.addfont(path)
    plain = [
        font
        for font in manager.ttflist
        # "Last Resort" has every letter, as a box.
        if font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
    ]
    yield from sorted(plain, key=lambda font: (not PREFERRED.search(font.name), font.name))


def _drawn(path: str, letters: set[str]) -> set[str]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return set()
    return {letter for letter in letters if font.get_char_index(ord(letter))}
