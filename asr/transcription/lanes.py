"""Two lanes of work on a CPU, each with half of the threads.

Threads that share one small operation mostly wait, for each other and for Python. In two lanes,
one computes while the other runs Python.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

Task = TypeVar("Task")
Result = TypeVar("Result")

LANES = 2


def lane_count(device: torch.device) -> int:
    return LANES if device.type == "cpu" and torch.get_num_threads() % LANES == 0 else 1


def in_lanes(work: Callable[[Task], Result], lanes: Sequence[Sequence[Task]]) -> list[Result]:
    """The results of the first lane's tasks, and then those of the next lane's."""
    if len(lanes) == 1:
        return [work(task) for task in lanes[0]]
    abandoned = threading.Event()

    def run(tasks: Sequence[Task]) -> list[Result]:
        return [work(task) for task in tasks if not abandoned.is_set()]

    try:
        shares = _pool(os.getpid(), torch.get_num_threads()).map(run, lanes)
        return [result for share in shares for result in share]
    finally:
        abandoned.set()  # After an error or Ctrl-C, only the tasks under way are finished.


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Threads that last keep their compiled kernels. They do not survive a fork."""
    pool, all_started = ThreadPoolExecutor(LANES, "asr-lane"), threading.Barrier(LANES)

    def set_up(_: int) -> None:
        torch.get_num_threads()  # A thread's first call would otherwise undo the next line.
        torch.set_num_threads(threads // LANES)
        all_started.wait()

    list(pool.map(set_up, range(LANES)))
    torch.set_num_threads(threads)  # New threads start with the last number that any has set.
    return pool
