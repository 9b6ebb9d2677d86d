"""Whisper's vocabulary, and the prompt that tells it what to do."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tokenizers

from asr.errors import AsrError
from asr.families import files
from asr.text.languages import language_code
from asr.text.tokenizer import Task, Tokenizer

logger = logging.getLogger(__name__)

MOST_HINT_TOKENS = 223
TIMESTAMP_SECONDS, TIMESTAMPS = 0.02, 1501
# Standard codes that Whisper spells another way.
ALIASES = {"jv": "jw", "nb": "no", "fil": "tl", "iw": "he", "cmn": "zh"}
# Further names under which transformers may have saved a language
ALIASES |= {
    "castilian": "es", "flemish": "nl", "haitian": "ht", "letzeburgesch": "lb", "moldavian": "ro",
    "moldovan": "ro", "panjabi": "pa", "pushto": "ps", "sinhalese": "si", "valencian": "ca",
}  # fmt: skip

# The end token of each of OpenAI's vocabularies, by its size: English, multilingual and large-v3.
END_TOKENS = {51_864: 50_256, 51_865: 50_257, 51_866: 50_257}
ENGLISH_ONLY_END, LARGE_V3_MELS = 50_256, 128
# After the end token come the start token, the languages in this order, these special tokens and
# the timestamps. The last language came with large-v3.
LANGUAGES = (  # noqa: SIM905
    "en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th "
    "ur hr bg lt la mi ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr "
    "pa si km sn yo so af oc ka be tg sd gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt "
    "haw ln ha ba jw su yue"
).split()
TASK_TOKENS = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
_LANGUAGE_CODE = r"[a-z]{2,3}([-_]\w+)?"


@dataclass(frozen=True)
class GenerationConfig:
    """What is read of generation_config.json. Older models have these keys in config.json."""

    language: str | None = None
    task: Task | None = None
    # The older way to state a language and a task: (position, token) pairs of the prompt
    forced_decoder_ids: tuple[tuple[int | None, ...], ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()
    alignment_heads: tuple[tuple[int, ...], ...] = ()
    no_timestamps_token_id: int | None = None


@dataclass(frozen=True)
class Tuning:
    """What a fine-tuned Whisper was taught."""

    task: Task = "transcribe"
    # Other runtimes assume the layout of the tokens, so a new language takes over another's.
    borrowed: Mapping[str, str] = field(default_factory=dict)


def whisper_code(name: str) -> str:
    code = re.split("[-_]", language_code(name).lower())[0]
    return ALIASES.get(code, code)


def read_vocabulary(folder: Path) -> tokenizers.Tokenizer:
    """From tokenizer.json, or else from vocab.json and merges.txt."""
    # transformers' Trainer leaves the tokenizer in the folder above its checkpoints.
    is_checkpoint = re.fullmatch(r"checkpoint-\d+", folder.resolve().name)
    for home in (folder, folder.resolve().parent) if is_checkpoint else (folder,):
        if (path := home / "tokenizer.json").exists():
            with files.reading(path):
                vocabulary = tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8"))
            # A tokenizer that was saved after it made a batch keeps that batch's settings.
            vocabulary.no_padding()
            vocabulary.no_truncation()
            return vocabulary
        if (home / "vocab.json").exists():
            return _byte_level_bpe(home)
    raise AsrError(
        f"{folder}: has no tokenizer; copy in tokenizer.json from the model that it was fine-tuned "
        "from, or save the WhisperProcessor beside it"
    )


def _byte_level_bpe(folder: Path) -> tokenizers.Tokenizer:
    ids = files.token_ids(files.read_json(folder / "vocab.json"), folder / "vocab.json")
    path = folder / "added_tokens.json"
    added = files.token_ids(files.read_json(path, optional=True), path)
    with files.reading(path := folder / "merges.txt"):
        lines = path.read_text(encoding="utf-8").splitlines()
        pairs = [line.split(" ") for line in lines if line and not line.startswith("#version")]
        merges = [(left, right) for left, right in pairs]
        vocabulary = tokenizers.Tokenizer(tokenizers.models.BPE(ids | added, merges))
    vocabulary.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary.decoder = tokenizers.decoders.ByteLevel()
    vocabulary.add_special_tokens([token for token in added if _special_name(token)])
    vocabulary.add_tokens([token for token in added if not _special_name(token)])
    return vocabulary


def _special_name(token: str) -> str | None:
    return token[2:-2] if token.startswith("<|") and token.endswith("|>") else None


class WhisperTokenizer(Tokenizer):
    def __init__(
        self, folder: Path, config: Mapping[str, Any], tuning: Tuning | None = None
    ) -> None:
        """`config` is the model's config.json. Without `tuning`, its saved task is what it does."""
        self.folder, self.config = folder, config
        self.vocabulary = read_vocabulary(folder)
        self.end = self._end_token()
        path = folder / "generation_config.json"
        self.generation = self._generation_config(path)
        added = {
            token.content: index
            for index, token in self.vocabulary.get_added_tokens_decoder().items()
        }
        # Each token of the prompt, by the name between its "<|" and "|>"
        self.special_tokens = self._special_tokens(added, path)
        self.no_speech: int | None = self.special_tokens["nospeech"]
        languages = {
            name: token
            for name, token in self.special_tokens.items()
            if name not in ("startoftranscript", *TASK_TOKENS) and self.end != ENGLISH_ONLY_END
        }
        self.tuning = tuning or Tuning(self._saved_task() if languages else "transcribe")
        self.language_tokens: Mapping[str, int] = languages | {
            code: languages[lender] for code, lender in self.tuning.borrowed.items()
        }
        # Of the tokens after the end token, only words that were added in fine-tuning are text.
        size = config["vocab_size"]
        words = {index for token, index in added.items() if not _special_name(token)}
        self._not_text = {*range(self.end + 1, size)} - words | {*self.special_tokens.values()}
        suppressed = {*self.generation.suppress_tokens, *self._not_text}
        self.banned: Sequence[int] = sorted(token for token in suppressed if 0 <= token < size)
        self.banned_first: Sequence[int] = [
            token for token in self.generation.begin_suppress_tokens if 0 <= token < size
        ]
        # The shortened decoders of turbo and of distilled models learned transcription alone.
        whole_decoder = config["decoder_layers"] >= config["encoder_layers"]
        taught = self.tuning.task == "translate"
        self._translates = taught or (bool(self.language_tokens) and whole_decoder)

    def encode(self, text: str) -> list[int]:
        return self.vocabulary.encode(" " + text.strip(), add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int]) -> str:
        # Bytes that are no whole character decode as the replacement character.
        return self.vocabulary.decode(list(tokens)).replace("\ufffd", "").strip()

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        steps = (stream.step(self.vocabulary, token) or "" for token in tokens)
        return [piece.replace("\ufffd", "") for piece in steps]

    def spell(self, text: str) -> str:
        """It has tokens for any text, but reads some as its markers, and seldom writes capitals."""
        text = re.sub(r"[<|>_*#\ufffd]", "", unicodedata.normalize("NFC", text))
        return text.lower() if text.isupper() and text.strip() != "I" else text

    def phrases(self, hints: Sequence[str]) -> list[list[int]]:
        return []

    def language_code(self, name: str) -> str:
        known = sorted(self.language_tokens) or ["en"]
        # A token that was added in fine-tuning may be spelled in any way.
        code = next((code for code in known if code.lower() == name.lower()), whisper_code(name))
        if code not in known:
            raise AsrError(f"this model has no language {name!r}; it knows {', '.join(known)}")
        return code

    def saved_language(self) -> str | None:
        """The language that the model was saved to write. With none, it is detected."""
        if not self.language_tokens:
            return "en"
        if name := self.generation.language:
            try:
                return self.language_code(_special_name(name) or name)
            except AsrError:
                logger.warning(
                    f"Warning: {self.folder}: was saved with the language {name!r}, for which it "
                    "has no token; the language is detected unless you name one"
                )
        forced = self._forced_tokens()
        return next((code for code, token in self.language_tokens.items() if token in forced), None)

    def prompt(self, language: str | None, task: str, hints: str = "") -> list[int]:
        if task == "translate" and not self._translates:
            raise AsrError(
                "this model cannot translate: turbo, distilled and English-only Whisper models "
                "were not trained to; use small, medium or large-v3"
            )
        special = self.special_tokens
        opening = [*self._earlier_text(hints), special["startoftranscript"]]
        if not self.language_tokens:
            return [*opening, special["notimestamps"]]
        if language is None:
            return opening
        if language in self.tuning.borrowed:
            if task != self.tuning.task:
                raise AsrError(f"this model was trained to {self.tuning.task} {language} only")
            # The token stands for the language that is written. "translate" would ask for English.
            task = "transcribe"
        return [*opening, self.language_tokens[language], special[task], special["notimestamps"]]

    def timestamp(self, seconds: float) -> int:
        token = self.special_tokens["notimestamps"] + 1 + round(seconds / TIMESTAMP_SECONDS)
        if token not in self._not_text:
            raise AsrError(
                f"{self.folder}: its embedding was resized without Whisper's timestamp tokens, so "
                "its decoder cannot be fine-tuned here; start from the model that it came from"
            )
        return token

    def after(self, text: Sequence[int]) -> list[int]:
        """What comes before the prompt to say that this text was said before the window."""
        return [self.special_tokens["startofprev"], *text]

    def _earlier_text(self, hints: str) -> list[int]:
        """Whisper takes hints for what was said just before the window."""
        if not hints:
            return []
        tokens = [
            token
            for token in self.encode(hints)
            if token != self.end and token not in self._not_text
            if token < self.config["vocab_size"]  # A word may have been added without its weights.
        ]
        if len(tokens) > MOST_HINT_TOKENS:
            raise AsrError(
                f"the prompt and hotwords come to {len(tokens)} tokens, and Whisper reads at most "
                f"{MOST_HINT_TOKENS}; keep to the terms that it gets wrong"
            )
        return self.after(tokens)

    def _end_token(self) -> int:
        """A tokenizer from another kind of Whisper would turn every token into the wrong word."""
        stated, usual = self.config.get("eos_token_id"), END_TOKENS.get(self.config["vocab_size"])
        end = self.vocabulary.token_to_id("<|endoftext|>")
        if end is None and stated == self.vocabulary.get_vocab_size():
            return int(stated)  # It was in an added_tokens.json that is not here.
        if end is None or (usual is not None and stated == usual != end):
            raise self._mismatch()
        return int(end)

    def _generation_config(self, path: Path) -> GenerationConfig:
        older = files.checked(GenerationConfig(), self.config, self.folder / "config.json")
        if not path.exists():
            return older
        generation = files.read_config(GenerationConfig(), path)
        # OpenAI's config.json asks for English, and fine-tuned models of any language inherit that.
        is_inherited = older.forced_decoder_ids[:1] == ((1, self.end + 2),)
        if generation.forced_decoder_ids or is_inherited:
            return generation
        return replace(generation, forced_decoder_ids=older.forced_decoder_ids)

    def _special_tokens(self, added: Mapping[str, int], path: Path) -> dict[str, int]:
        """As the generation config has them, or else the tokenizer, or else as OpenAI did."""
        no_timestamps = self.generation.no_timestamps_token_id or added.get("<|notimestamps|>")
        if no_timestamps is None:
            count = len(LANGUAGES) - (self.config.get("num_mel_bins") != LARGE_V3_MELS)
            no_timestamps = self.end + 1 + count + len(TASK_TOKENS)
        first_task = no_timestamps + 1 - len(TASK_TOKENS)
        languages = {
            name: token
            for text, token in added.items()
            if re.fullmatch(_LANGUAGE_CODE, name := _special_name(text) or "")
            and token < self.config["vocab_size"]
        }
        if "en" not in languages:
            usual = zip(LANGUAGES, range(self.end + 2, first_task), strict=False)
            languages = dict(usual) | languages
        stated = files.read_json(path, optional=True).get("lang_to_id") or {}
        languages |= {
            _special_name(text) or text: token
            for text, token in files.token_ids(stated, path).items()
        }
        special = {
            "startoftranscript": added.get("<|startoftranscript|>", self.end + 1),
            **languages,
            **dict(zip(TASK_TOKENS, range(first_task, no_timestamps + 1), strict=True)),
        }
        if not all(0 <= token < self.config["vocab_size"] for token in special.values()):
            raise self._mismatch()
        return special

    def _mismatch(self) -> AsrError:
        return AsrError(
            f"{self.folder}: its tokenizer or generation_config.json does not belong with its "
            "weights; copy in those of the model that it was fine-tuned from"
        )

    def _saved_task(self) -> Task:
        translates = self.special_tokens["translate"] in self._forced_tokens()
        return self.generation.task or ("translate" if translates else "transcribe")

    def _forced_tokens(self) -> set[int | None]:
        """As in transformers, a saved language or task sets all of these aside."""
        if self.generation.language or self.generation.task:
            return set()
        return {token for pair in self.generation.forced_decoder_ids for token in pair[1:]}
