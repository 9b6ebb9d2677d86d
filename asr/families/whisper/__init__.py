"""Whisper's published weights and prompt convention, on our classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asr.families.base import SpeechModel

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


def recognizes(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") == "whisper"


def load(folder: Path) -> "SpeechModel":
    from asr.families.whisper.convert import load_whisper

    return load_whisper(folder)
