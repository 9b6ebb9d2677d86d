"""One thread decodes for every request, in shared batches."""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from asr.transcription.jobs import Chunk
from asr.transcription.recognizer import POOL_SECONDS, Recognizer
from asr.transcription.transcript import Update

logger = logging.getLogger(__name__)

# The speech in one chunk of a long recording. More is more efficient, and holds others up longer.
CHUNK_SECONDS = {"cpu": 90, "cuda": 600}
LONG_CHUNKS_IN_A_BATCH = {"cpu": 2, "cuda": 6}
# Clients that were just answered tend to come straight back, and one full batch is quicker than
# two. Each is waited for this long: a share of the last batch's time, and at most.
LINGER_SHARE, LINGER_SECONDS = 0.5, 0.3


@dataclass(eq=False)
class _Ticket:
    chunk: Chunk
    update: Future[Update] = field(default_factory=Future)


class Batcher:
    """Batches of chunks that finish a request alternate with batches of those that do not.

    So a short request waits for at most one batch of long ones, and a long one is never shut out.
    """

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer = recognizer
        self._device = recognizer.model.device.type
        self.chunk_seconds = CHUNK_SECONDS[self._device]
        self._waiting: list[_Ticket] = []
        self._changed = threading.Condition()
        self._is_stopped = False
        self._was_finishing = False

    def submit(self, chunk: Chunk) -> Future[Update]:
        """A job hands in one chunk at a time. Cancelling the future withdraws it."""
        ticket = _Ticket(chunk)
        with self._changed:
            self._waiting.append(ticket)
            self._changed.notify()
        return ticket.update

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify()

    def run(self) -> None:
        """Decode on this thread until stopped."""
        expected, linger = 0, 0.0
        while self._wait(expected, linger):
            start, batch = time.monotonic(), self._next_batch()
            results = self._decode([ticket.chunk for ticket in batch])
            linger = min(LINGER_SHARE * (time.monotonic() - start), LINGER_SECONDS)
            expected = len(batch) + len(self._waiting)
            for ticket, result in zip(batch, results, strict=True):
                if isinstance(result, Exception):
                    ticket.update.set_exception(result)
                else:
                    ticket.update.set_result(result)

    def _wait(self, expected: int, linger: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_stopped)
            while len(self._waiting) < expected and not self._is_stopped:
                if not self._changed.wait(linger):
                    break
            return not self._is_stopped

    def _next_batch(self) -> list[_Ticket]:
        with self._changed:
            finishing = [ticket for ticket in self._waiting if ticket.chunk.last]
            long = [ticket for ticket in self._waiting if not ticket.chunk.last]
            self._was_finishing = not long or (bool(finishing) and not self._was_finishing)
            batch, seconds = [], 0.0
            long = long[: LONG_CHUNKS_IN_A_BATCH[self._device]]
            for ticket in finishing if self._was_finishing else long:
                self._waiting.remove(ticket)
                if ticket.update.set_running_or_notify_cancel():
                    batch.append(ticket)
                    seconds += ticket.chunk.seconds
                if seconds >= POOL_SECONDS[self._device]:
                    break
            return batch

    def _decode(self, chunks: list[Chunk]) -> list[Update | Exception]:
        """If a batch fails, each chunk is tried alone, so that only the one at fault fails."""
        try:
            with self.recognizer.running():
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
