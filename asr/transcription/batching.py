"""Which requests are decoded together."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import torch

from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.hardware import free_gpu_bytes
from asr.transcription.decoding import DecodingRequest
from asr.transcription.options import Options
from asr.workers import on_idle_cores

# Bounds on a batch: the bytes of cross-attention memory, and the rows that the decoder steps.
# The more weights a step reads, the more it gains from sharing them among rows.
LIGHT_BATCH_BYTES, CPU_BATCH_BYTES, DEEP_BATCH_BYTES = 170e6, 280e6, 1200e6
LIGHT_DECODER_WIDTH, DEEP_DECODER_LAYERS = 512, 12
FRAMES_PER_TOKEN = 12  # In quick speech
GPU_MEMORY_SHARE = 0.4
BATCH_ROWS = {"cpu": 640, "cuda": 2560, "mps": 640}
# A CPU reads the padding of a batch's memory at every step, and the weights once for all its rows.
CPU_LEAST_FILL, NARROW_LEAST_FILL = 0.7, 0.2
CPU_FEWEST_WINDOWS = 8
NARROW_TEAM_REQUESTS = 4  # Fewer gain next to nothing from a second thread.

Result = TypeVar("Result")
Work = Callable[[SpeechModel, list[DecodingRequest], Options], list[Result]]


def _batches(model: SpeechModel, lengths: dict[int, int], options: Options) -> Iterator[list[int]]:
    """Indices in batches of like lengths, the longest first."""
    waiting = sorted(lengths, key=lambda index: -lengths[index])
    on_cpu = model.device.type == "cpu"
    least_fill = NARROW_LEAST_FILL if model.network.config.is_narrow else CPU_LEAST_FILL
    while waiting:
        longest = lengths[waiting[0]]
        alike = len(waiting)
        if on_cpu:
            filling = sum(lengths[index] >= least_fill * longest for index in waiting)
            alike = min(alike, max(filling, CPU_FEWEST_WINDOWS))
        batch_count = math.ceil(alike / _batch_size(model, longest, options))
        size = math.ceil(alike / batch_count)
        yield waiting[:size]
        waiting = waiting[size:]


def in_batches(
    work: Work[Result], model: SpeechModel, requests: Sequence[DecodingRequest]
) -> list[Result]:
    """What comes of each request."""
    groups: defaultdict[tuple[Options, bool], dict[int, int]] = defaultdict(dict)
    for index, request in enumerate(requests):
        length = model.padded_length(len(request.window.samples), request.padding)
        # Requests in different languages can share a batch.
        groups[replace(request.options, language=None), request.exact][index] = length
    results: dict[int, Result] = {}
    for (options, _), lengths in groups.items():
        for batch in _batches(model, lengths, options):
            is_slight = model.network.config.is_narrow and len(batch) < NARROW_TEAM_REQUESTS
            with on_idle_cores(1 if is_slight else None):
                found = _within_memory(work, model, [requests[index] for index in batch], options)
            results |= zip(batch, found, strict=True)
    return [results[index] for index in range(len(requests))]


def _within_memory(
    work: Work[Result], model: SpeechModel, requests: list[DecodingRequest], options: Options
) -> list[Result]:
    """Another program may have taken the GPU's memory since the batch was planned."""
    with suppress(torch.OutOfMemoryError):
        return work(model, requests, options)
    if len(requests) == 1:
        raise AsrError(
            f"{model.device} has too little free memory for one window; "
            "choose a smaller model or beam, or the device cpu"
        )
    halves = requests[: len(requests) // 2], requests[len(requests) // 2 :]
    return [result for half in halves for result in _within_memory(work, model, half, options)]


def _batch_size(model: SpeechModel, sample_count: int, options: Options) -> int:
    network, device = model.network, model.device
    config, frames = network.config, sample_count // model.frame_length
    per_frame = 2 * config.decoder_layers * config.width
    is_rounded = network.decoder is not None and network.decoder.rounds_memory
    size = per_frame * frames * (1 if is_rounded else network.dtype.itemsize)
    # The cache has room for far more text than is usual, but takes no memory until it is filled.
    tokens = int(model.token_limits(torch.tensor(frames), 0)) // 2
    if is_rounded:
        size += per_frame * options.beams * min(tokens, frames // FRAMES_PER_TOKEN) * 4
    else:
        size += per_frame * options.beams * tokens * network.dtype.itemsize
    values = 4 * frames * config.ctc_outputs * network.vocabulary_size
    if network.decoder is None:  # The encoder's input and output are then all that is large.
        values += 4 * (sample_count + frames * config.width)
    is_light = is_rounded and config.width <= LIGHT_DECODER_WIDTH
    if device.type != "cpu":
        budget = GPU_MEMORY_SHARE * free_gpu_bytes(device)
    elif config.decoder_layers >= DEEP_DECODER_LAYERS:
        budget = DEEP_BATCH_BYTES
    else:
        budget = LIGHT_BATCH_BYTES if is_light else CPU_BATCH_BYTES
    by_memory = budget / (size + values * network.dtype.itemsize)
    return max(1, int(min(by_memory, BATCH_ROWS[device.type] / options.beams)))
