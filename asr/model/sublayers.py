"""The parts that encoder and decoder blocks are built from, apart from attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from asr.model.config import ModelConfig
from asr.model.dropout import Dropout
from asr.model.padding import Padding
from asr.model.power_norm import PowerNorm
from asr.model.streaming import after

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu_,
    "gelu": F.gelu,
    "silu": partial(F.silu, inplace=True),
}


def new_norm(config: ModelConfig) -> nn.Module:
    return PowerNorm(config.width) if config.norm == "power" else nn.LayerNorm(config.width)


class Residual(nn.Module):
    """A sublayer on a skip connection, normalized before it or after the sum."""

    def __init__(self, layer: nn.Module, config: ModelConfig) -> None:
        super().__init__()
        self.layer = layer
        self.norm = new_norm(config)
        self.dropout = Dropout(config.dropout)
        self.norm_first = config.norm != "post"

    def forward(self, sequence: Tensor, *context: Any) -> Tensor:
        change = self.layer(self.norm(sequence) if self.norm_first else sequence, *context)
        total = sequence + (self.dropout(change) if self.training else change)
        return total if self.norm_first else self.norm(total)

    def fold_norm(self) -> None:
        first = next(self.layer.children())  # A sublayer's first part is the one that reads it.
        if isinstance(self.norm, PowerNorm) and isinstance(first, nn.Linear):
            self.norm.fold_into_next(first)
            self.norm = nn.Identity()


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.expand = nn.Linear(config.width, config.feed_forward)
        self.activation = ACTIVATIONS[config.activation]
        self.dropout = Dropout(config.dropout)
        self.output = nn.Linear(config.feed_forward, config.width)

    def forward(self, sequence: Tensor) -> Tensor:
        # Flat rows keep the product from being a view, which an in-place activation must copy.
        hidden = self.activation(self.expand(sequence.flatten(0, 1)))
        return self.output(self.dropout(hidden)).view_as(sequence)


class ConvolutionModule(nn.Module):
    """The Conformer's gated depthwise convolution, with a norm that ignores batch mates."""

    def __init__(self, config: ModelConfig, *, has_norm: bool = True) -> None:
        super().__init__()
        width, size = config.width, config.kernel_size
        self.gated = nn.Linear(width, 2 * width)
        self.causal_padding = size - 1 if config.streaming else 0
        both_sides = 0 if config.streaming else size // 2
        self.depthwise = nn.Conv2d(width, width, (size, 1), padding=(both_sides, 0), groups=width)
        self.norm = new_norm(config) if has_norm else nn.Identity()
        self.output = nn.Linear(width, width)

    def forward(self, frames: Tensor, padding: Padding, past: Tensor | None = None) -> Tensor:
        """`past` is a stream's cache for this layer."""
        frames = F.glu(self.gated(frames))
        if past is not None:
            frames = after(past, frames)
        elif self.causal_padding:
            frames = F.pad(frames, (0, 0, self.causal_padding, 0))
        else:
            frames = padding.zeroed(frames)
        # Seen as an image one pixel wide, the frames are already in channels-last order.
        image = self.depthwise(frames.unsqueeze(2).permute(0, 3, 1, 2))
        return self.output(F.silu(self.norm(image.permute(0, 2, 3, 1).squeeze(2))))

    def fold_norm(self) -> None:
        if isinstance(self.norm, PowerNorm):
            self.norm.fold_into_previous(self.depthwise)
            self.norm = nn.Identity()


def fold_norms(network: nn.Module) -> None:
    """Make each PowerNorm a part of the weights beside it, for inference."""
    for module in list(network.modules()):
        if isinstance(module, Residual | ConvolutionModule):
            module.fold_norm()
