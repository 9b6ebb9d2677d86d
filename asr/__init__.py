"""Train speech recognition, transcribe recordings and score the result."""

import random
from importlib import import_module
from typing import TYPE_CHECKING

from asr.errors import AsrError, AudioError

__all__ = [
    "Alternative",
    "AsrError",
    "AudioError",
    "DraftSegment",
    "ErrorRate",
    "Evaluation",
    "FileResult",
    "Letter",
    "LiveSession",
    "LiveUpdate",
    "PreparedCorpus",
    "Progress",
    "Recognizer",
    "Review",
    "Scorecard",
    "Segment",
    "Span",
    "Transcript",
    "TranslationScore",
    "Update",
    "Utterance",
    "Word",
    "align",
    "align_corpus",
    "align_file",
    "evaluate",
    "export",
    "fill_tiers",
    "load",
    "prepare",
    "read_settings",
    "render",
    "review",
    "score",
    "score_files",
    "serve",
    "train",
    "transcribe_files",
    "tune_process",
]

# Imported on first use: torch takes seconds, which scoring and `asr --help` should not pay.
_HOMES = {
    "asr.alignment.aligner": ["align"],
    "asr.evaluation.evaluate": ["Evaluation", "evaluate"],
    "asr.evaluation.score_files": ["score_files"],
    "asr.evaluation.scorecard": ["Scorecard"],
    "asr.exporting": ["export"],
    "asr.batch.aligning": ["align_file"],
    "asr.batch.corpus_aligning": ["align_corpus"],
    "asr.batch.run": ["FileResult", "Progress"],
    "asr.batch.tiers": ["fill_tiers"],
    "asr.batch.transcribing": ["transcribe_files"],
    "asr.corpus.manifest": ["Utterance"],
    "asr.corpus.review": ["DraftSegment", "Review", "review"],
    "asr.formats": ["render"],
    "asr.hardware": ["tune_process"],
    "asr.metrics.error_rate": ["ErrorRate"],
    "asr.metrics.scoring": ["score"],
    "asr.metrics.translation": ["TranslationScore"],
    "asr.server.serving": ["serve"],
    "asr.preparation": ["PreparedCorpus", "prepare"],
    "asr.training.config": ["read_settings"],
    "asr.training.train": ["train"],
    "asr.transcription.live": ["LiveSession", "LiveUpdate"],
    "asr.transcription.recognizer": ["Recognizer", "load"],
    "asr.transcription.transcript": [
        "Alternative",
        "Letter",
        "Segment",
        "Span",
        "Transcript",
        "Update",
        "Word",
    ],
}

if TYPE_CHECKING:
    from asr.alignment.aligner import align
    from asr.batch.aligning import align_file
    from asr.batch.corpus_aligning import align_corpus
    from asr.batch.run import FileResult, Progress
    from asr.batch.tiers import fill_tiers
    from asr.batch.transcribing import transcribe_files
    from asr.corpus.manifest import Utterance
    from asr.corpus.review import DraftSegment, Review, review
    from asr.evaluation.evaluate import Evaluation, evaluate
    from asr.evaluation.score_files import score_files
    from asr.evaluation.scorecard import Scorecard
    from asr.exporting import export
    from asr.formats import render
    from asr.hardware import tune_process
    from asr.metrics.error_rate import ErrorRate
    from asr.metrics.scoring import score
    from asr.metrics.translation import TranslationScore
    from asr.preparation import PreparedCorpus, prepare
    from asr.server.serving import serve
    from asr.training.config import read_settings
    from asr.training.train import train
    from asr.transcription.live import LiveSession, LiveUpdate
    from asr.transcription.recognizer import Recognizer, load
    from asr.transcription.transcript import (
        Alternative,
        Letter,
        Segment,
        Span,
        Transcript,
        Update,
        Word,
    )
else:  # A type checker that saw `__getattr__` would accept any misspelled name.

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                state = random.getstate()  # rich draws a number as it is imported.
                module = import_module(home)
                random.setstate(state)
                return getattr(module, name)
        raise AttributeError(f"module 'asr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
