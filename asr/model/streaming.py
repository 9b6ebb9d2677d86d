"""What lets an encoder read a chunk at a time: a mask for training, and a cache for a stream."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from asr.hardware import NON_BLOCKING
from asr.model.config import ModelConfig
from asr.model.randomness import generator

# A chunk attends to itself and to this many frames before it, which bounds the cache.
LEFT_FRAMES = 64
# In training, this share of the batches is read whole, and the rest in chunks of 160 to 960 ms.
FULL_CONTEXT_SHARE, CHUNK_FRAMES = 0.4, range(4, 25)
# Unlike -inf, it leaves a frame of padding something to attend to, and so no NaN.
HIDDEN = -1e4


def random_chunk_frames() -> int:
    """Dynamic chunk training (Zhang et al., 2020). 0 is the whole clip."""
    if torch.rand((), generator=generator()) < FULL_CONTEXT_SHARE:
        return 0
    return int(torch.randint(CHUNK_FRAMES.start, CHUNK_FRAMES.stop, (), generator=generator()))


def chunk_bias(frames: Tensor, chunk_frames: int) -> Tensor:
    """(queries, keys), to add to the attention scores of (batch, frames, width)."""
    keys = torch.arange(frames.shape[1], device=frames.device)
    starts = (keys - keys % chunk_frames)[:, None]
    is_hidden = (keys < starts - LEFT_FRAMES) | (keys >= starts + chunk_frames)
    return is_hidden.to(frames.dtype) * HIDDEN


class EncoderCache(NamedTuple):
    """What some streams keep of their past. Encoding a chunk updates it in place."""

    offsets: Tensor  # (streams,) on the CPU: the frames that each has had
    features: Tensor  # (streams, subsampling factor, mels)
    keys_and_values: Tensor  # (streams, layers, 2, heads, LEFT_FRAMES, head width)
    convolution_inputs: Tensor  # (streams, layers, kernel size - 1, width)

    @classmethod
    def empty(cls, config: ModelConfig, mels: int, like: Tensor) -> "EncoderCache":
        """That of one stream, before its first chunk."""
        layers, heads, width = config.encoder_layers, config.heads, config.width
        return cls(
            torch.zeros(1, dtype=torch.long),
            like.new_zeros(1, config.subsampling_factor, mels),
            like.new_zeros(1, layers, 2, heads, LEFT_FRAMES, width // heads),
            like.new_zeros(1, layers, config.kernel_size - 1, width),
        )

    @classmethod
    def joined(cls, caches: Sequence["EncoderCache"]) -> "EncoderCache":
        return cls(*map(torch.cat, zip(*caches, strict=True)))

    def row(self, index: int) -> "EncoderCache":
        """A copy, so that an idle stream keeps no whole batch alive."""
        return EncoderCache(*(part[index : index + 1].clone() for part in self))

    def bias(self, chunk: Tensor) -> Tensor:
        """(streams, 1, 1, keys), which hides what a young stream has not filled yet."""
        is_unfilled = torch.arange(-LEFT_FRAMES, chunk.shape[1]) < -self.offsets[:, None]
        return (is_unfilled * HIDDEN).to(chunk, non_blocking=NON_BLOCKING)[:, None, None]

    def remember(self, layer: int, keys_and_values: Tensor) -> Tensor:
        """Those of the chunk go in, and they come out with those of the frames before it."""
        return after(self.keys_and_values[:, layer].transpose(0, 1), keys_and_values)


def after(past: Tensor, new: Tensor) -> Tensor:
    """Both, joined in time, which is the last dimension but one. `past` moves on to their end."""
    both = torch.cat([past, new], dim=-2)
    past.copy_(both[..., new.shape[-2] :, :])
    return both
