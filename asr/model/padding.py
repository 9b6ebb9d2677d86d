"""Which frames of a batch are real."""

import torch
from torch import Tensor

# Attention parks on a few frames of silence. At its full weight, one that was sampled takes over.
SAMPLE_TRUST = 0.75


class Padding:
    """Lengths stay on the CPU, so that reading them never waits for a GPU."""

    def __init__(self, lengths: Tensor, like: Tensor) -> None:
        """`like` is any (batch, frames, ...) tensor that the lengths describe."""
        self.lengths = lengths
        self.keep: Tensor | None = None  # (batch, frames, 1) of ones and zeros
        self.bias: Tensor | None = None  # (batch, 1, 1, frames), to add to attention scores
        if lengths.min() < like.shape[1]:
            real = torch.arange(like.shape[1]) < lengths[:, None]
            self.keep = real.to(like.device, non_blocking=True).to(like.dtype)[:, :, None]
            self.bias = self.keep.log()[:, None, None, :, 0]

    def spread(self, stride: int, total: int, like: Tensor) -> Tensor:
        """Space the last frames of each clip about `stride` apart, so that it reaches `total`.
        Gives the position of every frame, and has attention weigh the spaced ones more.

        Frames of silence differ only in their positions, so a sample of them will do for all.
        """
        count = ((total - self.lengths[:, None]) // (stride - 1)).clamp(min=1)
        first = self.lengths[:, None] - count
        spacing = (total - first) / count
        places = torch.arange(like.shape[1]).expand(len(first), -1)
        is_spread = places >= first
        spread = (first - 1 + (places - first + 1) * spacing).round().long().clamp(max=total - 1)
        weights = (spacing**SAMPLE_TRUST).where(is_spread, 1) * (places < self.lengths[:, None])
        self.bias = weights.log()[:, None, None].to(like.device, like.dtype, non_blocking=True)
        return spread.where(is_spread, places).to(like.device, non_blocking=True)

    def zeroed(self, frames: Tensor) -> Tensor:
        """`frames`, (batch, frames, channels), as a convolution would see each clip alone."""
        return frames if self.keep is None else frames * self.keep
