"""Many attempts at once: which are decoded together."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from asr.audio import SAMPLE_RATE
from asr.checkpoint import SpeechModel
from asr.errors import AsrError
from asr.features import HOP_LENGTH
from asr.hardware import free_gpu_bytes
from asr.transcription.attempts import Attempt
from asr.transcription.decoding import token_limits
from asr.transcription.lanes import in_lanes, lane_count
from asr.transcription.options import Options
from asr.transcription.silence import padded_length

# Bounds on a batch: the bytes of cross-attention memory, and the rows that the decoder steps.
CPU_BATCH_BYTES = 280e6
DEEP_DECODER_LAYERS = 12  # Such a decoder gets three times that, to share its weights among rows.
GPU_MEMORY_SHARE = 0.4
BATCH_ROWS = {"cpu": 640, "cuda": 2560}
# A CPU reads the padding of a batch's memory at every step, and the weights once for all its rows.
CPU_LEAST_FILL, NARROW_LEAST_FILL = 0.7, 0.2
CPU_FEWEST_WINDOWS = 8
FEWEST_FOR_LANES = 6
# In a window of this length, attention makes each second cost twice what it does in a short one.
DOUBLE_COST_SECONDS = 25

Result = TypeVar("Result")
Work = Callable[[SpeechModel, list[Attempt], Options], list[Result]]


def batches(model: SpeechModel, lengths: dict[int, int], options: Options) -> Iterator[list[int]]:
    """Places in batches of like lengths, the longest first."""
    waiting = sorted(lengths, key=lambda place: -lengths[place])
    on_cpu = model.front_end.mean.is_cpu
    least_fill = NARROW_LEAST_FILL if model.network.config.is_narrow else CPU_LEAST_FILL
    while waiting:
        longest = lengths[waiting[0]]
        alike = len(waiting)
        if on_cpu:
            filling = sum(lengths[place] >= least_fill * longest for place in waiting)
            alike = min(alike, max(filling, CPU_FEWEST_WINDOWS))
        batch_count = math.ceil(alike / _batch_size(model, longest, options))
        size = math.ceil(alike / batch_count)
        yield waiting[:size]
        waiting = waiting[size:]


def in_batches(work: Work[Result], model: SpeechModel, attempts: Sequence[Attempt]) -> list[Result]:
    """What comes of each attempt."""
    lengths = [padded_length(model, attempt) for attempt in attempts]

    def plan(places: list[int]) -> list[tuple[list[int], Options]]:
        groups: defaultdict[tuple[Options, bool], dict[int, int]] = defaultdict(dict)
        for place in places:
            own = attempts[place]
            # Attempts in different languages can share a batch.
            groups[replace(own.options, language=None), own.final][place] = lengths[place]
        return [
            (batch, options)
            for (options, _), group in groups.items()
            for batch in batches(model, group, options)
        ]

    def run(task: tuple[list[int], Options]) -> dict[int, Result]:
        batch, options = task
        found = _within_memory(work, model, [attempts[place] for place in batch], options)
        return dict(zip(batch, found, strict=True))

    results: dict[int, Result] = {}
    for found in in_lanes(run, [plan(places) for places in _shares(model, lengths)]):
        results |= found
    return [results[place] for place in range(len(attempts))]


def _shares(model: SpeechModel, lengths: list[int]) -> list[list[int]]:
    """The places for each lane: as much work as the others have, in lengths that are alike."""
    if len(lengths) < FEWEST_FOR_LANES or model.network.config.is_narrow:
        return [list(range(len(lengths)))]
    lanes = lane_count(model.front_end.mean.device)
    order, seconds = np.argsort(lengths), np.sort(lengths) / SAMPLE_RATE
    work = seconds * (1 + seconds / DOUBLE_COST_SECONDS)
    lane_of = ((work.cumsum() - work / 2) / work.sum() * lanes).astype(int)
    return [order[lane_of == lane].tolist() for lane in range(lanes)]


def _within_memory(
    work: Work[Result], model: SpeechModel, attempts: list[Attempt], options: Options
) -> list[Result]:
    """Another program may have taken the GPU's memory since the batch was planned."""
    with suppress(torch.OutOfMemoryError):
        return work(model, attempts, options)
    if len(attempts) == 1:
        raise AsrError(
            f"{model.front_end.mean.device} has too little free memory for one window; "
            "choose a smaller model or beam, or the device cpu"
        )
    halves = attempts[: len(attempts) // 2], attempts[len(attempts) // 2 :]
    return [result for half in halves for result in _within_memory(work, model, half, options)]


def _batch_size(model: SpeechModel, sample_count: int, options: Options) -> int:
    config, weight = model.network.config, model.network.decoder.norm.weight
    frames = sample_count // HOP_LENGTH // model.network.encoder.subsampling.factor
    # The cache has room for far more text than is usual, but takes no memory until it is filled.
    cached_tokens = options.beam_size * int(token_limits(model, torch.tensor(frames), 0)) // 2
    values = 2 * config.decoder_layers * config.width * (frames + cached_tokens)
    if model.network.ctc_head is not None:
        values += 4 * frames * model.network.ctc_head.projection.out_features
    if weight.is_cpu:
        budget = CPU_BATCH_BYTES * (3 if config.decoder_layers >= DEEP_DECODER_LAYERS else 1)
    else:
        budget = GPU_MEMORY_SHARE * free_gpu_bytes(weight.device)
    by_memory = budget / (values * weight.element_size())
    return max(1, int(min(by_memory, BATCH_ROWS[weight.device.type] / options.beam_size)))
