"""What a caller may ask of a transcription."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from asr.checkpoint import SpeechModel
from asr.config import updated
from asr.errors import AsrError
from asr.search.options import SearchOptions
from asr.text.characters import CharacterTokenizer
from asr.text.tokenizer import Task

# On little data the decoder alone loses its place in the audio, and the CTC head holds it there.
JOINT_SEARCH = {"beam_size": 10, "ctc_weight": 0.4}
# Without a CTC head to object, a beam favours short text unless scores are averaged by length.
DECODER_SEARCH = {"length_penalty": 1.0}
CHARACTER_SEARCH = {"beam_size": 10, "length_penalty": 1.0}
# A translation model's decoder has no say in the transcript.
CTC_SEARCH = {"beam_size": 10, "ctc_weight": 1.0}


@dataclass(frozen=True)
class Options(SearchOptions):
    language: str | None = None
    task: Task = "transcribe"


def resolve_options(model: SpeechModel, given: Mapping[str, Any]) -> Options:
    """The caller's options over the model's defaults. Refuses what the model cannot do."""
    settings = {key: value for key, value in given.items() if value is not None}
    if language := settings.get("language", model.language):
        settings["language"] = model.tokenizer.language_code(language)
    task = settings.setdefault("task", model.task)
    options = updated(Options(), {**_default_search(model, task), **settings})
    if options.ctc_weight and not ctc_writes(model, task):
        raise AsrError("this model has no CTC head that writes this text, so ctc_weight must be 0")
    model.tokenizer.prompt(options.language, options.task)
    return options


def ctc_writes(model: SpeechModel, task: str) -> bool:
    return model.network.ctc_head is not None and model.ctc_transcribes and task == "transcribe"


def _default_search(model: SpeechModel, task: str) -> Mapping[str, float]:
    if not isinstance(model.tokenizer, CharacterTokenizer):
        return DECODER_SEARCH
    if ctc_writes(model, task):
        return JOINT_SEARCH if model.task == task else CTC_SEARCH
    if model.task != task:
        raise AsrError(f"this model was trained to {model.task} and cannot {task}")
    return CHARACTER_SEARCH
