"""What a caller may ask of a transcription."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Concatenate, NamedTuple, cast

from asr import limits
from asr.config import PositiveCount, Range, updated
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.search.beam import SearchOptions
from asr.text.chinese import Script, script_of_language
from asr.text.language_model import LanguageModel, load_language_model
from asr.text.tokenizer import Task
from asr.text.words import has_letters

# The model has the say on these, unless the caller gives them.
MODELS_OWN = ("task", "beam_size", "ctc_weight", "length_penalty", "lm_weight", "insertion_bonus")


class FusionDefaults(NamedTuple):
    """For an n-gram that is not the model's own. Light enough for one of another domain."""

    beam_size: int
    lm_weight: float
    # The bonus gives back this share of what a word or a character costs as a unigram, on average.
    bonus_share: float


CTC_FUSION = FusionDefaults(8, 0.3, 0.3)
# A decoder or a transducer has learned the language itself, and drops words more readily.
DECODER_FUSION = FusionDefaults(4, 0.1, 0.65)


@dataclass(frozen=True, kw_only=True)
class Options(SearchOptions):
    """Options, all given as keywords. None leaves the choice to the model.

    language: The spoken language, such as "de" or "zh-TW". By default it is detected.
    languages: Those among which to detect.
    script: "traditional" or "simplified", for Chinese. It follows from a language such as zh-TW.
    task: "transcribe" or "translate".
    word_timestamps: Fill each segment's `words`.
    hotwords, prompt: Names and terms to spell this way, and text whose words to follow.
    vad: Leave out what does not sound like speech.
    vad_threshold: The probability from which a sound is speech: 0.5. Lower keeps more.
    vad_min_silence: The seconds of the shortest pause that is left out: 1.
    vad_speech_pad: The seconds kept around speech: 0.5, or 2 in a clip that fits one window.
    beam_size: 1 is greedy search.
    n_best: Above 1, each window is one segment, with up to this many `alternatives`.
    ctc_weight: The CTC head's share of a hypothesis's score.
    length_penalty: Hypotheses are ranked by score / length ** length_penalty.
    lm: An ARPA file of a word or character n-gram, in place of the model's own. It implies a beam.
    lm_weight: That of the n-gram language model's log probability. 0 leaves it out.
    insertion_bonus: Added for each word or character, against the n-gram's bias to short text.
    temperature, seed: Above 0, one hypothesis is sampled and there is no beam.
    sample_rate: That of an array of samples, if it is not 16 kHz.
    audio_track: The number or the language of a video's audio track.
    mix_channels: Mix the channels even if each holds its own speaker.
    speakers: An RTTM file of speaker turns, from any diarizer.
    """

    language: str | None = None
    languages: Sequence[str] = ()
    script: Script | None = None
    task: Task = "transcribe"
    word_timestamps: bool = False
    hotwords: Sequence[str] = ()
    prompt: str = ""
    lm: str | os.PathLike[str] | LanguageModel | None = None
    vad: bool = True
    vad_threshold: Annotated[float, Range(0.01, 0.99)] | None = None
    vad_min_silence: Annotated[float, Range(0, limits.VAD_SECONDS)] | None = None
    vad_speech_pad: Annotated[float, Range(0, limits.VAD_SECONDS)] | None = None
    sample_rate: PositiveCount | None = None
    audio_track: int | str | None = None
    mix_channels: bool = False
    speakers: str | os.PathLike[str] | None = None

    @property
    def hints(self) -> str:
        """The prompt and the hotwords, as one text."""
        return " ".join([self.prompt, ", ".join(self.hotwords)]).strip()

    def without_hints(self) -> "Options":
        return replace(self, hotwords=(), prompt="")


def takes_options[Owner, Source, **Keywords, Result](
    fields: Callable[Keywords, Options],
) -> Callable[
    [Callable[Concatenate[Owner, Source, ...], Result]],
    Callable[Concatenate[Owner, Source, Keywords], Result],
]:
    """`shows_options` for a method, whose keywords type checkers then see as well."""
    return cast(Any, shows_options)


