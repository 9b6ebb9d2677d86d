"""What the decoder remembers between steps. The caller owns it."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class DecoderState:
    """An utterance has one row for each of its beams, next to each other."""

    memory: list[Tensor]  # For each layer, (2, utterances, heads, frames, head width)
    memory_bias: Tensor | None  # (utterances, 1, 1, frames)
    order: list[int]  # The utterance at each place of the memory, which a search shuffles
    cache: Tensor | None = None  # (layers, 2, rows, heads, capacity, head width)
    length: int = 0  # Tokens read so far
    # If a list, it gains each layer's cross-attention: (utterances, heads, queries, frames).
    watched: list[Tensor] | None = None

    def restarted(self, memory_bias: Tensor | None) -> "DecoderState":
        """A state before any token, on the same memory."""
        return DecoderState(self.memory, memory_bias, self.order)

    def of_utterance(self, utterance: int, frames: int) -> "DecoderState":
        """A state before any token, on the first frames of one utterance."""
        place = self.order.index(utterance)
        memory = [layer[:, place : place + 1, :, :frames] for layer in self.memory]
        return DecoderState(memory, None, [0])

    def reserve(self, rows: int, capacity: int) -> None:
        """Make room to read `capacity` tokens a step at a time, starting from none."""
        _, _, heads, _, head_width = self.memory[0].shape
        self.cache = self.memory[0].new_empty(
            len(self.memory), 2, rows, heads, capacity, head_width
        )
        self.length = 0

    def select(self, rows: Tensor) -> None:
        """Row `i` carries on from row `rows[i]`. Only rows that change place are copied."""
        assert self.cache is not None
        targets = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        filled = self.cache[:, :, :, :, : self.length]
        filled[:, :, targets] = filled[:, :, rows[targets]]
        self.cache = self.cache[:, :, : len(rows)]

    def select_utterances(self, places: list[int]) -> None:
        """Go on with these utterances. Each stays put, or swaps with one that is left out."""
        for target, source in enumerate(places):
            if target != source:
                self.order[target], self.order[source] = self.order[source], self.order[target]
                for layer in self.memory:
                    left_out = layer[:, target].clone()
                    layer[:, target] = layer[:, source]
                    layer[:, source] = left_out
        self.memory = [layer[:, : len(places)] for layer in self.memory]
        if self.memory_bias is not None:
            self.memory_bias = self.memory_bias[places]
