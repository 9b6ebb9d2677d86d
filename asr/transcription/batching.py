"""Which requests are decoded together, and on which threads.

Threads that share one small operation mostly wait, for each other and for Python. So a CPU has two
workers, each with half of the threads: one computes while the other runs Python.
"""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np
import torch

from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.hardware import free_gpu_bytes
from asr.transcription.decoding import DecodingRequest
from asr.transcription.options import Options

# Bounds on a batch: the bytes of cross-attention memory, and the rows that the decoder steps.
CPU_BATCH_BYTES = 280e6
DEEP_DECODER_LAYERS = 12  # Such a decoder gets three times that, to share its weights among rows.
GPU_MEMORY_SHARE = 0.4
BATCH_ROWS = {"cpu": 640, "cuda": 2560}
# A CPU reads the padding of a batch's memory at every step, and the weights once for all its rows.
CPU_LEAST_FILL, NARROW_LEAST_FILL = 0.7, 0.2
CPU_FEWEST_WINDOWS = 8
FEWEST_FOR_WORKERS = 6
# With this many frames for each unit of width, attention doubles what a frame costs.
DOUBLE_COST_FRAMES = 2.44

Task = TypeVar("Task")
Result = TypeVar("Result")
Work = Callable[[SpeechModel, list[DecodingRequest], Options], list[Result]]


WORKERS = 2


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
    lengths = [
        model.padded_length(len(request.window.samples), request.padding) for request in requests
    ]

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
        found = _within_memory(work, model, [requests[index] for index in batch], options)
        return dict(zip(batch, found, strict=True))

    results: dict[int, Result] = {}
    for found in _on_workers(run, [plan(indices) for indices in _shards(model, lengths)]):
        results |= found
    return [results[index] for index in range(len(requests))]


def _shards(model: SpeechModel, lengths: list[int]) -> list[list[int]]:
    """The indices for each worker: as much work as the others have, in lengths that are alike."""
    if len(lengths) < FEWEST_FOR_WORKERS or model.network.config.is_narrow:
        return [list(range(len(lengths)))]
    workers = _worker_count(model.device)
    order, frames = np.argsort(lengths), np.sort(lengths) / model.frame_length
    work = frames * (1 + frames / (DOUBLE_COST_FRAMES * model.network.config.width))
    worker_of = ((work.cumsum() - work / 2) / work.sum() * workers).astype(int)
    return [order[worker_of == worker].tolist() for worker in range(workers)]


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
    # The cache has room for far more text than is usual, but takes no memory until it is filled.
    cached_tokens = options.beams * int(model.token_limits(torch.tensor(frames), 0)) // 2
    values = 2 * config.decoder_layers * config.width * (frames + cached_tokens)
    values += 4 * frames * config.ctc_outputs * network.vocabulary_size
    if network.decoder is None:  # The encoder's input and output are then all that is large.
        values += 4 * (sample_count + frames * config.width)
    if device.type == "cpu":
        budget = CPU_BATCH_BYTES * (3 if config.decoder_layers >= DEEP_DECODER_LAYERS else 1)
    else:
        budget = GPU_MEMORY_SHARE * free_gpu_bytes(device)
    by_memory = budget / (values * network.dtype.itemsize)
    return max(1, int(min(by_memory, BATCH_ROWS[device.type] / options.beams)))


def _worker_count(device: torch.device) -> int:
    return WORKERS if device.type == "cpu" and torch.get_num_threads() % WORKERS == 0 else 1


def _on_workers(work: Callable[[Task], Result], shards: Sequence[Sequence[Task]]) -> list[Result]:
    """The results of the first worker's tasks, and then those of the next worker's."""
    if len(shards) == 1:
        return [work(task) for task in shards[0]]
    abandoned = threading.Event()

    def run(tasks: Sequence[Task]) -> list[Result]:
        return [work(task) for task in tasks if not abandoned.is_set()]

    try:
        done = _pool(os.getpid(), torch.get_num_threads()).map(run, shards)
        return [result for results in done for result in results]
    finally:
        abandoned.set()  # After an error or Ctrl-C, only the tasks under way are finished.


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Threads that last keep their compiled kernels. They do not survive a fork."""
    pool, all_started = ThreadPoolExecutor(WORKERS, "asr-worker"), threading.Barrier(WORKERS)

    def set_up(_: int) -> None:
        torch.get_num_threads()  # A thread's first call would otherwise undo the next line.
        torch.set_num_threads(threads // WORKERS)
        all_started.wait()

    list(pool.map(set_up, range(WORKERS)))
    torch.set_num_threads(threads)  # New threads start with the last number that any has set.
    return pool
