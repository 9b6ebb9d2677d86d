"""Which requests are decoded together, and how a CPU's workers share them."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
import torch

from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.hardware import free_gpu_bytes
from asr.transcription.decoding import DecodingRequest
from asr.transcription.options import Options
from asr.workers import Workers, on_idle_cores

# Bounds on a batch: the bytes of cross-attention memory, and the rows that the decoder steps.
CPU_BATCH_BYTES = 280e6
DEEP_DECODER_LAYERS = 12  # Such a decoder gets three times that, to share its weights among rows.
FRAMES_PER_TOKEN = 12  # In quick speech
GPU_MEMORY_SHARE = 0.4
BATCH_ROWS = {"cpu": 640, "cuda": 2560, "mps": 640}
# A CPU reads the padding of a batch's memory at every step, and the weights once for all its rows.
CPU_LEAST_FILL, NARROW_LEAST_FILL = 0.7, 0.2
CPU_FEWEST_WINDOWS = 8
NARROW_TEAM_REQUESTS = 4  # Fewer gain next to nothing from a second thread.
WORKER_REQUESTS = 3  # With fewer for each, fewer workers take them.
# With this many frames for each unit of width, attention doubles what a frame costs.
DOUBLE_COST_FRAMES = 2.44

type Work[Result] = Callable[[SpeechModel, list[DecodingRequest], Options], list[Result]]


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


def in_batches[Result](
    work: Work[Result], model: SpeechModel, requests: Sequence[DecodingRequest]
) -> list[Result]:
    """What comes of each request."""
    is_narrow = model.network.config.is_narrow
    lengths = [model.padded_length(len(each.window.samples), each.padding) for each in requests]
    workers = Workers(model.device, 1 if is_narrow else len(requests) // WORKER_REQUESTS)

    def plan(indices: list[int]) -> list[tuple[list[int], Options]]:
        groups: defaultdict[tuple[Options, bool], dict[int, int]] = defaultdict(dict)
        for index in indices:
            request = requests[index]
            # Requests in different languages can share a batch.
            groups[replace(request.options, language=None), request.exact][index] = lengths[index]
        return [
            (batch, options)
            for (options, _), group in groups.items()
            for batch in _batches(model, group, options)
        ]

    def run(task: tuple[list[int], Options]) -> dict[int, Result]:
        batch, options = task
        with on_idle_cores(1 if is_narrow and len(batch) < NARROW_TEAM_REQUESTS else None):
            found = _within_memory(work, model, [requests[index] for index in batch], options)
        return dict(zip(batch, found, strict=True))

    in_turn = zip_longest(*map(plan, _shards(model, lengths, workers.count)))
    results = ChainMap(*workers.map(run, list(filter(None, chain.from_iterable(in_turn)))))
    return [results[index] for index in range(len(requests))]


def _shards(model: SpeechModel, lengths: list[int], workers: int) -> list[list[int]]:
    """The indices for each worker: as much work as the others have, in lengths that are alike."""
    if workers == 1:
        return [list(range(len(lengths)))]
    order, frames = np.argsort(lengths), np.sort(lengths) / model.frame_length
    work = frames * (1 + frames / (DOUBLE_COST_FRAMES * model.network.config.width))
    worker_of = ((work.cumsum() - work / 2) / work.sum() * workers).astype(int)
    return [order[worker_of == worker].tolist() for worker in range(workers)]


def _within_memory[Result](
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
    if device.type == "cpu":
        budget = CPU_BATCH_BYTES * (3 if config.decoder_layers >= DEEP_DECODER_LAYERS else 1)
    else:
        budget = GPU_MEMORY_SHARE * free_gpu_bytes(device)
    by_memory = budget / (size + values * network.dtype.itemsize)
    return max(1, int(min(by_memory, BATCH_ROWS[device.type] / options.beams)))
