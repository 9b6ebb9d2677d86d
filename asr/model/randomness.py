"""Where training draws its masks from on a CPU, so that threads need not share a generator."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_own: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


def generator() -> torch.Generator | None:
    """None stands for torch's default."""
    return _own.get()


@contextmanager
def own_generator(seed: int) -> Iterator[None]:
    token = _own.set(torch.Generator().manual_seed(seed))
    try:
        yield
    finally:
        _own.reset(token)