def shows_options[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `help` list a function's `**options` as the fields that they are."""
    signature = inspect.signature(function)
    *named, _ = signature.parameters.values()
    options = [
        option.replace(default=None) if option.name in MODELS_OWN else option
        for option in inspect.signature(Options).parameters.values()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*named, *options])
    function.__doc__ = f"{inspect.getdoc(function)}\n\n{inspect.getdoc(Options)}"
    return function


def resolve_options(model: SpeechModel, given: Mapping[str, Any]) -> Options:
    """The caller's options over the model's defaults. Refuses what the model cannot do."""
    settings = {key: value for key, value in given.items() if value is not None}
    task = updated(Options(task=model.task), settings).task
    model = model.for_task(task)
    options = updated(Options(task=task), {**model.search_defaults(task), **settings})
    if options.ctc_weight and not model.ctc_writes(task):
        raise AsrError("this model has no CTC head that writes this text, so ctc_weight must be 0")
    if model.network.decoder is None and options.ctc_weight != 1:
        if model.network.transducer is None or task != model.task:
            raise AsrError("only a CTC head writes this text, so ctc_weight must be 1")
        if options.ctc_weight:
            raise AsrError("a transducer is searched alone, so ctc_weight must be 0 or 1")
    if options.temperature and options.n_best > 1:
        raise AsrError("sampling gives one hypothesis; set either temperature or n_best")
    options = _with_language_codes(model, options)
    model.tokenizer.prompt(options.language, options.task, options.hints)
    if options.lm is not None:
        return _with_language_model(model, options, settings)
    if settings.get("lm_weight") and not (model.language_model and task == model.task):
        raise AsrError("this model has no n-gram for lm_weight to weigh; give an ARPA file as lm")
    return options


def translates_utterances(model: SpeechModel, options: Options) -> bool:
    """Such text has a word order of its own, so it cannot be cut or joined by its times."""
    return model.reads_utterances and options.task == "translate"


def _with_language_model(model: SpeechModel, options: Options, given: Mapping[str, Any]) -> Options:
    """With the file read. The model's own weights are dropped, being for another n-gram."""
    lm = options.lm
    if lm is None or given.get("lm_weight") == 0:
        return replace(options, lm=None)
    if not isinstance(lm, LanguageModel):
        lm = load_language_model(lm)
        spell = model.for_language(options.language).tokenizer.spell
        if not any(has_letters(spell(symbol)) for symbol in lm.common):
            examples = " ".join(lm.common[:5])
            raise AsrError(f"{lm}: this model cannot write the n-gram's text, such as {examples}")
    defaults = CTC_FUSION if options.ctc_weight else DECODER_FUSION
    weight = options.lm_weight if "lm_weight" in given else defaults.lm_weight
    chosen = {
        "beam_size": max(options.beam_size, defaults.beam_size),
        "lm_weight": weight,
        "insertion_bonus": weight * defaults.bonus_share * lm.unigram_entropy,
    }
    return updated(replace(options, lm=lm), {k: v for k, v in chosen.items() if k not in given})


def _with_language_codes(model: SpeechModel, options: Options) -> Options:
    if options.language and options.languages:
        raise AsrError("give either language or languages, not both")
    names = options.languages or tuple(filter(None, [options.language or model.language]))
    codes = tuple(dict.fromkeys(map(model.tokenizer.language_code, names)))
    script = options.script or next(filter(None, map(script_of_language, names)), model.script)
    if len(codes) == 1:
        return replace(options, language=codes[0], languages=(), script=script)
    if codes and not (model.tokenizer.language_tokens or model.needs_identifier):
        raise AsrError("this model cannot tell languages apart; name one with language")
    return replace(options, language=None, languages=codes, script=script)
