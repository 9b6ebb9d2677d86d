"""Sharing a CPU's threads among tasks.

Threads that share one small operation mostly wait, for each other and for Python, and they wait
many times as long when another program has taken one of their cores. So work is cut into tasks for
a few workers where it can be, and an operation is shared only among the cores that are idle.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import psutil
import torch

from asr.cores import allowed_cores
from asr.hardware import using_threads

# More would mostly wait for Python, which runs one at a time. Further threads join their teams.
MOST_WORKERS = 4
NAME = "asr-worker"  # Of their threads, which start no workers of their own
LOAD_SECONDS = 0.3  # The system counts busy time in hundredths of a second.
BUSY_SHARE = 0.35  # A core counts as taken once other programs use this much of it.


class Load:
    """What other programs have lately used of the cores that this process may run on."""

    def __init__(self) -> None:
        self._last, self._taken = self._reading(), 0

    def idle_cores(self) -> int:
        then, before = self._last  # Once, as another thread may replace it
        if time.monotonic() - then >= LOAD_SECONDS:
            now, after = self._last = self._reading()
            self._taken = max(0, int((after - before) / (now - then) + 1 - BUSY_SHARE))
        return max(1, len(allowed_cores()) - self._taken)

    @staticmethod
    def _reading() -> tuple[float, float]:
        """The time, and the seconds that other programs have had so far."""
        allowed, by_core = allowed_cores(), enumerate(psutil.cpu_times(percpu=True))
        busy = sum(each.user + each.system for core, each in by_core if core in allowed)
        return time.monotonic(), busy - time.process_time()


_load = Load()


@contextmanager
def on_idle_cores(most_threads: int | None = None) -> Iterator[None]:
    """Run the block on no more of torch's threads than other programs leave cores for."""
    threads = torch.get_num_threads()
    with using_threads(min(threads, most_threads or threads, _load.idle_cores())):
        yield


class Workers:
    """At most so many, among which the calling thread's count of torch's threads is shared out.

    Their number ignores the load, so that work is always cut up in the same way.
    """

    def __init__(self, device: torch.device, most: int) -> None:
        self.threads = torch.get_num_threads()
        may_split = device.type == "cpu" and not threading.current_thread().name.startswith(NAME)
        self.count = max(1, min(most, self.threads, MOST_WORKERS)) if may_split else 1

    def map[Task, Result](
        self, work: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """The results in order. Each worker takes the next task when it is free."""
        if self.count == 1:
            with on_idle_cores():
                return list(map(work, tasks))
        return list(self.ahead(work, tasks, len(tasks)))

    def ahead[Task, Result](
        self, work: Callable[[Task], Result], tasks: Iterable[Task], most: int
    ) -> Generator[Result, None, None]:
        """The same as they are wanted, with so many more begun meanwhile."""
        threads = max(self.count, min(self.threads, _load.idle_cores()))
        pool, futures = _pool(os.getpid(), self.count, threads), deque[Future[Result]]()
        try:
            for task in tasks:
                futures.append(pool.submit(work, task))
                if len(futures) > most:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        finally:  # After an error or Ctrl-C, only the tasks under way are finished.
            wait([future for future in futures if not future.cancel()])


@cache
def _pool(process: int, workers: int, threads: int) -> ThreadPoolExecutor:
    """Threads that last keep their compiled kernels. They do not survive a fork."""
    pool, all_started = ThreadPoolExecutor(workers, NAME), threading.Barrier(workers)
    own_threads = torch.get_num_threads()

    def set_up(worker: int) -> None:
        torch.get_num_threads()  # A thread's first call would otherwise undo the next line.
        torch.set_num_threads((threads + worker) // workers)
        all_started.wait()

    list(pool.map(set_up, range(workers)))
    torch.set_num_threads(own_threads)  # New threads start with the last number that any has set.
    return pool
