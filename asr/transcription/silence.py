"""How much silence follows a window into the model, and which frames of the rest it stands for.

Whisper learned on audio padded with silence to its full window. Frames of silence differ only in
their positions, so a few will do for all: the sinks, each for itself, and an even sample of the
others, each weighted in attention by the number that it stands for.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from asr.audio import Samples
from asr.checkpoint import SpeechModel
from asr.features import HOP_LENGTH
from asr.model.padding import Sample
from asr.transcription.attempts import Attempt
from asr.transcription.options import writes_characters

# The silence just after the speech is kept whole.
WHOLE_FRAMES = 25
# The even sample takes at least this share, which trades time for closeness to the full window.
EVEN_SHARE = 0.014
TINY_EVEN_SHARE, TINY_WIDTH = 0.6, 384  # whisper-tiny's text leans on all of its silence.
# Lengths go by steps, as a CPU compiles its kernels for each.
STEP_FRAMES = 32


def padded_length(model: SpeechModel, attempt: Attempt) -> int:
    if writes_characters(model):
        return len(attempt.window.samples)
    config, kept = model.network.config, len(_kept_places(model, attempt))
    share = TINY_EVEN_SHARE if config.width <= TINY_WIDTH and not attempt.is_glance else EVEN_SHARE
    steps = math.ceil((kept + share * (config.encoder_positions - kept)) / STEP_FRAMES)
    return min(steps * STEP_FRAMES, config.encoder_positions) * _frame_length(model)


def padded(model: SpeechModel, attempt: Attempt) -> Samples:
    samples = attempt.window.samples if attempt.final else attempt.window.levelled()
    return np.pad(samples, (0, padded_length(model, attempt) - len(samples)))


def sample_of(model: SpeechModel, attempts: Sequence[Attempt]) -> Sample | None:
    """What the frames of the padded attempts stand for, unless each stands only for itself."""
    if model.sinks is None or all(own.padded_in_full for own in attempts):
        return None
    columns = zip(*(_places_and_weights(model, attempt) for attempt in attempts), strict=True)
    return Sample(*(pad_sequence(list(map(torch.from_numpy, rows)), True) for rows in columns))


def _places_and_weights(model: SpeechModel, attempt: Attempt) -> tuple[NDArray, NDArray]:
    total = model.network.config.encoder_positions
    kept = _kept_places(model, attempt)
    others = np.setdiff1d(np.arange(total), kept, assume_unique=True)
    count = padded_length(model, attempt) // _frame_length(model) - len(kept)
    spacing = len(others) / max(1, count)
    even = others[((np.arange(count) + 0.5) * spacing).astype(int)]
    places = np.sort(np.concatenate([kept, even]))
    return places, np.where(np.isin(places, even), spacing, 1.0)


def _kept_places(model: SpeechModel, attempt: Attempt) -> NDArray[np.int64]:
    """The frames that stand for themselves. The convolutions make the last unlike any other."""
    places = np.arange(model.network.config.encoder_positions)
    if model.sinks is None or attempt.padded_in_full:
        return places
    is_kept = places < len(attempt.window.samples) / _frame_length(model) + WHOLE_FRAMES
    is_kept[model.sinks] = is_kept[-1] = True
    return places[is_kept]


def _frame_length(model: SpeechModel) -> int:
    return HOP_LENGTH * model.network.encoder.subsampling.factor
