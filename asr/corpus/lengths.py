"""How much audio each of many recordings holds, found on all cores."""

import multiprocessing
import signal
from collections.abc import Callable, Collection
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import NamedTuple

from rich.console import Console
from rich.progress import track

from asr.audio import (
    SAMPLE_RATE,
    Clip,
    DamagedAudioError,
    header_duration,
    measure_duration,
    stream_audio,
)
from asr.cores import available_cores, available_processes
from asr.errors import AudioError
from asr.limits import THREADS

# Processes scale to any number of cores, but take half a second to start.
MIN_FILES_FOR_PROCESSES = 1000
FILES_PER_TASK = 100


class Length(NamedTuple):
    seconds: float | None  # None if the header does not say.
    error: str | None = None  # Why nothing after `seconds` can be read.


def from_header(path: str | Clip) -> Length:
    return _attempted(header_duration, path)


def exactly(path: str | Clip) -> Length:
    return _attempted(measure_duration, path)


def by_decoding(path: str | Clip) -> Length:
    return _attempted(lambda path: sum(map(len, stream_audio(path))) / SAMPLE_RATE, path)


def measure_all[Source: str | Clip](
    paths: Collection[Source],
    measure: Callable[[Source], Length],
    *,
    processes: bool = False,
    workers: int | None = None,
) -> dict[Source, Length]:
    """`processes` is off by default, since starting one runs the caller's script again."""
    console = Console(stderr=True)
    pool = _pool(processes and workers != 1 and len(paths) >= MIN_FILES_FOR_PROCESSES, workers)
    try:
        lengths = track(
            pool.map(measure, paths, chunksize=FILES_PER_TASK),
            description="Checking audio",
            total=len(paths),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        return dict(zip(paths, lengths, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)


def _attempted(measure: Callable[[str | Clip], float | None], path: str | Clip) -> Length:
    try:
        return Length(measure(path))
    except DamagedAudioError as error:
        return Length(error.seconds, str(error))
    except AudioError as error:
        return Length(0.0, str(error))


def _pool(processes: bool, workers: int | None) -> Executor:
    if not processes:
        return ThreadPoolExecutor(workers or available_cores())
    # A fork would copy the corpus and torch's threads. Ctrl-C is for the parent to handle.
    return ProcessPoolExecutor(
        min(workers or THREADS, available_processes()),
        multiprocessing.get_context("spawn"),
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
