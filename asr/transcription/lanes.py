"""Two lanes of work on a CPU, each with half of the threads.

Threads that share one small operation mostly wait, for each other and for Python. In two lanes,
one computes while the other runs Python.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

Share = TypeVar("Share")
Result = TypeVar("Result")

LANES = 2


def lane_count(device: torch.device) -> int:
    return LANES if device.type == "cpu" and torch.get_num_threads() % LANES == 0 else 1


def in_lanes(work: Callable[[Share], Result], shares: Sequence[Share]) -> list[Result]:
    if len(shares) < 2:
        return [work(share) for share in shares]
    threads = torch.get_num_threads()

    def with_own_threads(share: Share) -> Result:
        torch.get_num_threads()  # A thread's first call would otherwise undo the next line.
        torch.set_num_threads(threads // LANES)
        return work(share)

    try:
        return list(_pool(os.getpid()).map(with_own_threads, shares))
    finally:
        torch.set_num_threads(threads)  # New threads start with the last number that any has set.


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads that last keep their compiled kernels. They do not survive a fork."""
    return ThreadPoolExecutor(LANES, thread_name_prefix="asr-lane")
