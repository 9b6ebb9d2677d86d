"""What the rest of the toolkit needs to know about a model's text."""

import unicodedata
from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import Literal

from asr.text.chinese import converter

Task = Literal["transcribe", "translate"]


class Tokenizer:
    """The defaults are those of a model with one language, one task and no prompt."""

    end: int  # It ends a decoder's text, and is the blank of any other head.
    no_speech: int | None = None  # What the model would write first if nobody spoke
    # The token for each language that the model can tell apart. Empty if it cannot be told one.
    language_tokens: Mapping[str, int] = {}
    # Tokens that are never written, and those that never come first.
    banned: Sequence[int] = ()
    banned_first: Sequence[int] = ()

    @property
    def languages(self) -> Sequence[str]:
        """The codes among which a user may choose. Empty if it has one, or takes any."""
        return list(self.language_tokens)

    def encode(self, text: str) -> list[int]:
        raise NotImplementedError

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join("".join(self.pieces(tokens)).split())

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """The text that each token adds. A letter of several tokens goes to the last of them."""
        raise NotImplementedError

    def spell(self, text: str) -> str:
        """Anyone's text, as near as the model can write it, so that `encode` takes it."""
        raise NotImplementedError

    def phrases(self, hints: Sequence[str]) -> list[list[int]]:
        """The tokens for a search to favour, unless the model reads hints in its prompt."""
        forms = (form for hint in hints for form in (hint, hint.lower(), hint.upper()))
        spellings = dict.fromkeys(self.spell(form).strip(" ,.") for form in forms)
        return [self.encode(text) for text in spellings if text]

    def language_code(self, name: str) -> str:
        """The model's own code for a language that a user names. Refuses one it cannot write."""
        return name

    def prompt(self, language: str | None, task: str, hints: str = "") -> list[int]:
        """The tokens that ask for text. With no language, those after which the model names it."""
        return [self.end]


def spell_with(alphabet: Container[str], text: str) -> str:
    """Letters that the alphabet lacks are replaced by the nearest that it has, or left out."""

    def nearest(letter: str) -> str:
        usable = (form for form in _likenesses(letter) if all(part in alphabet for part in form))
        return letter if letter in alphabet else next(usable, "")

    return "".join(map(nearest, unicodedata.normalize("NFC", text)))


@cache
def _likenesses(letter: str) -> tuple[str, ...]:
    """The letter in each case, without its marks, and in each Chinese script."""
    forms = [letter, "".join(filter(str.isalnum, unicodedata.normalize("NFKD", letter)))]
    if not letter.isascii():
        forms += [converter("t2s")(letter), converter("s2tw")(letter)]
    return tuple(case for form in forms if form for case in (form, form.lower(), form.upper()))
