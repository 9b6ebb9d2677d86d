"""What a caller may ask of a transcription."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from asr.checkpoint import SpeechModel
from asr.config import updated
from asr.errors import AsrError
from asr.search.options import SearchOptions
from asr.text.characters import CharacterTokenizer
from asr.text.chinese import Script, script_of_language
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
    languages: tuple[str, ...] = ()  # Those among which to detect
    script: Script | None = None  # For Chinese. It follows from a language such as zh-TW.
    task: Task = "transcribe"
    word_timestamps: bool = False
    hotwords: tuple[str, ...] = ()
    prompt: str = ""
    vad: bool = True

    @property
    def hints(self) -> str:
        """The prompt and the hotwords, as one text."""
        return " ".join([self.prompt, ", ".join(self.hotwords)]).strip()

    def without_hints(self) -> "Options":
        return replace(self, hotwords=(), prompt="")


def resolve_options(model: SpeechModel, given: Mapping[str, Any]) -> Options:
    """The caller's options over the model's defaults. Refuses what the model cannot do."""
    settings = {key: value for key, value in given.items() if value is not None}
    task = updated(Options(task=model.task), settings).task
    options = updated(Options(task=task), {**_default_search(model, task), **settings})
    if options.ctc_weight and not ctc_writes(model, task):
        raise AsrError("this model has no CTC head that writes this text, so ctc_weight must be 0")
    options = _with_language_codes(model, options)
    model.tokenizer.prompt(options.language, options.task, options.hints)
    return options


def writes_characters(model: SpeechModel) -> bool:
    """Such a model learned from single utterances, each as long as it happened to be."""
    return isinstance(model.tokenizer, CharacterTokenizer)


def translates_utterances(model: SpeechModel, options: Options) -> bool:
    """Such text has a word order of its own, so it cannot be cut or joined by its times."""
    return writes_characters(model) and options.task == "translate"


def ctc_writes(model: SpeechModel, task: str) -> bool:
    return model.network.ctc_head is not None and model.ctc_transcribes and task == "transcribe"


def _default_search(model: SpeechModel, task: str) -> Mapping[str, float]:
    if not writes_characters(model):
        return DECODER_SEARCH
    if ctc_writes(model, task):
        return JOINT_SEARCH if model.task == task else CTC_SEARCH
    if model.task != task:
        raise AsrError(f"this model was trained to {model.task} and cannot {task}")
    return CHARACTER_SEARCH


def _with_language_codes(model: SpeechModel, options: Options) -> Options:
    if options.language and options.languages:
        raise AsrError("give either language or languages, not both")
    names = options.languages or tuple(filter(None, [options.language or model.language]))
    codes = tuple(dict.fromkeys(map(model.tokenizer.language_code, names)))
    script = options.script or next(filter(None, map(script_of_language, names)), model.script)
    if len(codes) == 1:
        return replace(options, language=codes[0], languages=(), script=script)
    if codes and not model.tokenizer.language_tokens:
        raise AsrError("this model cannot tell languages apart; name one with language")
    return replace(options, language=None, languages=codes, script=script)
