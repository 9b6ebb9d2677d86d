"""Dropout that is cheap on a CPU."""

from functools import cache

import torch
from torch import Tensor, nn

from asr.model.randomness import generator

POOL_SIZE = 1 << 22


class Dropout(nn.Dropout):
    """Takes its mask from a random place in a long one that was drawn once.

    On a CPU, drawing a fresh mask takes longer than the matrix product before it.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        size = input.numel()
        if not input.is_cpu:
            return super().forward(input)
        if size > POOL_SIZE // 2:
            kept = torch.empty_like(input).bernoulli_(1 - self.p, generator=generator())
            return input * kept.div_(1 - self.p)
        start = int(torch.randint(POOL_SIZE - size, (), generator=generator()))
        return input * _mask_pool(self.p, input.dtype)[start : start + size].view(input.shape)


@cache
def _mask_pool(probability: float, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(POOL_SIZE, generator=torch.Generator().manual_seed(0)) >= probability
    return (kept / (1 - probability)).to(dtype)
