"""A character model, and the checkpoint folder that stores it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from asr import atomic
from asr.config import Amount, Range, Share
from asr.errors import AsrError
from asr.families import files
from asr.families.base import SpeechModel, save_tensors
from asr.families.characters.pretrained import PretrainedFrontEnd
from asr.families.characters.spelling import HashedWords
from asr.features import FeatureConfig, FrontEnd, LogMel
from asr.model.config import ModelConfig
from asr.model.empty import without_weights
from asr.model.encoder import TransformerEncoder
from asr.model.network import Network, vocabulary_size_of
from asr.text.characters import CharacterTokenizer
from asr.text.ngram import NgramModel
from asr.text.tokenizer import Task

if TYPE_CHECKING:
    from asr.families.training import FineTuning, ModelSettings

FORMAT_VERSION = 2
TRANSLATOR = "translator."  # The names of its files start with this.
FRONT_ENDS = {LogMel: "log-mel", PretrainedFrontEnd: "pretrained", HashedWords: "words"}

# On little data the decoder alone drifts from the audio, and the CTC head holds it there.
JOINT_SEARCH = {"beam_size": 10, "ctc_weight": 0.4}
# Without a CTC head to object, a beam favours short text unless scores are averaged by length.
DECODER_SEARCH = {"beam_size": 10, "length_penalty": 1.0}
# Beside a pretrained encoder's time, a wider beam costs little.
WIDE_SEARCH = {"beam_size": 30}
# A translation model's decoder has no say in the transcript.
CTC_SEARCH = {"beam_size": 10, "ctc_weight": 1.0}
TRANSDUCER_SEARCH = {"beam_size": 4, "ctc_weight": 0.0}


@dataclass(frozen=True)
class CharacterModel(SpeechModel):
    tokenizer: CharacterTokenizer
    translator: "CharacterModel | None" = None

    reads_utterances: ClassVar[bool] = True

    def search_defaults(self, task: Task) -> Mapping[str, Any]:
        if task != self.task:
            return CTC_SEARCH if self.ctc_writes(task) else super().search_defaults(task)
        usual = JOINT_SEARCH if self.ctc_writes(task) else DECODER_SEARCH
        if self.network.decoder is None:
            usual = CTC_SEARCH if self.network.transducer is None else TRANSDUCER_SEARCH
        wider = {} if isinstance(self.front_end, LogMel) else WIDE_SEARCH
        return {**usual, **wider, **self.tuned_search}

    def fine_tuning(self, settings: "ModelSettings") -> "FineTuning":
        from asr.families.characters.training import fine_tuning  # It needs this module.

        return fine_tuning(replace(self, translator=None))

    def save(self, folder: Path, prefix: str = "") -> None:
        config = {
            "format_version": FORMAT_VERSION,
            "front_end": FRONT_ENDS[type(self.front_end)],
            "features": asdict(self.front_end.config),
            "model": asdict(self.network.config),
            "window_seconds": self.window_seconds,
            "language": self.language,
            "task": self.task,
            "ctc_transcribes": self.ctc_transcribes,
            "ctc_translates": self.ctc_translates,
            "alignment_heads": self.alignment_heads,
            "has_ngram": self.language_model is not None,
            "has_translator": self.translator is not None,
            "search": dict(self.tuned_search),
        }
        if self.translator is not None:
            self.translator.save(folder, TRANSLATOR)
        if self.language_model is not None:
            self.language_model.save(folder / f"{prefix}ngram.safetensors")
        if statistics := self.front_end.state_dict():
            save_tensors(statistics, folder / f"{prefix}features.safetensors")
        vocabulary = json.dumps(self.tokenizer.characters, ensure_ascii=False)
        atomic.write_text(folder / f"{prefix}vocabulary.json", vocabulary + "\n")
        save_tensors(dict(self.network.named_parameters()), folder / f"{prefix}model.safetensors")
        atomic.write_text(folder / f"{prefix}config.json", json.dumps(config, indent=2) + "\n")

    def save_frozen(self, folder: Path) -> None:
        if isinstance(self.front_end, PretrainedFrontEnd):
            self.front_end.save(folder)


def new_network(config: ModelConfig, front_end: FrontEnd, vocabulary_size: int) -> Network:
    """Any pretrained blocks that it tunes have no weights yet."""
    encoder = TransformerEncoder(config, front_end.size)
    if isinstance(front_end, PretrainedFrontEnd):
        encoder.subsampling.pretrained = front_end.tuned_blocks()
    return Network(config, front_end.size, vocabulary_size, encoder)


@dataclass(frozen=True)
class _StoredSearch:
    ctc_weight: Share | None = None
    length_penalty: float | None = None
    lm_weight: Amount | None = None
    insertion_bonus: float | None = None


@dataclass(frozen=True)
class _StoredConfig:
    """config.json, with the defaults of the keys that a checkpoint may lack."""

    format_version: int = FORMAT_VERSION
    front_end: Literal["log-mel", "pretrained", "words"] = "log-mel"
    features: FeatureConfig = field(default_factory=FeatureConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    window_seconds: Annotated[float, Range(0.1)] = 30.0
    language: str | None = None
    task: Task = "transcribe"
    ctc_transcribes: bool = True
    ctc_translates: bool = False
    alignment_heads: tuple[tuple[int, ...], ...] = ()
    has_ngram: bool = False
    has_translator: bool = False
    search: _StoredSearch = field(default_factory=_StoredSearch)


def load_checkpoint(folder: Path, prefix: str = "") -> CharacterModel:
    table = files.read_json(path := folder / f"{prefix}config.json")
    if isinstance(version := table.get("format_version"), int) and version > FORMAT_VERSION:
        raise AsrError(
            f"{folder}: has format version {version}, and this release reads "
            f"up to {FORMAT_VERSION}; upgrade asr"
        )
    config = files.checked(_StoredConfig(), table, path)
    front_end = _load_front_end(folder, config)
    with files.reading(path := folder / f"{prefix}model.safetensors"):
        weights = files.read_tensors(path)
        with without_weights():
            network = new_network(
                config.model, front_end, vocabulary_size_of(config.model, weights)
            )
        network.with_weights(weights)
    with files.reading(path := folder / f"{prefix}vocabulary.json"):
        tokenizer = CharacterTokenizer(json.loads(path.read_bytes()))
    if len(tokenizer) != network.vocabulary_size:
        raise AsrError(f"{folder}: {path.name} does not belong with {prefix}model.safetensors")
    with files.reading(path := folder / f"{prefix}ngram.safetensors"):
        ngram = NgramModel.load(path) if config.has_ngram else None
    has_translator = config.has_translator and not prefix
    return CharacterModel(
        front_end,
        network,
        tokenizer,
        config.window_seconds,
        config.language,
        config.task,
        config.ctc_transcribes,
        tuple((layer, head) for layer, head in config.alignment_heads),
        language_model=ngram,
        ctc_translates=config.ctc_translates,
        translator=load_checkpoint(folder, TRANSLATOR) if has_translator else None,
        tuned_search={
            key: value for key, value in vars(config.search).items() if value is not None
        },
    )


def _load_front_end(folder: Path, config: _StoredConfig) -> FrontEnd:
    if config.front_end == "words":
        return HashedWords()
    if config.front_end == "pretrained":
        return PretrainedFrontEnd.load(folder, config.features)
    front_end = LogMel(config.features)
    with files.reading(path := folder / "features.safetensors"):
        front_end.load_state_dict(files.read_tensors(path))
    return front_end
