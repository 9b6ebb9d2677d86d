"""How much silence follows a window into the model."""

import math

import numpy as np

from asr.audio import SAMPLE_RATE, Samples
from asr.checkpoint import SpeechModel
from asr.transcription.attempts import Attempt
from asr.transcription.options import writes_characters

# Whisper learned on audio padded with silence to its full window. It does nearly as well with a
# little of that silence and one frame in so many of the rest. Where it is less sure, it needs more.
SILENCE_SECONDS = 0.6
SILENCE_STRIDES = {"English": 11, "other languages": 4, "the smallest model": 2}
SMALLEST_WIDTH = 384
STEP_SECONDS = 0.64


def padded_length(model: SpeechModel, attempt: Attempt) -> int:
    if writes_characters(model):
        return len(attempt.window.samples)
    seconds = model.window_seconds
    if not attempt.padded_in_full:
        whole = attempt.window.seconds + SILENCE_SECONDS
        wanted = whole + (seconds - whole) / silence_stride(model, attempt)
        # Lengths go by steps, as a CPU compiles its kernels for each.
        seconds = min(seconds, math.ceil(wanted / STEP_SECONDS) * STEP_SECONDS)
    return round(seconds * SAMPLE_RATE)


def silence_stride(model: SpeechModel, attempt: Attempt) -> int:
    if writes_characters(model):
        return 1
    if attempt.is_glance:
        return max(SILENCE_STRIDES.values())
    if model.network.config.width <= SMALLEST_WIDTH:
        return SILENCE_STRIDES["the smallest model"]
    return SILENCE_STRIDES["English" if attempt.options.language == "en" else "other languages"]


def padded(model: SpeechModel, attempt: Attempt) -> Samples:
    samples = attempt.window.samples if attempt.final else attempt.window.levelled()
    return np.pad(samples, (0, padded_length(model, attempt) - len(samples)))
