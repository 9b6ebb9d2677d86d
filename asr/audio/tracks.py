"""A file's audio tracks, and which of them a number or a language names."""

from collections.abc import Sequence
from dataclasses import dataclass

from icu4py.locale import Locale

from asr.errors import AudioError

# ICU knows ISO 639-2's terminology codes. Matroska and broadcasts use its bibliographic ones.
LANGUAGE_ALIASES = {
    "alb": "sq", "arm": "hy", "baq": "eu", "bur": "my", "chi": "zh", "cze": "cs", "dut": "nl",
    "fre": "fr", "geo": "ka", "ger": "de", "gre": "el", "ice": "is", "mac": "mk", "mao": "mi",
    "may": "ms", "per": "fa", "rum": "ro", "slo": "sk", "tib": "bo", "wel": "cy",
    # Other codes for one language
    "cmn": "zh", "fil": "tl", "in": "id", "iw": "he", "ji": "yi", "jw": "jv", "nb": "no",
}  # fmt: skip


@dataclass(frozen=True)
class Track:
    number: int  # Among the audio tracks, from 1
    channels: int
    language: str | None = None
    title: str | None = None
    is_default: bool = False
    is_commentary: bool = False  # Or a description of the picture
    is_decodable: bool = True

    def __str__(self) -> str:
        labels = ", ".join(filter(None, [self.language, self.title and repr(self.title)]))
        return f"{self.number} ({labels})" if labels else str(self.number)

    def is_called(self, name: int | str) -> bool:
        name = str(name).strip().casefold()
        if name.isdecimal():
            return name.lstrip("0") == str(self.number)
        labels = [label.casefold() for label in (self.language, self.title) if label]
        return name in labels or is_same_language(name, self.language or "")


def is_same_language(code: str, other: str) -> bool:
    """`de`, `deu`, `ger` and `de-AT` are all one language."""
    language = _language(code)
    return bool(language) and language == _language(other)


def candidates(tracks: Sequence[Track], wanted: int | str | None, name: object) -> list[Track]:
    """The tracks that can be meant, in the order in which a player would prefer them."""
    found = [track for track in tracks if wanted is None or track.is_called(wanted)]
    if not found:
        raise AudioError(
            f"{name}: has no audio track {wanted}; choose from {', '.join(map(str, tracks))}"
        )
    if not any(track.is_decodable for track in found):
        raise AudioError(f"{name}: its audio codec is not supported; convert it to WAV")
    return sorted(
        (track for track in found if track.is_decodable),
        key=lambda track: (
            wanted is not None and (track.language or "").casefold() != str(wanted).casefold(),
            not track.is_default,
            track.is_commentary,
        ),
    )


def _language(code: str) -> str:
    language = code.replace("_", "-").partition("-")[0].lower()
    if len(language) == 3 and language.isascii() and language.isalpha():
        language = Locale(language).language
    return LANGUAGE_ALIASES.get(language, language)
