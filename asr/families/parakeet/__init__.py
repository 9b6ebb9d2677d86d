"""NVIDIA's Parakeet: a FastConformer encoder under a transducer or a CTC head."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from asr.families.base import SpeechModel
    from asr.features import FrontEnd
    from asr.model.network import Network

NAME = "Parakeet"
SHORT_NAMES = {
    "parakeet": "nvidia/parakeet-tdt-0.6b-v3",
    "parakeet-ctc": "nvidia/parakeet-ctc-0.6b",
}
V3_LANGUAGES = (
    "bg", "cs", "da", "de", "el", "en", "es", "et", "fi", "fr", "hr", "hu", "it",
    "lt", "lv", "mt", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sv", "uk",
)  # fmt: skip
BEST_FOR = dict.fromkeys(V3_LANGUAGES, "parakeet")
PHONETIC_DEPTH = 0.4


def recognizes(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") in ("parakeet_tdt", "parakeet_rnnt", "parakeet_ctc")


def load(folder: Path) -> "SpeechModel":
    from asr.families.parakeet.convert import load_parakeet

    return load_parakeet(folder, rounds=False)


def load_rounded(folder: Path) -> "SpeechModel":
    from asr.families.parakeet.convert import load_parakeet

    return load_parakeet(folder, rounds=True)


def empty_encoder(
    config: Mapping[str, Any], preprocessor: Mapping[str, Any], path: Path
) -> "tuple[FrontEnd, Network]":
    from asr.families.parakeet import convert

    return convert.empty_encoder(config, preprocessor, path)


def read_weights(folder: Path) -> "Mapping[str, Tensor]":
    return load(folder).network.state_dict()
