"""Dynamic batching for a server: requests come at any time, and one thread decodes for them all.

Other threads read the recordings and detect their speech meanwhile, so a slow file stalls nobody.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asr import limits
from asr.audio import (
    SAMPLE_RATE,
    AudioSource,
    Recording,
    Samples,
    header_duration,
    speaker_channels,
    stream_audio,
)
from asr.errors import AudioError
from asr.transcription.jobs import OPENING_SECONDS, Chunk, Job, UtteranceJob
from asr.transcription.options import Options
from asr.transcription.recognizer import POOL_SECONDS, Recognizer
from asr.transcription.shared_calls import SharedCalls
from asr.transcription.streaming import advance
from asr.transcription.transcript import Update
from asr.vad.endpointing import Endpointer
from asr.workers import on_idle_cores

logger = logging.getLogger(__name__)


READER_THREADS = 4
# A recording is checked this much at a time. If it is no longer, its samples are kept and used.
CHECK_SECONDS = 120
# The speech in one chunk of a long recording. More is more efficient, and holds others up longer.
CHUNK_SECONDS = {"cpu": 90, "cuda": 600, "mps": 180}
LONG_CHUNKS_IN_A_BATCH = {"cpu": 2, "cuda": 6, "mps": 2}
# Clients that were just answered tend to come straight back, and one full batch is quicker than
# two. Each is waited for this long: a share of the last batch's time, and at most.
LINGER_SHARE, LINGER_SECONDS = 0.5, 0.3


class TooLongError(AudioError):
    """A recording is longer than the engine accepts."""


class Engine:
    def __init__(self, recognizer: Recognizer, max_seconds: float) -> None:
        self.recognizer = recognizer
        self.max_seconds = min(max_seconds, limits.RECORDING_SECONDS)
        self.batcher = Batcher(recognizer)
        self._threads = torch.get_num_threads()
        # The voice detector must not start a second thread pool to compete with the model's.
        self._readers = ThreadPoolExecutor(READER_THREADS, "reader", _use_threads, (1,))
        # These two take a few milliseconds for a live stream, and wait for no batch of the model.
        self.find_utterances = SharedCalls(Endpointer.read_all, self._readers)
        self.advance = SharedCalls(advance, self._readers)

    def run(self) -> None:
        """Decode on this thread until the batcher is stopped."""
        _use_threads(self._threads)
        self.batcher.run()

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        _use_threads(self._threads)

    async def start(self, path: Path, options: Options) -> tuple[float, AsyncIterator[Update]]:
        """The recording's duration in seconds, and its updates.

        One that is damaged or too long is refused before the model spends time on it.
        """
        source, duration = await self._checked(Recording(path, track=options.audio_track))
        job = Job(
            self.recognizer.model,
            source,
            options,
            exact=self.recognizer.exact,
            chunk_seconds=self.batcher.chunk_seconds,
            opening_seconds=0 if duration >= OPENING_SECONDS else math.inf,
        )
        return duration, self._updates(job)

    async def _checked(self, recording: Recording) -> tuple[AudioSource, float]:
        """A header or a seek gives a quick refusal, but only the samples can be believed."""
        too_long = await self.read(_lasts_beyond, recording, self.max_seconds)
        blocks, sample_count = stream_audio(recording), 0
        while not too_long:
            samples = await self.read(_next_samples, blocks)
            sample_count += len(samples)
            too_long = sample_count > self.max_seconds * SAMPLE_RATE
            if not too_long and len(samples) < CHECK_SECONDS * SAMPLE_RATE:
                is_whole = len(samples) == sample_count
                # These samples are mixed down, and a call needs its channels apart.
                will_do = is_whole and len(await self.read(speaker_channels, recording)) == 1
                return samples if will_do else recording, sample_count / SAMPLE_RATE
        minutes = self.max_seconds / 60
        raise TooLongError(f"{recording}: is over this server's limit of {minutes:g} minutes")

    async def _updates(self, job: Job) -> AsyncIterator[Update]:
        while not job.is_read:
            chunk = await self.read(job.next_chunk)
            update = await self.decode(chunk)
            if update.error:
                raise update.error
            yield update

    async def decode(self, chunk: Chunk) -> Update:
        return await asyncio.wrap_future(self.batcher.submit(chunk))

    async def read[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run it on a reader's thread."""
        return await asyncio.wrap_future(self._readers.submit(function, *arguments))


