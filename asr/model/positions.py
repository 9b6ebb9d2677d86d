"""Telling attention where each frame or token stands."""

from functools import lru_cache

import torch
from torch import Tensor, nn

from asr.hardware import NON_BLOCKING


class Positions(nn.Module):
    """Adds rows of a stored table or, if `rows` is 0, of sinusoids that never run out."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(sinusoids(rows, width)) if rows else None

    def forward(
        self, sequence: Tensor, end: int = 0, positions: slice | Tensor | None = None
    ) -> Tensor:
        """The sequence stands at `positions`, which lie before `end`. By default it starts at 0."""
        end, width = end or sequence.shape[1], sequence.shape[2]
        table: Tensor | None = self.table
        if table is None:
            table = _placed_sinusoids(1 << end.bit_length(), width, sequence.dtype, sequence.device)
        return sequence + table[slice(end) if positions is None else positions]


def sinusoids(rows: int, width: int) -> Tensor:
    """Sines and then cosines, with wavelengths from 2π to 10,000 · 2π positions."""
    frequencies = torch.logspace(0, -4, width // 2, device="cpu")
    angles = torch.arange(rows, device="cpu")[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


@lru_cache(maxsize=64)
def _placed_sinusoids(rows: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return sinusoids(rows, width).to(device, dtype, non_blocking=NON_BLOCKING)
