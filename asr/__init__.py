"""Train speech recognition, transcribe recordings and score the result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from asr.errors import AsrError

if TYPE_CHECKING:
    from asr.alignment.aligner import align
    from asr.formats import render
    from asr.metrics.scoring import score
    from asr.training.train import train
    from asr.transcription.loading import load
    from asr.transcription.recognizer import Recognizer
    from asr.transcription.transcript import Segment, Transcript

__all__ = [
    "AsrError",
    "Recognizer",
    "Segment",
    "Transcript",
    "align",
    "load",
    "render",
    "score",
    "train",
]

# Imported on first use: torch takes seconds, which scoring and `asr --help` should not pay.
_HOMES = {
    "align": "asr.alignment.aligner",
    "load": "asr.transcription.loading",
    "render": "asr.formats",
    "train": "asr.training.train",
    "Recognizer": "asr.transcription.recognizer",
    "score": "asr.metrics.scoring",
    "Segment": "asr.transcription.transcript",
    "Transcript": "asr.transcription.transcript",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'asr' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
