"""Edit counts in torch, equal to those of `edit_distance`.

The host only joins the texts into one buffer. Splitting, sorting and padding happen on the
device, because in Python they would take longer than the alignment.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asr.metrics import edit_distance
from asr.metrics.counts import Integers, count_table, lengths_of
from asr.metrics.edit_distance import GPU_CHARACTERS

# These two bound the device's memory.
_CHUNK_CHARACTERS = 1 << 26
_MOST_BUCKET_CELLS = 1 << 25
# A step over fewer cells than this costs only its kernel launches, so padding is free.
_FREE_BUCKET_CELLS = 1 << 21
# Beyond that, a bucket takes the pairs that fill at least this share of its width.
_LEAST_FILL = 0.7
# Tokens are compared for this many diagonals of the table at once, to save kernel launches.
_BLOCK_DIAGONALS = 32

# So many texts are joined at a time, in memory that is used again and so is in the cache.
_JOINED_TEXTS = 4096

_INTEGER_TYPES = torch.int16, torch.int32, torch.int64
_LAST_SPACE = ord("\N{IDEOGRAPHIC SPACE}")
_IS_SPACE = torch.tensor([chr(code).isspace() for code in range(_LAST_SPACE + 2)])


@dataclass(frozen=True, slots=True)
class _Sequences:
    tokens: Tensor  # Every sequence, end to end.
    starts: Tensor
    lengths: Tensor

    def __getitem__(self, rows: Tensor) -> "_Sequences":
        return _Sequences(self.tokens, self.starts[rows], self.lengths[rows])

    def padded(self) -> Tensor:
        """(sequences, longest). The padding is whatever follows, as no result depends on it."""
        columns = torch.arange(int(self.lengths.max()), device=self.tokens.device)
        return self.tokens[(self.starts[:, None] + columns).clamp_(max=len(self.tokens) - 1)]


@torch.inference_mode()
def count_edits(
    references: list[str], hypotheses: list[str], by_word: bool, device: torch.device
) -> Integers:
    """A `count_table` over words or characters."""
    reference_lengths, hypothesis_lengths = lengths_of(references), lengths_of(hypotheses)
    if max(reference_lengths.max(initial=0), hypothesis_lengths.max(initial=0)) > GPU_CHARACTERS:
        return edit_distance.count_edits(references, hypotheses, by_word)
    chunk_of = np.cumsum(reference_lengths + hypothesis_lengths) // _CHUNK_CHARACTERS
    edges = np.flatnonzero(np.diff(chunk_of, prepend=-1, append=-1))
    tables = [np.zeros((0, 4), np.int64)]
    for start, stop in pairwise(edges.tolist()):
        reference = _characters(references[start:stop], reference_lengths[start:stop], device)
        hypothesis = _characters(hypotheses[start:stop], hypothesis_lengths[start:stop], device)
        if by_word:
            reference, hypothesis = _words(reference), _words(hypothesis)
        edits = reference.lengths.new_empty(2, stop - start)
        said, heard = _without_common_ends(reference, hypothesis)
        for rows in _buckets(torch.maximum(said.lengths, heard.lengths)):
            edits[:, rows] = _errors_and_substitutions(said[rows], heard[rows])
        columns = torch.vstack([reference.lengths, hypothesis.lengths, edits])
        tables.append(count_table(*columns.cpu().numpy()))
    return np.concatenate(tables)


def _characters(texts: list[str], lengths: Integers, device: torch.device) -> _Sequences:
    """Code points, with a space after each text."""
    parts = []
    for start in range(0, len(texts), _JOINED_TEXTS):
        joined = " ".join([*texts[start : start + _JOINED_TEXTS], ""])
        encoding, dtype = ("ascii", torch.uint8) if joined.isascii() else ("utf-32-le", torch.int32)
        codes = torch.frombuffer(bytearray(joined, encoding, "surrogatepass"), dtype=dtype)
        parts.append(codes.to(device))
    sizes = torch.from_numpy(lengths).to(device)
    return _Sequences(torch.cat(parts), (sizes + 1).cumsum(0) - (sizes + 1), sizes)


def _without_common_ends(first: _Sequences, second: _Sequences) -> tuple[_Sequences, _Sequences]:
    """Some best alignment matches those, and they are often most of a pair."""
    shorter = torch.minimum(first.lengths, second.lengths)
    pair = torch.repeat_interleave(shorter)
    offsets = torch.arange(len(pair), device=pair.device) - (shorter.cumsum(0) - shorter)[pair]

    def equal_tokens(first_edges: Tensor, second_edges: Tensor, offsets: Tensor) -> Tensor:
        differs = (
            first.tokens[first_edges[pair] + offsets] != second.tokens[second_edges[pair] + offsets]
        )
        return shorter.scatter_reduce(0, pair[differs], offsets[differs].abs(), "amin")

    prefix = equal_tokens(first.starts, second.starts, offsets)
    first_lasts, second_lasts = (each.starts + each.lengths - 1 for each in (first, second))
    both = (prefix + equal_tokens(first_lasts, second_lasts, -offsets)).minimum(shorter)
    return (
        _Sequences(first.tokens, first.starts + prefix, first.lengths - both),
        _Sequences(second.tokens, second.starts + prefix, second.lengths - both),
    )


def _words(characters: _Sequences) -> _Sequences:
    """Split as `str.split` does. A word becomes a 64-bit hash, as it does in RapidFuzz."""
    codes = characters.tokens.long()
    is_space = _IS_SPACE.to(codes.device)[codes.clamp(max=_LAST_SPACE + 1)]
    is_edge = is_space != is_space.roll(1)
    starts, ends = is_edge.nonzero().view(-1, 2).T.contiguous()
    if not len(starts):
        return _Sequences(codes, characters.starts, torch.zeros_like(characters.lengths))
    word = (is_edge & ~is_space).cumsum(0) - 1
    positions = torch.arange(len(codes), device=codes.device) - starts[word]
    terms = _scrambled(positions << 21 | codes)
    sums_before = terms.cumsum(0) - terms
    first = torch.searchsorted(starts, characters.starts)
    last = torch.searchsorted(starts, characters.starts + characters.lengths)
    return _Sequences(sums_before[ends] - sums_before[starts], first, last - first)


def _scrambled(values: Tensor) -> Tensor:
    """SplitMix64's steps in signed arithmetic: sums of the results do not meet by accident."""
    values = values - 0x61C8864680B583EB
    for shift, factor in (30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15), (31, 1):
        values ^= (values >> shift) & ((1 << 64 - shift) - 1)
        values *= factor
    return values


