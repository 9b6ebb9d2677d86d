"""From an upload to news of its transcript. Reading goes on beside decoding, and stalls nobody."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch

from asr.audio import SAMPLE_RATE, AudioSource, Samples, ffmpeg, header_duration, stream_audio
from asr.errors import AudioError
from asr.server.batching import Batcher
from asr.server.errors import Refusal
from asr.server.uploads import Upload
from asr.transcription.jobs import Job
from asr.transcription.options import Options
from asr.transcription.recognizer import Recognizer
from asr.transcription.transcript import Update

Result = TypeVar("Result")

READERS = 4
# A recording is checked this much at a time. If it is no longer, its samples are kept and used.
STRETCH_SECONDS = 120


class Engine:
    def __init__(self, recognizer: Recognizer, most_minutes: float) -> None:
        self.recognizer, self.most_minutes = recognizer, most_minutes
        self.batcher = Batcher(recognizer)
        self._threads = torch.get_num_threads()
        # The voice detector must not start a second team of threads to compete with the model's.
        self._readers = ThreadPoolExecutor(READERS, "reader", _use_threads, (1,))

    def run(self) -> None:
        """Decode on this thread until the batcher is stopped."""
        _use_threads(self._threads)
        try:
            self.batcher.run()
        finally:
            self._readers.shutdown(cancel_futures=True)
            _use_threads(self._threads)

    async def start(self, upload: Upload, options: Options) -> tuple[float, AsyncIterator[Update]]:
        """The recording's duration in seconds, and its updates.

        One that is damaged or too long is refused before the model spends time on it.
        """
        try:
            source, duration = await self._checked(upload)
        except AudioError as error:
            raise upload.refusal(error) from error
        job = Job(
            self.recognizer.model,
            source,
            options,
            exact=self.recognizer.exact,
            chunk_seconds=self.batcher.chunk_seconds,
        )
        return duration, self._updates(job, upload)

    async def _checked(self, upload: Upload) -> tuple[AudioSource, float]:
        """What a file claims gives a quick refusal, but only its samples can be believed."""
        limit = self.most_minutes * 60
        too_long = await self._read(_claims_more, upload, limit)
        blocks, sample_count = stream_audio(upload.path), 0
        while not too_long:
            samples = await self._read(_next_stretch, blocks)
            sample_count += len(samples)
            too_long = sample_count > limit * SAMPLE_RATE
            if not too_long and len(samples) < STRETCH_SECONDS * SAMPLE_RATE:
                source = samples if len(samples) == sample_count else upload.path
                return source, sample_count / SAMPLE_RATE
        message = f"{upload.name}: is over this server's limit of {self.most_minutes:g} minutes"
        raise Refusal(413, "audio_too_long", message, param="file")

    async def _updates(self, job: Job, upload: Upload) -> AsyncIterator[Update]:
        while not job.is_read:
            chunk = await self._read(job.next_chunk)
            update = await asyncio.wrap_future(self.batcher.submit(chunk))
            if update.error:
                raise upload.refusal(update.error)
            yield update

    async def _read(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._readers.submit(function, *arguments))


def _claims_more(upload: Upload, seconds: float) -> bool:
    stated = header_duration(upload.path)
    return ffmpeg.packets_outlast(upload.path, seconds) if stated is None else stated > seconds


def _next_stretch(blocks: Iterator[Samples]) -> Samples:
    parts, count = [np.zeros(0, np.float32)], 0
    while count < STRETCH_SECONDS * SAMPLE_RATE and (block := next(blocks, None)) is not None:
        parts.append(block)
        count += len(block)
    return np.concatenate(parts)


def _use_threads(count: int) -> None:
    """For this thread. Asking first stops torch from later applying another thread's choice."""
    torch.get_num_threads()
    torch.set_num_threads(count)
