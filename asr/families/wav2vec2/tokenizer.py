"""The letters, or the phonemes, that a wav2vec 2.0 model's CTC head writes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from icu4py.locale import Locale

from asr.config import suggestion
from asr.errors import AsrError
from asr.families import files
from asr.text.characters import canonical
from asr.text.tokenizer import Tokenizer, spell_with

_MARKER = re.compile(r"</?\w+>|\[[A-Z]+\]")  # Such as <unk>, </s> and [PAD]


@dataclass(frozen=True)
class TokenizerConfig:
    """What is read of tokenizer_config.json, with transformers' defaults."""

    tokenizer_class: str = "Wav2Vec2CTCTokenizer"
    pad_token: str = "<pad>"
    word_delimiter_token: str = "|"
    do_lower_case: bool = False
    target_lang: str | None = None


@dataclass(frozen=True)
class Vocabularies:
    """vocab.json, which for MMS has a vocabulary for each language."""

    path: Path
    config: TokenizerConfig
    by_language: Mapping[str | None, Mapping[str, int]]

    @classmethod
    def read(cls, folder: Path) -> "Vocabularies":
        table = files.read_json(path := folder / "tokenizer_config.json", optional=True)
        # A special token is stored as its text, or as a table that holds the text.
        flat = {k: v.get("content") if isinstance(v, dict) else v for k, v in table.items()}
        config = files.checked(TokenizerConfig(), flat, path)
        tokens: Mapping[Any, Any] = files.read_json(path := folder / "vocab.json")
        is_nested = bool(tokens) and all(isinstance(value, dict) for value in tokens.values())
        return cls(path, config, tokens if is_nested else {None: tokens})

    @property
    def default_language(self) -> str | None:
        language = self.config.target_lang
        return language if language in self.by_language else next(iter(self.by_language))


class CtcTokenizer(Tokenizer):
    def __init__(self, vocabularies: Vocabularies, language: str | None, size: int) -> None:
        """`size` is that of the head, which may have rows for markers that vocab.json lacks."""
        config, tokens = vocabularies.config, vocabularies.by_language[language]
        self.vocabularies = vocabularies
        self.is_phonemic = "Phoneme" in config.tokenizer_class
        if not all(isinstance(token, int) and token >= 0 for token in tokens.values()):
            raise AsrError(f"{vocabularies.path}: must give each letter a number")
        blank = tokens.get(config.pad_token, tokens.get("[PAD]", size))
        if blank >= size:
            raise AsrError(
                f"{vocabularies.path}: has no {config.pad_token}, the blank of the CTC head, among "
                f"its first {size} tokens; use the vocabulary that was saved with the weights"
            )
        self.end = blank
        self._pieces = [""] * size
        for text, token in tokens.items():
            if text == config.word_delimiter_token and token < size:
                self._pieces[token] = " "
            elif token < size and token != blank and not _MARKER.fullmatch(text):
                self._pieces[token] = text.lower() if config.do_lower_case else text
        self._tokens = {text: token for token, text in enumerate(self._pieces) if text}
        self._alphabet = {" ", *"".join(self._tokens)}
        longest_first = sorted(self._tokens, key=len, reverse=True)
        self._token_pattern = re.compile("|".join(map(re.escape, longest_first)))

    @property
    def languages(self) -> Sequence[str]:
        return [language for language in self.vocabularies.by_language if language]

    def encode(self, text: str) -> list[int]:
        return [self._tokens[piece] for piece in self._token_pattern.findall(canonical(text))]

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        pieces = [self._pieces[token] for token in tokens]
        return (
            [f" {piece}" if piece.strip() else "" for piece in pieces]
            if self.is_phonemic
            else pieces
        )

    def spell(self, text: str) -> str:
        return spell_with(self._alphabet, text)

    def language_code(self, name: str) -> str:
        """MMS has three-letter codes, some with a script, as in cmn-script_simplified."""
        known = self.languages
        if not known or name in known:
            return name
        wanted = _base_language(name)
        matches = [code for code in known if _base_language(code) == wanted]
        if len(matches) != 1:
            choices = (
                f"; choose one of {', '.join(matches)}" if matches else suggestion(name, known)
            )
            raise AsrError(f"this model has no adapter named {name!r}{choices}")
        return matches[0]


def _base_language(code: str) -> str:
    """ICU gives the two-letter code of a language that has one."""
    language = re.split("[-_]", code.lower())[0]
    return "zh" if language == "cmn" else Locale(language).language
