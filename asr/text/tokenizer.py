"""What the rest of the toolkit needs to know about a model's text."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

Task = Literal["transcribe", "translate"]


class Tokenizer(Protocol):
    end: int
    no_speech: int | None  # What the model would write first if nobody spoke
    # The token for each language that the model can tell apart. Empty if it knows only one.
    language_tokens: Mapping[str, int]
    # Tokens that are never written, and those that never come first.
    banned: Sequence[int]
    banned_first: Sequence[int]

    def encode(self, text: str) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """The text that each token adds. A letter of several tokens goes to the last of them."""

    def phrases(self, hints: Sequence[str]) -> list[list[int]]:
        """The tokens for a search to favour, if the model cannot read hints in its prompt."""

    def language_code(self, name: str) -> str:
        """The model's own code for a language that a user names. Refuses one it cannot write."""

    def prompt(self, language: str | None, task: str, hints: str = "") -> list[int]:
        """The tokens that ask for text. With no language, those after which the model names it."""
