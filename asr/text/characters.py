"""The tokenizer of models trained here: one token for each character."""

import unicodedata
from collections.abc import Iterable, Sequence

from asr.text.tokenizer import Tokenizer, spell_with

# One token starts the text, ends it, and is the CTC head's blank.
BOUNDARY = 0


def canonical(text: str) -> str:
    """One spelling for each symbol, and single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class CharacterTokenizer(Tokenizer):
    end = BOUNDARY

    def __init__(self, characters: Sequence[str]) -> None:
        self.characters = list(characters)
        self._tokens = {character: token for token, character in enumerate(characters, start=1)}

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "CharacterTokenizer":
        inventory: set[str] = set()
        for text in texts:
            inventory.update(canonical(text))
        return cls(sorted(inventory))

    def with_characters(self, characters: Iterable[str]) -> "CharacterTokenizer":
        """One that has these too, and the same token for each that this one has."""
        return CharacterTokenizer(list(dict.fromkeys([*self.characters, *characters])))

    def __len__(self) -> int:
        return len(self.characters) + 1

    def encode(self, text: str) -> list[int]:
        return [self._tokens[character] for character in canonical(text)]

    def decode(self, tokens: Sequence[int]) -> str:
        return canonical("".join(self.characters[token - 1] for token in tokens))

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        return [self.characters[token - 1] for token in tokens]

    def spell(self, text: str) -> str:
        return spell_with(self._tokens, text)
