"""A character model, and the checkpoint folder that stores it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from asr import atomic
from asr.config import Range
from asr.errors import AsrError
from asr.families import files
from asr.families.base import SpeechModel, save_tensors
from asr.features import FeatureConfig, LogMel
from asr.model.config import ModelConfig
from asr.model.network import Network
from asr.text.characters import CharacterTokenizer
from asr.text.tokenizer import Task

if TYPE_CHECKING:
    from asr.families.training import FineTuning, ModelSettings

FORMAT_VERSION = 1

# On little data the decoder alone drifts from the audio, and the CTC head holds it there.
JOINT_SEARCH = {"beam_size": 10, "ctc_weight": 0.4}
# Without a CTC head to object, a beam favours short text unless scores are averaged by length.
DECODER_SEARCH = {"beam_size": 10, "length_penalty": 1.0}
# A translation model's decoder has no say in the transcript.
CTC_SEARCH = {"beam_size": 10, "ctc_weight": 1.0}


@dataclass(frozen=True)
class CharacterModel(SpeechModel):
    front_end: LogMel
    tokenizer: CharacterTokenizer

    reads_utterances: ClassVar[bool] = True

    def search_defaults(self, task: Task) -> Mapping[str, Any]:
        if self.ctc_writes(task):
            return JOINT_SEARCH if task == self.task else CTC_SEARCH
        return {**super().search_defaults(task), **DECODER_SEARCH}

    def fine_tuning(self, settings: "ModelSettings") -> "FineTuning":
        from asr.families.characters.training import fine_tuning  # It needs this module.

        return fine_tuning(self)

    def save(self, folder: Path) -> None:
        config = {
            "format_version": FORMAT_VERSION,
            "features": asdict(self.front_end.config),
            "model": asdict(self.network.config),
            "window_seconds": self.window_seconds,
            "language": self.language,
            "task": self.task,
            "ctc_transcribes": self.ctc_transcribes,
            "alignment_heads": self.alignment_heads,
        }
        vocabulary = json.dumps(self.tokenizer.characters, ensure_ascii=False)
        atomic.write_text(folder / "vocabulary.json", vocabulary + "\n")
        save_tensors(self.front_end.state_dict(), folder / "features.safetensors")
        save_tensors(dict(self.network.named_parameters()), folder / "model.safetensors")
        atomic.write_text(folder / "config.json", json.dumps(config, indent=2) + "\n")


@dataclass(frozen=True)
class _StoredConfig:
    """config.json, with the defaults of the keys that a checkpoint may lack."""

    format_version: int = FORMAT_VERSION
    features: FeatureConfig = field(default_factory=FeatureConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    window_seconds: Annotated[float, Range(0.1)] = 30.0
    language: str | None = None
    task: Task = "transcribe"
    ctc_transcribes: bool = True
    alignment_heads: tuple[tuple[int, ...], ...] = ()


def load_checkpoint(folder: Path) -> CharacterModel:
    table = files.read_json(path := folder / "config.json")
    if isinstance(version := table["format_version"], int) and version > FORMAT_VERSION:
        raise AsrError(
            f"{folder}: has format version {version}, and this release reads "
            f"up to {FORMAT_VERSION}; upgrade asr"
        )
    config = files.checked(_StoredConfig(), table, path)
    front_end = LogMel(config.features)
    with files.reading(path := folder / "features.safetensors"):
        front_end.load_state_dict(files.read_tensors(path))
    with files.reading(path := folder / "model.safetensors"):
        network = Network.from_weights(config.model, config.features.mels, files.read_tensors(path))
    with files.reading(path := folder / "vocabulary.json"):
        tokenizer = CharacterTokenizer(json.loads(path.read_bytes()))
    if len(tokenizer) != network.vocabulary_size:
        raise AsrError(f"{folder}: vocabulary.json does not belong with model.safetensors")
    return CharacterModel(
        front_end,
        network,
        tokenizer,
        config.window_seconds,
        config.language,
        config.task,
        config.ctc_transcribes,
        tuple((layer, head) for layer, head in config.alignment_heads),
    )
