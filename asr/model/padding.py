"""Which frames of a batch are real, and what they stand for."""

from typing import NamedTuple

import torch
from torch import Tensor

from asr.hardware import NON_BLOCKING


class FrameSample(NamedTuple):
    """Frames that stand in for a longer sequence. Both are (batch, frames), on the CPU."""

    positions: Tensor  # In the whole sequence
    weights: Tensor  # How many frames each counts as in attention, and 0 past a clip's length


class Padding:
    """Lengths stay on the CPU, so that reading them never waits for a GPU."""

    def __init__(self, lengths: Tensor, like: Tensor, sample: FrameSample | None = None) -> None:
        """`like` is any (batch, frames, ...) tensor that the lengths describe."""
        self.lengths = lengths
        self.keep: Tensor | None = None  # (batch, frames, 1) of ones and zeros
        self.bias: Tensor | None = None  # (batch, 1, 1, frames), to add to attention scores
        if lengths.min() < like.shape[1]:
            real = torch.arange(like.shape[1]) < lengths[:, None]
            self.keep = real.to(like.device, non_blocking=NON_BLOCKING).to(like.dtype)[:, :, None]
            self.bias = self.keep.log()[:, None, None, :, 0]
        if sample is not None:
            bias = sample.weights.log()[:, None, None]
            self.bias = bias.to(like.device, like.dtype, non_blocking=NON_BLOCKING)

    def zeroed(self, frames: Tensor) -> Tensor:
        """`frames`, (batch, frames, channels), as a convolution would see each clip alone."""
        return frames if self.keep is None else frames * self.keep
