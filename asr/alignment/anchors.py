"""Roughly where in a text each heard letter belongs, by the runs of letters that both have."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from asr.alignment.letters import Integers

# A run that the text has many times is tried only in this many places, the nearest to its share
# of the way through. That keeps the work linear on a text that repeats itself.
MOST_PLACES = 8
# The exact match may stray this many letters from the anchors. Time and memory grow with it.
MARGIN = 100


def corridor(heard: Integers, given: Integers) -> Integers:
    """Before each heard letter and after the last, the range of given places to try: (n + 1, 2)."""
    anchors = [(-1, 0), *_longest_chain(_shared_runs(heard, given)), (len(heard), len(given))]
    rows, columns = np.array(anchors).T
    reach = np.arange(len(heard) + 1)[:, None] + [-MARGIN, MARGIN]
    ranges = np.interp(reach, rows, columns).astype(np.int64) + np.array([-MARGIN, MARGIN])
    return ranges.clip(0, len(given) + 1)


def _shared_runs(heard: Integers, given: Integers) -> Iterator[tuple[int, int]]:
    """Places in both. For one heard place the given ones descend, so a chain takes at most one."""
    length = _telling_length(given)
    places = defaultdict(list)
    for place in range(len(given) - length + 1):
        places[given[place : place + length].tobytes()].append(place)
    for row in range(len(heard) - length + 1):
        found = places.get(heard[row : row + length].tobytes(), [])
        nearest = bisect_left(found, row * len(given) / len(heard))
        first = max(0, min(nearest - MOST_PLACES // 2, len(found) - MOST_PLACES))
        for place in reversed(found[first : first + MOST_PLACES]):
            yield row, place


def _telling_length(given: Integers) -> int:
    """How many letters in a row seldom come up by chance: about five, or two or three of Han."""
    shares = np.unique_counts(given).counts / len(given)
    entropy = max(1.0, -(shares * np.log(shares)).sum())
    return math.ceil(math.log(len(given)) / entropy) + 1


def _longest_chain(pairs: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most pairs that rise together, by patience sorting."""
    lowest: list[int] = []  # For each length of chain, the lowest place at which one ends
    chains: list[tuple] = [()]  # And that chain, as its last pair and the rest
    for row, place in pairs:
        length = bisect_left(lowest, place)
        if lowest[length : length + 1] != [place]:
            lowest[length : length + 1] = [place]
            chains[length + 1 : length + 2] = [((row, place), chains[length])]
    chain, rest = [], chains[-1]
    while rest:
        pair, rest = rest
        chain.append(pair)
    return chain[::-1]
