"""Whisper's vocabulary, and the prompt that tells it what to do."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tokenizers

from asr.errors import AsrError
from asr.text.tokenizer import Task

ENGLISH_ONLY_VOCABULARY = 51_864
MOST_HINT_TOKENS = 223
TIMESTAMP_SECONDS = 0.02
# Standard codes that Whisper spells another way.
ALIASES = {"jv": "jw", "nb": "no", "fil": "tl", "iw": "he", "cmn": "zh"}


@dataclass(frozen=True)
class Tuning:
    """What a fine-tuned Whisper was taught."""

    task: Task = "transcribe"
    # Other runtimes assume the layout of the tokens, so a new language takes over another's.
    borrowed: Mapping[str, str] = field(default_factory=dict)


def whisper_code(name: str) -> str:
    code = re.split("[-_]", name.lower())[0]
    return ALIASES.get(code, code)


class WhisperTokenizer:
    def __init__(
        self, folder: Path, config: Mapping[str, Any], tuning: Tuning | None = None
    ) -> None:
        self.folder, self.config, self.tuning = folder, config, tuning or Tuning()
        text = (folder / "tokenizer.json").read_text(encoding="utf-8")
        self._vocabulary = tokenizers.Tokenizer.from_str(text)
        generation = json.loads((folder / "generation_config.json").read_bytes())
        self.end = self._special("endoftext")
        self.no_speech: int | None = self._special("notimestamps") - 1  # It has had two names.
        self.language_tokens: Mapping[str, int] = {}
        if config["vocab_size"] > ENGLISH_ONLY_VOCABULARY:
            languages = range(self._special("startoftranscript") + 1, self._special("translate"))
            self.language_tokens = {
                str(self._vocabulary.id_to_token(token)).strip("<|>"): token for token in languages
            }
        self.language_tokens = dict(self.language_tokens) | {
            code: self._special(lender) for code, lender in self.tuning.borrowed.items()
        }
        # Every token after the end token is a marker or a timestamp.
        markers = range(self.end + 1, config["vocab_size"])
        self.banned: Sequence[int] = sorted({*(generation.get("suppress_tokens") or ()), *markers})
        self.banned_first: Sequence[int] = generation.get("begin_suppress_tokens") or ()
        # Turbo's shortened decoder was retrained on transcription alone.
        whole_decoder = config["decoder_layers"] >= config["encoder_layers"]
        taught = self.tuning.task == "translate"
        self._translates = taught or (bool(self.language_tokens) and whole_decoder)

    def encode(self, text: str) -> list[int]:
        return self._vocabulary.encode(" " + text.strip(), add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int]) -> str:
        # Bytes that are no whole character decode as the replacement character.
        return self._vocabulary.decode(list(tokens)).replace("\ufffd", "").strip()

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        steps = (stream.step(self._vocabulary, token) or "" for token in tokens)
        return [piece.replace("\ufffd", "") for piece in steps]

    def phrases(self, hints: Sequence[str]) -> list[list[int]]:
        return []

    def language_code(self, name: str) -> str:
        code = whisper_code(name)
        known = sorted(self.language_tokens) or ["en"]
        if code not in known:
            raise AsrError(f"this model has no language {name!r}; it knows {', '.join(known)}")
        return code

    def prompt(self, language: str | None, task: str, hints: str = "") -> list[int]:
        if task == "translate" and not self._translates:
            raise AsrError(
                "this model cannot translate: turbo and English-only Whisper models were not "
                "trained to; use small, medium or large-v3"
            )
        start, plain_text = self._special("startoftranscript"), self._special("notimestamps")
        opening = [*self._earlier_text(hints), start]
        if not self.language_tokens:
            return [*opening, plain_text]
        if language is None:
            return opening
        if language in self.tuning.borrowed:
            if task != self.tuning.task:
                raise AsrError(f"this model was trained to {self.tuning.task} {language} only")
            # The token stands for the language that is written. "translate" would ask for English.
            task = "transcribe"
        return [*opening, self.language_tokens[language], self._special(task), plain_text]

    def timestamp(self, seconds: float) -> int:
        return self._special("notimestamps") + 1 + round(seconds / TIMESTAMP_SECONDS)

    def after(self, text: Sequence[int]) -> list[int]:
        """What comes before the prompt to say that this text was said before the window."""
        return [self._special("startofprev"), *text]

    def _earlier_text(self, hints: str) -> list[int]:
        """Whisper takes hints for what was said just before the window."""
        if not hints:
            return []
        tokens = [token for token in self.encode(hints) if token < self.end]
        if len(tokens) > MOST_HINT_TOKENS:
            raise AsrError(
                f"the prompt and hotwords come to {len(tokens)} tokens, and Whisper reads at most "
                f"{MOST_HINT_TOKENS}; keep to the terms that it gets wrong"
            )
        return self.after(tokens)

    def _special(self, name: str) -> int:
        token = self._vocabulary.token_to_id(f"<|{name}|>")
        if token is None:
            raise ValueError(f"tokenizer.json has no <|{name}|>")
        return token
