"""wav2vec 2.0 with a CTC head, as base, XLS-R, MMS and HuBERT are published."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from asr.families.base import SpeechModel
    from asr.features import FrontEnd
    from asr.model.network import Network

NAME = "wav2vec 2.0 or HuBERT"
SHORT_NAMES = {"wav2vec2": "facebook/wav2vec2-base-960h", "mms": "facebook/mms-1b-all"}
BEST_FOR: dict[str, str] = {}
PHONETIC_DEPTH = 0.5


def recognizes(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") in ("wav2vec2", "hubert")


def load(folder: Path) -> "SpeechModel":
    from asr.families.wav2vec2.convert import load_wav2vec2

    return load_wav2vec2(folder)


def empty_encoder(
    config: Mapping[str, Any], preprocessor: Mapping[str, Any], path: Path
) -> "tuple[FrontEnd, Network]":
    from asr.families.wav2vec2 import convert

    return convert.empty_encoder(config, preprocessor, path)


def read_weights(folder: Path) -> "Mapping[str, Tensor]":
    """A model that was only pretrained has no head, and cannot be loaded whole."""
    from asr.families.wav2vec2 import convert

    return convert.read_weights(folder)
