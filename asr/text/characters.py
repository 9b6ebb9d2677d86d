"""The tokenizer of models trained here: one token for each character."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

# One token starts the text, ends it, and is the CTC head's blank.
BOUNDARY = 0


def canonical(text: str) -> str:
    """One spelling for each symbol, and single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class CharacterTokenizer:
    def __init__(self, characters: Sequence[str]) -> None:
        self.characters = list(characters)
        self.end = BOUNDARY
        self.no_speech: int | None = None
        self.language_tokens: Mapping[str, int] = {}
        self.banned: Sequence[int] = ()
        self.banned_first: Sequence[int] = ()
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

    def phrases(self, hints: Sequence[str]) -> list[list[int]]:
        """Each hint in every case that the model can spell."""
        forms = (form for hint in hints for form in (hint, hint.lower(), hint.upper()))
        spellings = dict.fromkeys(canonical(form).strip(",.") for form in forms)
        return [self.encode(text) for text in spellings if set(text) <= self._tokens.keys()]

    def language_code(self, name: str) -> str:
        return name

    def prompt(self, language: str | None, task: str, hints: str = "") -> list[int]:
        return [BOUNDARY]
