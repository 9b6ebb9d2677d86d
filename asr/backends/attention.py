"""Scaled dot-product attention, by whichever of torch's operations is quickest for the shapes.

Queries, keys and values are (batch, heads, length, head width), unless they are rounded.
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
# Rounded rows are read once for each query. Past this many, it is quicker to widen them first.
ROUNDED_QUERIES = 12
SCALE_BYTES = 8  # Follow each rounded row


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """The values, weighted by each query and with heads joined: (batch, queries, width)."""
    batch, _, queries, _ = query.shape
    if not query.is_cpu:
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
    elif key.dtype == torch.uint8 and queries > ROUNDED_QUERIES:
        mixed = attention_weights(query.float(), widened(key.mT).mT, bias) @ widened(value)
        mixed = mixed.to(query.dtype)
    elif key.dtype == torch.uint8:
        return _attend_by_bags(query.float(), key, value, bias).to(query.dtype)
    elif queries == 1 and _goes_by_bags(key, value):
        return _attend_by_bags(query, key, value, bias)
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
    return key.mT.is_contiguous() and value.is_contiguous() and _works(_attend_by_bags)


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


def _attend_by_bags(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """A few queries against a long memory, whose reading is all the work."""
    scores = _weighted_rows(query * query.shape[3] ** -0.5, key.mT)
    weights = (scores if bias is None else scores.add_(bias)).softmax(3)
    return _weighted_rows(weights, value).transpose(1, 2).flatten(2)


def _weighted_rows(weights: Tensor, rows: Tensor) -> Tensor:
    """`weights @ rows`. An embedding bag reads at the memory's speed, and a product at a third."""
    batch, heads, queries, size = weights.shape
    table, bags = rows.flatten(0, 2), _bags(batch * heads, queries, size)
    if rows.dtype == torch.uint8:
        add_up = torch.ops.quantized.embedding_bag_byte_rowwise_offsets.default
        sums = add_up(table, *bags, per_sample_weights=weights.flatten())
    else:
        sums = torch.embedding_bag(table, *bags, per_sample_weights=weights.flatten())[0]
    return sums.view(batch, heads, queries, -1)


@lru_cache(maxsize=8)
def _bags(heads: int, queries: int, size: int) -> tuple[Tensor, Tensor]:
    """Each head's rows once for each of its queries, and where each bag of them starts."""
    with torch.inference_mode(False):
        rows = torch.arange(heads * size, dtype=torch.int32).view(heads, 1, size)
        starts = torch.arange(0, heads * queries * size, size, dtype=torch.int32)
        return rows.expand(-1, queries, -1).flatten(), starts


def rounded_rows(rows: Tensor) -> Tensor:
    """Each as a byte for each value, and then its scale and its least value."""
    floats = rows.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
    return torch.ops.quantized.embedding_bag_byte_prepack(floats)


def widened(rows: Tensor) -> Tensor:
    """Undoes `rounded_rows`."""
    return torch.ops.quantized.embedding_bag_byte_unpack(rows.contiguous())


@cache
def can_round_memory() -> bool:
    weights, rows = noise(1, 2, 3, 5), noise(1, 2, 5, 8)
    return agrees(
        "embedding_bag_byte",
        lambda: _weighted_rows(weights, rounded_rows(widened(rounded_rows(rows)))),
        lambda: weights @ rows,
    )
