"""The models that `asr train` makes, which write characters."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asr.families.base import SpeechModel

NAME = "a checkpoint of asr"
SHORT_NAMES: dict[str, str] = {}
BEST_FOR: dict[str, str] = {}


def recognizes(config: Mapping[str, Any]) -> bool:
    return "format_version" in config


def load(folder: Path) -> "SpeechModel":
    from asr.families.characters.model import load_checkpoint

    return load_checkpoint(folder)
