"""Multi-head attention. Queries, keys and values are (batch, heads, length, head width)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    watched: list[Tensor] | None = None,
) -> Tensor:
    """The values, weighted by each query and with heads joined: (batch, queries, width).

    The weights are added to `watched`.
    """
    if watched is not None or (query.is_cpu and query.dtype == torch.bfloat16):
        # Here plain products are two to four times as fast as the fused kernel.
        scores = (query * query.shape[3] ** -0.5) @ key.mT
        weights = (scores if bias is None else scores.add_(bias)).softmax(3)
        if watched is not None:
            watched.append(weights)
        mixed = weights @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
    return mixed.transpose(1, 2).flatten(2)


def split_heads(projected: Tensor, parts: int, heads: int) -> Tensor:
    """From (batch, length, parts · width) to (parts, batch, heads, length, head width)."""
    return projected.unflatten(2, (parts, heads, -1)).permute(2, 0, 3, 1, 4).contiguous()


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, sequence: Tensor, bias: Tensor | None, cache: Tensor | None = None) -> Tensor:
        """`cache` holds earlier keys and values, and ends with room for this sequence's."""
        projected = split_heads(self.query_key_value(sequence), 3, self.heads)
        query, key, value = projected
        if cache is not None:
            cache[:, :, :, -sequence.shape[1] :] = projected[1:]
            key, value = cache
        return self.output(attend(query, key, value, bias))


class CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def remember(self, encoded: Tensor) -> Tensor:
        """The keys and values of the encoder's output, which every step reads."""
        return split_heads(self.key_value(encoded), 2, self.heads)

    def forward(
        self, sequence: Tensor, memory: Tensor, bias: Tensor | None, watched: list[Tensor] | None
    ) -> Tensor:
        key, value = memory
        # The beams of an utterance become extra queries on its one memory.
        by_utterance = self.query(sequence).view(len(key), -1, sequence.shape[2])
        query = split_heads(by_utterance, 1, self.heads).squeeze(0)
        return self.output(attend(query, key, value, bias, watched)).view_as(sequence)
