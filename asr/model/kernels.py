"""Scaled dot-product attention, by whichever of torch's operations is quickest for the shapes.

Queries, keys and values are (batch, heads, length, head width).
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

# A CPU works on this many scores at a time, so that they stay in its cache.
CPU_SCORES = 1 << 20
FEW_QUERIES = 16


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """The values, weighted by each query and with heads joined: (batch, queries, width)."""
    is_large = query.shape[:3].numel() * key.shape[2] > CPU_SCORES // 4
    if not query.is_cpu:
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
    elif query.shape[2] == 1 and key.mT.is_contiguous() and value.is_contiguous():
        mixed = _attend_once(query, key, value, bias)
    elif query.dtype != torch.bfloat16 and (query.shape[2] > FEW_QUERIES or len(query) == 1):
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
    elif query.dtype == torch.bfloat16 and is_large and not query.requires_grad:
        mixed = _attend_in_blocks(query, key, value, bias)
    else:
        # In bfloat16 or for few queries, plain products are several times as fast as the kernel.
        mixed = attention_weights(query, key, bias) @ value
    return mixed.transpose(1, 2).flatten(2)


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None = None) -> Tensor:
    """(batch, heads, queries, keys)"""
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return (scores if bias is None else scores.add_(bias)).softmax(-1)


def _attend_in_blocks(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """A few heads at a time, with oneDNN's softmax, which is three times as fast as torch's."""
    batch, heads, queries, width = query.shape
    query, key, value = (part.flatten(0, 1) for part in (query * width**-0.5, key, value))
    if bias is not None:
        # Padding comes last, so the keys before it need no pass of their own.
        biased = slice(int(bias.flatten(0, -2).any(0).byte().argmax()), None)
        bias = bias.expand(batch, heads, -1, -1).flatten(0, 1)[:, :, biased]
    mixed = query.new_empty(query.shape)
    step = max(1, CPU_SCORES // (queries * key.shape[1]))
    for block in (slice(start, start + step) for start in range(0, len(query), step)):
        scores = query[block] @ key[block].mT
        if bias is not None:
            scores[:, :, biased].add_(bias[block])
        torch.bmm(scores.to_mkldnn().softmax(2).to_dense(), value[block], out=mixed[block])
    return mixed.view(batch, heads, queries, width)


def _attend_once(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """One query against a long memory, whose reading is all the work."""
    scores = _weighted_rows(query * query.shape[3] ** -0.5, key.mT)
    return _weighted_rows((scores if bias is None else scores.add_(bias)).softmax(3), value)


def _weighted_rows(weights: Tensor, rows: Tensor) -> Tensor:
    """`weights @ rows`. An embedding bag reads at the memory's speed, and a product at a third."""
    count, size = weights.numel(), weights.shape[3]
    places = _counting(1 << count.bit_length())
    sums, *_ = torch.embedding_bag(
        rows.flatten(0, 2),
        places[:count],
        places[:count:size],
        per_sample_weights=weights.flatten(),
    )
    return sums.view(*weights.shape[:3], -1)


@lru_cache(maxsize=24)
def _counting(count: int) -> Tensor:
    with torch.inference_mode(False):
        return torch.arange(count, dtype=torch.int32)
