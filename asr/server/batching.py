"""One thread decodes for every request, in shared batches."""

import copy
import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from asr.transcription.recognizer import POOL_SECONDS, Recognizer, Turn
from asr.transcription.transcript import Update

logger = logging.getLogger(__name__)

# The speech in one turn of a long recording. More is more efficient, and holds others up longer.
TURN_SECONDS = {"cpu": 90, "cuda": 600}
LONG_TURNS_IN_A_BATCH = {"cpu": 2, "cuda": 6}
# Clients that were just answered tend to come straight back, and one full batch is quicker than
# two. Each is waited for this long: a share of the last batch's time, and at most.
LINGER_SHARE, LINGER_SECONDS = 0.5, 0.3


@dataclass(eq=False)
class _Ticket:
    turn: Turn
    update: Future[Update] = field(default_factory=Future)


class Batcher:
    """Batches of turns that finish a request alternate with batches of those that do not.

    So a short request waits for at most one batch of long ones, and a long one is never shut out.
    """

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer = recognizer
        self._device = recognizer.model.front_end.mean.device.type
        self.turn_seconds = TURN_SECONDS[self._device]
        self._waiting: list[_Ticket] = []
        self._changed = threading.Condition()
        self._is_stopped = False
        self._was_finishing = False

    def submit(self, turn: Turn) -> Future[Update]:
        """A job hands in one turn at a time. Cancelling the future withdraws it."""
        ticket = _Ticket(turn)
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
            results = self._decode([ticket.turn for ticket in batch])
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
            finishing = [ticket for ticket in self._waiting if ticket.turn.last]
            long = [ticket for ticket in self._waiting if not ticket.turn.last]
            self._was_finishing = not long or (bool(finishing) and not self._was_finishing)
            batch, seconds = [], 0.0
            long = long[: LONG_TURNS_IN_A_BATCH[self._device]]
            for ticket in finishing if self._was_finishing else long:
                self._waiting.remove(ticket)
                if ticket.update.set_running_or_notify_cancel():
                    batch.append(ticket)
                    seconds += ticket.turn.seconds
                if seconds >= POOL_SECONDS[self._device]:
                    break
            return batch

    def _decode(self, turns: list[Turn]) -> list[Update | Exception]:
        """If a batch fails, each turn is tried alone, so that only the one at fault fails."""
        jobs = [turn.job for turn in turns]
        before = [(copy.deepcopy(job.tally), job.segments[:], job.missing[:]) for job in jobs]
        try:
            return [*self.recognizer.take_turns(turns)]
        except Exception as error:
            if len(turns) == 1:
                return [error]
            logger.warning(f"A batch failed, and its requests are tried one by one: {error!r}")
        for turn, state in zip(turns, before, strict=True):
            turn.job.tally, turn.job.segments, turn.job.missing = state
            turn.readings.clear()
        return [result for turn in turns for result in self._decode([turn])]
