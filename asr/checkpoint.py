"""A model with all that it needs to run, and the folder that stores it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from torch import Tensor

from asr import atomic
from asr.config import updated
from asr.errors import AsrError
from asr.features import FeatureConfig, FrontEnd
from asr.model.config import ModelConfig
from asr.model.network import Network
from asr.text.characters import CharacterTokenizer
from asr.text.chinese import Script
from asr.text.tokenizer import Task, Tokenizer

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SpeechModel:
    front_end: FrontEnd
    network: Network
    tokenizer: Tokenizer
    window_seconds: float  # The most audio that it reads at once
    language: str | None = None  # Its only language, if that is known
    task: Task = "transcribe"  # What it does unless asked otherwise
    # Whether the CTC head learned what is said. If it learned a translation, it only aids training.
    ctc_transcribes: bool = True
    # The (layer, head) pairs whose cross-attention follows the speech, if they are known
    alignment_heads: tuple[tuple[int, int], ...] = ()
    # The Chinese script of its corpus, if it was taught one but is able to write the other too
    script: Script | None = None
    # The positions in silence where attention rests. Without them, Whisper's padding is kept whole.
    sinks: NDArray[np.int64] | None = None


def save_checkpoint(model: SpeechModel, folder: Path) -> None:
    """Each file is replaced whole, and within a training run only the weights change."""
    assert isinstance(model.tokenizer, CharacterTokenizer)
    config = {
        "format_version": FORMAT_VERSION,
        "features": asdict(model.front_end.config),
        "model": asdict(model.network.config),
        "window_seconds": model.window_seconds,
        "language": model.language,
        "task": model.task,
        "ctc_transcribes": model.ctc_transcribes,
        "alignment_heads": model.alignment_heads,
    }
    vocabulary = json.dumps(model.tokenizer.characters, ensure_ascii=False)
    atomic.write_text(folder / "vocabulary.json", vocabulary + "\n")
    save_tensors(model.front_end.state_dict(), folder / "features.safetensors")
    save_tensors(dict(model.network.named_parameters()), folder / "model.safetensors")
    atomic.write_text(folder / "config.json", json.dumps(config, indent=2) + "\n")


def load_checkpoint(folder: Path) -> SpeechModel:
    config = json.loads((folder / "config.json").read_bytes())
    if config["format_version"] > FORMAT_VERSION:
        raise AsrError(
            f"{folder}: has format version {config['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}; upgrade asr"
        )
    front_end = FrontEnd(updated(FeatureConfig(), config["features"]))
    front_end.load_state_dict(safetensors.torch.load_file(folder / "features.safetensors"))
    network = Network.from_weights(
        updated(ModelConfig(), config["model"]),
        front_end.config.mels,
        safetensors.torch.load_file(folder / "model.safetensors"),
    )
    tokenizer = CharacterTokenizer(json.loads((folder / "vocabulary.json").read_bytes()))
    if len(tokenizer) != network.decoder.output.out_features:
        raise AsrError(f"{folder}: vocabulary.json does not belong with model.safetensors")
    return SpeechModel(
        front_end,
        network,
        tokenizer,
        config["window_seconds"],
        config["language"],
        config.get("task", "transcribe"),
        config.get("ctc_transcribes", True),
        tuple((layer, head) for layer, head in config.get("alignment_heads", ())),
    )


def save_tensors(
    tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    separate = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
    with atomic.replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(separate, metadata))