def _buckets(widths: Tensor) -> Iterator[Tensor]:
    """The indices of pairs of like length, widest first."""
    sorted_widths, order = widths.sort(descending=True)
    remaining = sorted_widths.cpu().numpy() + 1
    while len(remaining):
        width = int(remaining[0])
        alike = np.count_nonzero(remaining >= _LEAST_FILL * width)
        size = np.clip(alike, _FREE_BUCKET_CELLS // width, _MOST_BUCKET_CELLS // width + 1)
        yield order[:size]
        order, remaining = order[size:], remaining[size:]


def _errors_and_substitutions(references: _Sequences, hypotheses: _Sequences) -> Tensor:
    """(2, pairs). An alignment costs errors * `error` + substitutions, which holds both."""
    error = int(torch.minimum(references.lengths, hypotheses.lengths).max()) + 1
    dtype = next(dtype for dtype in _INTEGER_TYPES if 2 * error**2 <= torch.iinfo(dtype).max)
    savings = _savings(references, hypotheses, error, dtype)
    costs = error * (references.lengths + hypotheses.lengths) - savings
    return torch.stack([costs // error, costs % error])


def _savings(
    references: _Sequences, hypotheses: _Sequences, error: int, dtype: torch.dtype
) -> Tensor:
    """What the best alignment saves over deleting and inserting everything.

    Cell (i, j) of the table is for i reference tokens and j hypothesis tokens. The cells with one
    sum i + j form a diagonal, (i, pairs), which follows from the two before it in three
    operations. Padding saves nothing, so the last cell holds the answer for every pair.
    """
    reference, hypothesis = references.padded(), hypotheses.padded()
    rows, columns, device = reference.shape[1], hypothesis.shape[1], reference.device
    reference = reference.T.contiguous()
    in_reference = (torch.arange(rows, device=device)[:, None] < references.lengths).to(dtype)
    hit, substitution = in_reference * (2 * error), in_reference * (error - 1)
    # Backwards, since j falls as i rises, and with a margin for the corners of a block.
    hypothesis = F.pad(hypothesis.flip(1), (_BLOCK_DIAGONALS, _BLOCK_DIAGONALS)).T.contiguous()
    positions = (
        columns - 1 + _BLOCK_DIAGONALS - torch.arange(len(hypothesis), device=device)[:, None]
    )
    in_hypothesis = ((positions < hypotheses.lengths) & (positions >= 0)).to(dtype)

    diagonals = list(reference.new_zeros(3, rows + 1, reference.shape[1], dtype=dtype))
    for first in range(2, rows + columns + 1, _BLOCK_DIAGONALS):
        last = min(first + _BLOCK_DIAGONALS - 1, rows + columns)
        top, bottom = max(0, first - columns - 1), min(rows, last - 1)
        band, origin = slice(top, bottom), _BLOCK_DIAGONALS + columns + 1
        facing, is_real = (
            tensor[origin - last + top : origin - first + bottom].unfold(0, bottom - top, 1).mT
            for tensor in (hypothesis, in_hypothesis)
        )
        gains = torch.empty(facing.shape, dtype=dtype, device=device)
        torch.where(facing == reference[band], hit[band], substitution[band], out=gains)
        gains *= is_real
        # Slicing costs as much as launching, so each diagonal is sliced once for the block.
        views = [(whole[band], whole[top + 1 : bottom + 1], whole) for whole in diagonals]
        for offers in reversed(gains.unbind()):
            (above_left, _, _), (above, left, _), (_, cells, _) = views
            offers += above_left
            torch.maximum(offers, above, out=offers)
            torch.maximum(offers, left, out=cells)
            views = views[1:] + views[:1]
        diagonals = [whole for _, _, whole in views]
    return diagonals[1][rows]
