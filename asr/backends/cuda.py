"""CUDA graphs, as a GPU runs small kernels faster than Python launches them, and true float32."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from asr.backends.probing import agrees, noise


def capture(step: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """A function that runs the kernels of `step` again, on the same tensors.

    Libraries set up on their first call, so `step` also runs once for real.
    """
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        step()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            result = step()
        finally:
            graph.capture_end()
    torch.cuda.current_stream(device).wait_stream(stream)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


@cache
def can_capture(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    values = noise(8).to(device)
    return agrees("CUDAGraph", lambda: capture(values.exp, device)(), values.exp)


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN's float32 convolutions keep only 10 bits by default, and products do if asked to."""
    kinds: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    before = [kind.fp32_precision for kind in kinds]
    try:
        for kind in kinds:
            kind.fp32_precision = "ieee"
        yield
    finally:
        for kind, precision in zip(kinds, before, strict=True):
            kind.fp32_precision = precision


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)
