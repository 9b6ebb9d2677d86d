"""Edit counts on the CPU: the fewest errors and, among those, the fewest substitutions."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

from asr.metrics.alignment import count_opcodes, opcodes
from asr.metrics.counts import Integers, count_table, lengths_of

# With these weights a distance is errors * _ERROR + substitutions, so no backtrace is needed.
_ERROR = 1 << 32
_WEIGHTS = (_ERROR, _ERROR, _ERROR + 1)
# Weights rule out RapidFuzz's bit-parallel algorithm. A longer pair gets that algorithm, and with
# it the fewest errors but any split between their kinds.
LONGEST_WEIGHTED = 5_000
# A GPU fills the whole table, so a longer text goes to the CPU, which fills only a band.
GPU_CHARACTERS = 200_000


def count_edits(references: list[str], hypotheses: list[str], by_word: bool) -> Integers:
    """A `count_table` over words or characters."""
    measure = _word_distances if by_word else _character_distances
    reference_lengths, hypothesis_lengths, distances = measure(references, hypotheses)
    return count_table(reference_lengths, hypothesis_lengths, *np.divmod(distances, _ERROR))


def _word_distances(references: list[str], hypotheses: list[str]) -> Integers:
    # Making and hashing the words is most of the work, and is quickest when each list is freed
    # while it is still in the cache. Threads would only wait for the interpreter.
    rows: list[int] = []
    for reference, hypothesis in zip(
        map(str.split, references), map(str.split, hypotheses), strict=True
    ):
        rows += len(reference), len(hypothesis), _distance(reference, hypothesis)
    return np.array(rows, np.int64).reshape(-1, 3).T


def _character_distances(references: list[str], hypotheses: list[str]) -> Integers:
    lengths = np.stack([lengths_of(references), lengths_of(hypotheses)])
    long = np.flatnonzero(lengths.max(axis=0) > LONGEST_WEIGHTED)
    short_references = references.copy()
    for index in long:
        short_references[index] = ""
    distances = cpdist(
        short_references,
        hypotheses,
        scorer=Levenshtein.distance,
        scorer_kwargs={"weights": _WEIGHTS},
        dtype=np.int64,
        workers=-1,
    )
    distances[long] = [_distance(references[index], hypotheses[index]) for index in long]
    return np.vstack([lengths, distances])


def _distance(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    if len(reference) <= LONGEST_WEIGHTED and len(hypothesis) <= LONGEST_WEIGHTED:
        return Levenshtein.distance(reference, hypothesis, weights=_WEIGHTS)
    counts = count_opcodes(opcodes(reference, hypothesis))
    return counts.errors * _ERROR + counts.substitutions
