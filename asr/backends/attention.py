"""Scaled dot-product attention, by whichever of torch's operations is quickest for the shapes.

Queries, keys and values are (batch, heads, length, head width).
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.backends.probing import agrees, noise

# Up to this many queries, the scores are small enough for plain products to be the quicker.
FEW_QUERIES = 200
# With this many scores, a head repays the calls that it takes to work on it alone.
LARGE_HEAD_SCORES = 400 * 400


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """The values, weighted by each query and with heads joined: (batch, queries, width)."""
    batch, _, queries, _ = query.shape
    if not query.is_cpu:
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
    elif queries == 1 and _goes_by_bags(key, value):
        return _attend_once(query, key, value, bias)
    elif query.dtype != torch.bfloat16 and (queries > FEW_QUERIES or batch == 1):
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
    elif query.dtype == torch.bfloat16 and _goes_by_head(query, key, bias):
        return _attend_by_head(query, key, value, bias)
    else:
        # In bfloat16 or for few queries, plain products are faster than the fused kernel.
        mixed = attention_weights(query, key, bias) @ value
    return mixed.transpose(1, 2).flatten(2)


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None = None) -> Tensor:
    """(batch, heads, queries, keys)"""
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return (scores if bias is None else scores.add_(bias)).softmax(-1)


def _goes_by_head(query: Tensor, key: Tensor, bias: Tensor | None) -> bool:
    is_large = query.shape[2] * key.shape[2] >= LARGE_HEAD_SCORES
    is_bias_of_keys = bias is None or bias.shape[-2] == 1
    return is_large and is_bias_of_keys and not query.requires_grad and _works(_attend_by_head)


def _goes_by_bags(key: Tensor, value: Tensor) -> bool:
    return key.mT.is_contiguous() and value.is_contiguous() and _works(_attend_once)


@cache
def _works(kernel: Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]) -> bool:
    query, key, value = noise(1, 2, 1, 8), noise(1, 2, 8, 5).mT, noise(1, 2, 5, 8) + 1
    bias = noise(1, 1, 1, 5)
    dtype = torch.bfloat16 if kernel is _attend_by_head else torch.float32
    return agrees(
        kernel.__name__,
        lambda: kernel(query.to(dtype), key.to(dtype), value.to(dtype), bias.to(dtype)),
        lambda: (attention_weights(query, key, bias) @ value).transpose(1, 2).flatten(2),
    )


def _attend_by_head(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """To oneDNN a head is two linear layers with a softmax between, twice as fast as torch's."""
    batch, heads, queries, width = query.shape
    query, value = query * width**-0.5, value.mT.contiguous()
    mixed = query.new_empty(batch, queries, heads, width)
    for row, head in product(range(batch), range(heads)):
        key_bias = None if bias is None else bias[row, 0, 0]
        scores = F.linear(query[row, head].to_mkldnn(), key[row, head].contiguous(), key_bias)
        mixed[row, :, head] = F.linear(scores.softmax(1), value[row, head]).to_dense()
    return mixed.flatten(2)


def _attend_once(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """One query against a long memory, whose reading is all the work."""
    batch, heads, _, width = query.shape
    scores = _weighted_rows(query * width**-0.5, key.mT).view(batch, heads, 1, -1)
    weights = (scores if bias is None else scores.add_(bias)).softmax(3)
    return _weighted_rows(weights, value).view(batch, 1, -1)


def _weighted_rows(weights: Tensor, rows: Tensor) -> Tensor:
    """`weights @ rows`. An embedding bag reads at the memory's speed, and a product at a third."""
    bags = _bags(weights.numel(), weights.shape[3])
    return torch.embedding_bag(rows.flatten(0, 2), *bags, per_sample_weights=weights.flatten())[0]


@lru_cache(maxsize=8)
def _bags(count: int, size: int) -> tuple[Tensor, Tensor]:
    """Every row, and where each bag of them starts."""
    with torch.inference_mode(False):
        return torch.arange(count, dtype=torch.int32), torch.arange(0, count, size).int()