@dataclass(eq=False)
class _Queued:
    chunk: Chunk
    update: Future[Update] = field(default_factory=Future)


class Batcher:
    """Batches of chunks that finish a request alternate with batches of those that do not.

    So a short request waits for at most one batch of long ones, and a long one is never shut out.
    Live utterances have batches of their own, one after each of the others.
    """

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer = recognizer
        self._device = recognizer.model.device.type
        self.chunk_seconds = CHUNK_SECONDS[self._device]
        self._waiting: list[_Queued] = []
        self._changed = threading.Condition()
        self._is_stopped = False
        self._was_finishing = self._was_live = False

    def submit(self, chunk: Chunk) -> Future[Update]:
        """A job submits one chunk at a time. Cancelling the future withdraws it."""
        queued = _Queued(chunk)
        with self._changed:
            self._waiting.append(queued)
            self._changed.notify()
        return queued.update

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify()

    def run(self) -> None:
        """Decode on this thread until stopped."""
        expected, linger = 0, 0.0
        while self._wait(expected, linger):
            start, batch = time.monotonic(), self._next_batch()
            if not batch:
                continue
            results = self._decode([queued.chunk for queued in batch])
            linger = min(LINGER_SHARE * (time.monotonic() - start), LINGER_SECONDS)
            expected = len(batch) + len(self._waiting)
            for queued, result in zip(batch, results, strict=True):
                if isinstance(result, Exception):
                    queued.update.set_exception(result)
                else:
                    queued.update.set_result(result)

    def _wait(self, expected: int, linger: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_stopped)
            while len(self._waiting) < expected and not self._is_stopped:
                if not self._changed.wait(linger):
                    break
            return not self._is_stopped

    def _next_batch(self) -> list[_Queued]:
        with self._changed:
            batch, seconds = [], 0.0
            for queued in self._next_in_turn():
                self._waiting.remove(queued)
                if queued.update.set_running_or_notify_cancel():
                    batch.append(queued)
                    seconds += queued.chunk.seconds
                if seconds >= POOL_SECONDS[self._device]:
                    break
            return batch

    def _next_in_turn(self) -> list[_Queued]:
        live = [queued for queued in self._waiting if isinstance(queued.chunk.job, UtteranceJob)]
        files = [queued for queued in self._waiting if queued not in live]
        self._was_live = not files or (bool(live) and not self._was_live)
        if self._was_live:
            return live
        finishing = [queued for queued in files if queued.chunk.last]
        long = [queued for queued in files if not queued.chunk.last]
        self._was_finishing = not long or (bool(finishing) and not self._was_finishing)
        return finishing if self._was_finishing else long[: LONG_CHUNKS_IN_A_BATCH[self._device]]

    def _decode(self, chunks: list[Chunk]) -> list[Update | Exception]:
        """If a batch fails, each chunk is tried alone, so that only the one at fault fails."""
        # A streaming model's streams keep a core busy with their audio and partial text.
        spare = self._was_live and self.recognizer.model.network.config.streaming
        try:
            with self.recognizer.running(), on_idle_cores(max(1, torch.get_num_threads() - spare)):
                self.recognizer.decode_with_fallback(chunks)
        except Exception as error:
            if len(chunks) == 1:
                return [error]
            logger.warning(f"A batch failed, and its requests are tried one by one: {error!r}")
            return [result for chunk in chunks for result in self._decode([chunk])]
        return list(map(_accepted, chunks))


def _accepted(chunk: Chunk) -> Update | Exception:
    try:
        return chunk.job.accept(chunk)
    except Exception as error:
        return error


def _lasts_beyond(recording: Recording, seconds: float) -> bool:
    """A stated length may be a guess from the bit rate. A seek is not, and it skips any gap."""
    if (duration := header_duration(recording)) is not None:
        return duration > seconds
    with suppress(AudioError):
        return any(map(len, stream_audio(replace(recording, offset=seconds))))
    return False


def _next_samples(blocks: Iterator[Samples]) -> Samples:
    parts, count = [np.zeros(0, np.float32)], 0
    while count < CHECK_SECONDS * SAMPLE_RATE and (block := next(blocks, None)) is not None:
        parts.append(block)
        count += len(block)
    return np.concatenate(parts)


def _use_threads(count: int) -> None:
    """For this thread. Asking first stops torch from later applying another thread's choice."""
    torch.get_num_threads()
    torch.set_num_threads(count)
