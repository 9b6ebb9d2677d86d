"""Edit counts as NIST's sclite gives them."""

import re
import string
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from asr.errors import AsrError
from asr.limits import SCLITE_CELLS
from asr.metrics.alignment import LONGEST_TRACED, Costs, Edit, last_edits, opcodes
from asr.metrics.counts import Integers, count_table

COSTS = Costs(gap=3, substitution=4)

_ASCII_TO_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_MARKUP = re.compile(
    r"(?P<alternatives>\{[^{}]*\}|[{}]|<ALT(?:_BEGIN|_END)?>)"
    r"|(?<!\S)(?:(?P<optional_words>\(\S+\))|(?P<null_words>@)|(?P<word_tags>[^\s;]+;\S+))(?!\S)",
    re.IGNORECASE,
)
_SCALE = 1 << 32  # Leaves room below a cost to count substitutions.
# A long pair is cut at the longest run of hits in each stretch of this many tokens. Shorter
# stretches are quicker, but a shorter run is less sure to be in sclite's alignment too.
_STRETCH_TOKENS = 200
_SHORTEST_RUN = 6


def refuse_markup(text: str, origin: str) -> None:
    if markup := _MARKUP.search(text):
        kind = str(markup.lastgroup).replace("_", " ")
        raise AsrError(
            f"{origin}: sclite's {kind}, as in {markup[0]!r}, are not supported; "
            "write the plain words"
        )


def fold_case(text: str) -> str:
    """sclite ignores case, but only in ASCII."""
    return text.translate(_ASCII_TO_LOWER)


def count_edits(references: list[str], hypotheses: list[str], by_word: bool) -> Integers:
    """A `count_table` over words or characters."""
    rows = []
    for pair in zip(references, hypotheses, strict=True):
        reference, hypothesis = (text.split() if by_word else text for text in pair)
        if max(len(reference), len(hypothesis)) <= LONGEST_TRACED:
            counts = _errors_and_substitutions(reference, hypothesis)
        else:
            parts = [
                _errors_and_substitutions(*part) for part in _cut_at_hits(reference, hypothesis)
            ]
            counts = tuple(np.sum(parts, axis=0))
        rows.append((len(reference), len(hypothesis), *counts))
    return count_table(*np.array(rows, np.int64).reshape(-1, 4).T)


def _cut_at_hits(
    reference: Sequence[str], hypothesis: Sequence[str]
) -> list[tuple[Sequence[str], Sequence[str]]]:
    """Parts to align one by one, since sclite's costs have no bit-parallel algorithm."""
    runs = [
        (stop - start, (start + stop) // 2, (first + last) // 2)
        for tag, start, stop, first, last in opcodes(reference, hypothesis)
        if tag == "equal" and stop - start >= _SHORTEST_RUN
    ]
    stretches = groupby(runs, key=lambda run: run[1] // _STRETCH_TOKENS)
    cuts = [
        (0, 0),
        *(max(candidates)[1:] for _, candidates in stretches),
        (len(reference), len(hypothesis)),
    ]
    parts = [
        (reference[start:stop], hypothesis[first:last])
        for (start, first), (stop, last) in pairwise(cuts)
    ]
    if sum(max(map(len, part)) ** 2 for part in parts if all(part)) > SCLITE_CELLS:
        raise AsrError(
            f"a text of {len(reference):,} tokens is too unlike its hypothesis for sclite's costs, "
            f"which are limited to {SCLITE_CELLS:,} cells; use unit costs, or several utterances"
        )
    return parts


def _errors_and_substitutions(
    reference: Sequence[str], hypothesis: Sequence[str]
) -> tuple[int, int]:
    # Nudging the cost of a substitution up and then down finds the fewest and the most that a
    # cheapest alignment can have. They seldom differ, and only then does sclite's order matter.
    gap, substitution = (cost * _SCALE for cost in COSTS)
    up = Levenshtein.distance(reference, hypothesis, weights=(gap, gap, substitution + 1))
    down = Levenshtein.distance(reference, hypothesis, weights=(gap, gap, substitution - 1))
    cost, fewest = divmod(up, _SCALE)
    substitutions = (
        fewest if fewest == -down % _SCALE else _substitutions_in_a_tie(reference, hypothesis)
    )
    gaps = (cost - COSTS.substitution * substitutions) // COSTS.gap
    return gaps + substitutions, substitutions


def _substitutions_in_a_tie(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    """Counts are carried down the table, since a backtrace would have to keep all of it."""
    columns = np.arange(len(hypothesis) + 1)
    counts = np.zeros_like(columns)
    for edits in last_edits(reference, hypothesis, COSTS):
        is_paired = edits <= Edit.SUBSTITUTION.value
        counts = counts[columns - is_paired] + (edits == Edit.SUBSTITUTION.value)
        counts = counts[np.maximum.accumulate(columns * (edits != Edit.INSERTION.value))]
    return int(counts[-1])
