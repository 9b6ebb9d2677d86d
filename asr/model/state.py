"""What the decoder remembers between steps. The caller owns it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asr.backends.attention import SCALE_BYTES, rounded_rows, widened


class Memory(NamedTuple):
    """What one layer's cross-attention reads: (utterances, heads, frames, head width).

    If it is rounded to bytes, each channel of the keys and each frame of the values has a scale
    after it.
    """

    key: Tensor
    value: Tensor

    @property
    def is_rounded(self) -> bool:
        return self.key.dtype == torch.uint8

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.key), self.key.shape[1], self.value.shape[2], self.key.shape[3]

    def new_empty(self, shape: tuple[int, ...]) -> Tensor:
        """For the numbers that meet it."""
        return self.key.new_empty(shape, dtype=torch.float32 if self.is_rounded else None)

    def head_keys(self, utterance: int, head: int) -> Tensor:
        """(frames, head width)"""
        key = self.key[utterance, head]
        return widened(key.T).T if self.is_rounded else key

    @classmethod
    def empty(cls, shape: tuple[int, int, int, int], like: Tensor, *, rounded: bool) -> "Memory":
        """Laid out to be read a step at a time."""
        if not like.is_cpu:
            return cls(*like.new_empty(2, *shape))
        utterances, heads, frames, width = shape
        dtype, extra = (torch.uint8, SCALE_BYTES) if rounded else (like.dtype, 0)

        def table(rows: int, columns: int) -> Tensor:
            # numpy asks the kernel for huge pages, which are up to ten times as quick to touch.
            sizes = utterances, heads, rows, (columns + extra) * dtype.itemsize
            return torch.from_numpy(np.empty(sizes, np.uint8)).view(dtype)

        return cls(table(width, frames).mT, table(frames, width))

    def fill(self, utterances: slice, part: "Memory", lengths: Tensor) -> None:
        if self.is_rounded:
            self._fill_rounded(utterances, part, lengths)
            return
        for whole, given in zip(self, part, strict=True):
            whole[utterances, :, : given.shape[2]] = given
            whole[utterances, :, given.shape[2] :] = 0

    def _fill_rounded(self, utterances: slice, part: "Memory", lengths: Tensor) -> None:
        """Each utterance alone, so that no padding has a say in a scale."""
        rows = zip(self.key[utterances].mT, self.value[utterances], *part, strict=True)
        for (keys, values, new_keys, new_values), length in zip(
            rows, lengths.tolist(), strict=True
        ):
            channels = rounded_rows(new_keys[:, :length].mT)
            keys[..., :length], keys[..., length:] = channels[..., :length], 0
            keys[..., -SCALE_BYTES:] = channels[..., length:]
            values[:, :length], values[:, length:] = rounded_rows(new_values[:, :length]), 0


@dataclass
class DecoderState:
    """An utterance has one row for each of its beams, next to each other."""

    memory: list[Memory]  # For each layer
    memory_bias: Tensor | None  # (utterances, 1, 1, frames)
    order: list[int]  # The utterance at each index of the memory, which a search shuffles
    cache: Tensor | None = None  # (layers, 2, rows, heads, capacity, head width)
    # What each token asked of the memory, which shows its time: (layers, rows, capacity, width)
    queries: Tensor | None = None
    length: int = 0  # Tokens read so far
    positions: slice | Tensor | None = None  # Those of the tokens that are being read

    def restarted(self) -> "DecoderState":
        """A state before any token, on the same memory."""
        return DecoderState(self.memory, self.memory_bias, self.order)

    def reserve(self, rows: int, capacity: int) -> None:
        """Make room to read `capacity` tokens a step at a time, starting from none."""
        key = self.memory[0].key
        layers, heads, width = len(self.memory), key.shape[1], key.shape[3]
        if key.is_cpu:
            # In bfloat16 it would compile a kernel for every length that the text passes through.
            # Stored token by token, the part that is filled lies together.
            stored = key.new_empty(layers, 2, capacity, rows, heads, width, dtype=torch.float32)
            self.cache = stored.movedim(2, 4)
        else:
            self.cache = key.new_empty(layers, 2, rows, heads, capacity, width)
        self.length = 0

    def keep_queries(self, rows: int, capacity: int) -> None:
        _, heads, _, width = self.memory[0].shape
        shape, key = (len(self.memory), rows, capacity, heads * width), self.memory[0].key
        self.queries = key.new_empty(shape, dtype=torch.half if self.memory[0].is_rounded else None)

    def advance(self, count: int) -> Tensor | None:
        """Start on `count` more tokens. Gives the bias that hides from each the ones after it."""
        start, self.length = self.length, self.length + count
        self.positions = slice(start, self.length)
        if count == 1:
            return None
        like = self.memory[0] if self.cache is None else self.cache
        return like.new_empty((count, self.length)).fill_(-torch.inf).triu_(start + 1)

    def remember(self, layer: int, keys_and_values: Tensor) -> Tensor:
        """Those of the new tokens go in, and those of all tokens come out."""
        if self.cache is None:
            return keys_and_values
        filled = self.cache[layer, :, :, :, : self.length]
        filled[:, :, :, self.positions] = keys_and_values
        return filled

    def note_queries(self, layer: int, queries: Tensor) -> None:
        if self.queries is not None:
            self.queries[layer, :, self.positions] = queries

    def select(self, rows: Tensor) -> None:
        """Row `i` carries on from row `rows[i]`. Only rows that move are copied."""
        assert self.cache is not None
        targets = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        sources = rows[targets]
        filled = self.cache[:, :, :, :, : self.length]
        filled[:, :, targets] = filled[:, :, sources]
        self.cache = self.cache[:, :, : len(rows)]
        if self.queries is not None:
            self.queries[:, targets, : self.length] = self.queries[:, sources, : self.length]
            self.queries = self.queries[:, : len(rows)]

    def select_utterances(self, indices: list[int]) -> None:
        """Go on with these utterances. Each stays put, or swaps with one that is left out."""
        swaps = {target: source for target, source in enumerate(indices) if target != source}
        swaps |= {source: target for target, source in swaps.items()}
        if swaps:
            self.order[:] = [
                self.order[swaps.get(index, index)] for index in range(len(self.order))
            ]
            device = self.memory[0].key.device
            targets, sources = torch.tensor([*swaps.items()], device=device).T.contiguous()
            tensors = [tensor for layer in self.memory for tensor in layer]
            for tensor in tensors if self.memory_bias is None else [*tensors, self.memory_bias]:
                stored = (tensor if tensor.is_contiguous() else tensor.mT).flatten(1)
                if stored.shape[1] * stored.itemsize % 8 == 0:
                    stored = stored.view(torch.int64)  # These two copy a number at a time.
                stored.index_copy_(0, targets, stored.index_select(0, sources))
        self.memory = [
            Memory(key[: len(indices)], value[: len(indices)]) for key, value in self.memory
        ]
        if self.memory_bias is not None:
            self.memory_bias = self.memory_bias[: len(indices)]


@dataclass
class StaticState(DecoderState):
    """Every step has the same shapes: it reads the whole cache, and its position is a tensor."""

    def advance(self, count: int) -> Tensor:
        assert isinstance(self.positions, Tensor) and self.cache is not None
        self.positions += 1
        written = torch.arange(self.length, device=self.positions.device) <= self.positions
        return written.to(self.cache.dtype).log()[None, None, None]
