"""Which token stands against which, for showing errors and for settling ties as sclite does."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from enum import IntEnum
from functools import cache
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from asr.errors import AsrError
from asr.limits import SCORED_CELLS
from asr.metrics.counts import ErrorCounts

# A backtrace keeps a byte for each cell of the table, which is this long and wide at most.
LONGEST_TRACED = 10_000
# Up to here, filling the whole table takes RapidFuzz under a second.
LONGEST_WHOLE = 50_000
# A longer window finds its way past a longer gap, and takes longer for each token.
_WINDOW_TOKENS = 8_000

# As in difflib: a tag, then the start and stop in the reference and in the hypothesis.
Opcode = tuple[str, int, int, int, int]


class Edit(IntEnum):
    HIT = 0
    SUBSTITUTION = 1
    DELETION = 2
    INSERTION = 3


class Step(NamedTuple):
    edit: Edit
    reference: str  # Empty in an insertion.
    hypothesis: str  # Empty in a deletion.


class Costs(NamedTuple):
    gap: int  # A deletion or an insertion.
    substitution: int


_EDITS = dict(zip(("equal", "replace", "delete", "insert"), Edit, strict=True))


def align(
    reference: Sequence[str], hypothesis: Sequence[str], costs: Costs, counts: ErrorCounts
) -> list[Step]:
    """An alignment with these counts or, for a very long pair, any with the fewest errors."""
    steps: list[Step] = []
    step = cache(Step)  # Equal steps share their memory.
    for tag, start, stop, first, last in opcodes(reference, hypothesis, counts.errors):
        tokens = reference[start:stop] or repeat(""), hypothesis[first:last] or repeat("")
        steps += map(step, repeat(_EDITS[tag]), *tokens)
    found = Counter(step.edit for step in steps)
    has_the_counts = tuple(found[edit] for edit in Edit) == astuple(counts)
    if has_the_counts or max(len(reference), len(hypothesis)) > LONGEST_TRACED:
        return steps
    return _backtrace(reference, hypothesis, costs)


def opcodes(reference: Sequence[str], hypothesis: Sequence[str], enough: int = 0) -> list[Opcode]:
    """An alignment with the fewest errors, or else with no more than `enough`.

    A very long pair is aligned a window at a time, which is linear. One pass over a band of the
    table, 64 cells a step, then shows that no alignment is better, as is all but always so.
    """
    longest = max(len(reference), len(hypothesis))
    if longest <= LONGEST_WHOLE:
        return Levenshtein.opcodes(reference, hypothesis).as_list()
    # RapidFuzz is quickest with ids under 256, so the commonest tokens get those.
    commonest = Counter(chain(reference, hypothesis)).most_common()
    ids = {token: rank for rank, (token, _) in enumerate(commonest)}
    pair = [ids[token] for token in reference], [ids[token] for token in hypothesis]
    windowed = list(_opcodes_by_window(*pair))
    errors = count_opcodes(windowed).errors
    if errors <= max(enough, abs(len(reference) - len(hypothesis))):
        return windowed
    bound = min(errors - 1, SCORED_CELLS // longest)
    fewest = Levenshtein.distance(*pair, score_cutoff=bound)  # Or else one over the bound
    if fewest == errors:
        return windowed
    if fewest > bound:
        raise AsrError(
            f"a text of {longest:,} tokens has over {bound:,} errors, and tokens times errors "
            f"is limited to {SCORED_CELLS:,}; score it as several utterances"
        )
    return Levenshtein.opcodes(*pair, score_hint=fewest).as_list()


def count_opcodes(alignment: list[Opcode]) -> ErrorCounts:
    counts = [0] * len(Edit)
    for tag, start, stop, first, last in alignment:
        counts[_EDITS[tag]] += stop - start or last - first
    return ErrorCounts(*counts)


def _opcodes_by_window(reference: list[int], hypothesis: list[int]) -> Iterator[Opcode]:
    row = column = 0
    while row < len(reference) or column < len(hypothesis):
        window = reference[row : row + _WINDOW_TOKENS], hypothesis[column : column + _WINDOW_TOKENS]
        is_last = max(map(len, window)) < _WINDOW_TOKENS
        for tag, start, stop, first, last in Levenshtein.opcodes(*window).as_list():
            yield tag, row + start, row + stop, column + first, column + last
            # The two windows seldom end at the same word, so their second half is not trusted.
            if stop + last >= _WINDOW_TOKENS and not is_last:
                break
        row, column = row + stop, column + last


def last_edits(
    reference: Sequence[str], hypothesis: Sequence[str], costs: Costs
) -> Iterator[NDArray[np.int8]]:
    """For each prefix of the reference, the last edit of its best alignment with each prefix of
    the hypothesis. As in sclite, a tie goes to pairing two tokens, and then to an insertion.
    """
    ids: dict[str, int] = {}
    columns = np.array([ids.setdefault(token, len(ids)) for token in hypothesis], np.int32)
    savings = np.zeros(len(columns) + 1, np.int64)  # Over deleting and inserting everything.
    yield np.full(len(savings), Edit.INSERTION, np.int8)
    for token in reference:
        differs = columns != ids.get(token, -1)
        paired = savings[:-1] + np.where(differs, 2 * costs.gap - costs.substitution, 2 * costs.gap)
        np.maximum.accumulate(np.maximum(paired, savings[1:]), out=savings[1:])
        edits = np.full(len(savings), Edit.DELETION, np.int8)
        np.copyto(edits[1:], Edit.INSERTION.value, where=savings[1:] == savings[:-1])
        np.copyto(edits[1:], differs, where=savings[1:] == paired)
        yield edits


def _backtrace(reference: Sequence[str], hypothesis: Sequence[str], costs: Costs) -> list[Step]:
    table = list(last_edits(reference, hypothesis, costs))
    rows, columns = list(reference), list(hypothesis)
    steps = []
    while rows or columns:
        edit = Edit(table[len(rows)][len(columns)])
        from_reference = "" if edit is Edit.INSERTION else rows.pop()
        from_hypothesis = "" if edit is Edit.DELETION else columns.pop()
        steps.append(Step(edit, from_reference, from_hypothesis))
    return steps[::-1]
