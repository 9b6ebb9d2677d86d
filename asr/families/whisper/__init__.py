"""Whisper's published weights and prompt convention, on our classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from asr.families.base import SpeechModel
    from asr.features import FrontEnd
    from asr.model.network import Network

NAME = "Whisper"
SHORT_NAMES = {
    name: f"openai/whisper-{name}"
    for size in ("tiny", "base", "small", "medium")
    for name in (size, f"{size}.en")
} | {
    "large-v2": "openai/whisper-large-v2",
    "large-v3": "openai/whisper-large-v3",
    "large": "openai/whisper-large-v3",
    "large-v3-turbo": "openai/whisper-large-v3-turbo",
    "turbo": "openai/whisper-large-v3-turbo",
}
BEST_FOR: dict[str, str] = {}
PHONETIC_DEPTH = 0.68


def recognizes(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") == "whisper"


def load(folder: Path) -> "SpeechModel":
    from asr.families.whisper.convert import load_whisper

    return load_whisper(folder)


def empty_encoder(
    config: Mapping[str, Any], preprocessor: Mapping[str, Any], path: Path
) -> "tuple[FrontEnd, Network]":
    from asr.families.whisper import convert

    return convert.empty_encoder(config, preprocessor, path)


def read_weights(folder: Path) -> "Mapping[str, Tensor]":
    return load(folder).network.state_dict()
