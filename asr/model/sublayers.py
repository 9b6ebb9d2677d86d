"""The parts that encoder and decoder blocks are built from, apart from attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from asr.model.config import ModelConfig
from asr.model.dropout import Dropout
from asr.model.padding import Padding

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu_,
    "gelu": F.gelu,
    "silu": partial(F.silu, inplace=True),
}


class Residual(nn.Module):
    """A sublayer on a skip connection, normalized before it or after the sum."""

    def __init__(self, layer: nn.Module, config: ModelConfig) -> None:
        super().__init__()
        self.layer = layer
        self.norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)
        self.norm_first = config.norm == "pre"

    def forward(self, sequence: Tensor, *context: Any) -> Tensor:
        change = self.layer(self.norm(sequence) if self.norm_first else sequence, *context)
        total = sequence + (self.dropout(change) if self.training else change)
        return total if self.norm_first else self.norm(total)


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
        self.depthwise = nn.Conv2d(width, width, (size, 1), padding=(size // 2, 0), groups=width)
        self.norm = nn.LayerNorm(width) if has_norm else nn.Identity()
        self.output = nn.Linear(width, width)

    def forward(self, frames: Tensor, padding: Padding) -> Tensor:
        frames = padding.zeroed(F.glu(self.gated(frames)))
        # Seen as an image one pixel wide, the frames are already in channels-last order.
        image = self.depthwise(frames.unsqueeze(2).permute(0, 3, 1, 2))
        return self.output(F.silu(self.norm(image.permute(0, 2, 3, 1).squeeze(2))))
