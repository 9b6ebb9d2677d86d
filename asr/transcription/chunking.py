"""From a recording's samples to the first request for each of its windows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from asr.audio import SAMPLE_RATE, Samples
from asr.families.base import SpeechModel
from asr.transcription.decoding import DecodingRequest
from asr.transcription.options import Options, translates_utterances
from asr.vad import chunking
from asr.vad.false_alarms import is_false_alarm, needs_no_check
from asr.vad.options import DEFAULT_VAD, VadOptions
from asr.vad.windows import Window

# No word is shorter, or this close to digital silence.
SHORTEST_SECONDS = 0.05
SILENCE_PEAK = 1e-5
# A recording this short is nearly always of one word, which the detector has no time to be sure of.
ONE_WORD_SECONDS = 2.0
# Trimming a short clip saves next to nothing, and can only change what the model makes of it.
CLIP_PAD_SECONDS = 2.0


def plan_requests(
    model: SpeechModel, blocks: Iterator[Samples], options: Options, channel: int, *, exact: bool
) -> Iterator[DecodingRequest]:
    head, seconds = [chunking.NOTHING.samples], 0.0
    while seconds <= model.window_seconds and (block := next(blocks, None)) is not None:
        head.append(block)
        seconds += len(block) / SAMPLE_RATE
    fits = seconds <= model.window_seconds
    if fits and exact:
        windows = iter([Window.of(np.concatenate(head))])
    else:
        windows = _windows(model, chain(head, blocks), options, seconds, exact)
    is_one_word = seconds <= ONE_WORD_SECONDS
    for window in filter(_has_sound, windows):
        yield DecodingRequest(
            window, options, "full" if exact else "sampled", fits and exact, channel, is_one_word
        )


def plan_utterance(
    model: SpeechModel, utterance: Window, options: Options, *, exact: bool
) -> list[DecodingRequest]:
    """The same for what the endpointer of a live stream has found."""
    windows = _readable(model, [utterance], options, is_long=True)
    return [
        DecodingRequest(window, options, "full" if exact else "sampled")
        for window in filter(_has_sound, _screened(model, windows) if options.vad else windows)
    ]


def vad_options(options: Options, usual: VadOptions) -> VadOptions:
    given = {
        "threshold": options.vad_threshold,
        "min_silence_seconds": options.vad_min_silence,
        "speech_pad_seconds": options.vad_speech_pad,
    }
    return replace(usual, **{name: value for name, value in given.items() if value is not None})


def _has_sound(window: Window) -> bool:
    return window.seconds >= SHORTEST_SECONDS and bool(np.ptp(window.samples) > SILENCE_PEAK)


def _windows(
    model: SpeechModel, blocks: Iterator[Samples], options: Options, seconds: float, exact: bool
) -> Iterator[Window]:
    """`seconds` have been read so far: all of the recording, or more than a window of it."""
    is_long = seconds > model.window_seconds
    screens = options.vad and (is_long or seconds > ONE_WORD_SECONDS)
    find = chunking.find_speech if screens else chunking.all_as_speech
    usual = DEFAULT_VAD if is_long else replace(DEFAULT_VAD, speech_pad_seconds=CLIP_PAD_SECONDS)
    pieces = find(blocks, vad_options(options, usual))
    is_shortened = is_long and not exact
    windows = chunking.pack(
        pieces, model.quick_window_seconds if is_shortened else model.window_seconds
    )
    windows = _readable(model, windows, options, is_long)
    if screens:
        return _screened(model, windows)
    return (window for window in windows if not options.vad or window.speech_seconds)


def _readable(
    model: SpeechModel, windows: Iterable[Window], options: Options, is_long: bool
) -> Iterator[Window]:
    if is_long and model.reads_utterances:
        windows = (
            part for window in windows for part in chunking.utterances(window, model.window_seconds)
        )
    if translates_utterances(model, options) or options.n_best > 1:
        windows = (window.without_overlap() for window in windows)
    return iter(windows)


def _screened(model: SpeechModel, windows: Iterable[Window]) -> Iterator[Window]:
    if model.tokenizer.no_speech is None:  # It would write text for anything that reached it.
        windows = filter(needs_no_check, windows)
    return (window for window in windows if not is_false_alarm(window))
