"""Which heard letter is which given letter, when the reader may leave the text and come back.

A path through both is either reading, and scored by how well their letters agree, or astray,
when it passes over either at no cost. Going astray and coming back each have a price.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asr.alignment.anchors import corridor
from asr.alignment.letters import DIGIT_LETTERS, Integers, Letters

Scores = NDArray[np.float64]

# A wild letter earns a little beside any other, and a gap beside it costs little.
WILD_GAIN, WILD_COST = 0.8, 0.5
# The moves by which the best paths came to a cell, one bit each
DOWN, ACROSS, LEFT_TEXT, PASSED_GIVEN, RETURNED, RETURNED_HERE = range(6)


@dataclass(frozen=True)
class Scoring:
    """What is expected of the recognizer."""

    accuracy: float  # The share of letters that it gets right
    gap_cost: float  # For a letter that only one side has


@dataclass(frozen=True)
class Side:
    letters: Letters
    # Before each letter and after the last, the price of going astray or coming back there
    prices: Scores


@dataclass(frozen=True)
class Match:
    runs: Integers  # (runs, 2, 2): where each run of reading starts and ends, as (heard, given)
    partners: Integers  # For each given letter, the heard letter in its place, or -1
    hits: NDArray[np.bool_]  # And whether they are the same
    score: float  # The log odds against chance

    @property
    def hit_count(self) -> int:
        return int(self.hits.sum())

    @property
    def accuracy(self) -> float:
        """The share of the letters that agree, while reading."""
        return 2 * self.hit_count / max(1, int(np.diff(self.runs, axis=1).sum()))


def match(heard: Side, given: Side, scoring: Scoring) -> Match:
    ranges = corridor(heard.letters.codes, given.letters.codes)
    moves, score, ends_astray = _best_moves(heard, given, ranges, scoring)
    row, column = len(heard.letters), len(given.letters)
    partners = np.full(column, -1)
    switches = [] if ends_astray else [(row, column)]
    state = "astray" if ends_astray else "reading"
    while row or column:
        move = int(moves[row][column - ranges[row, 0]])
        if state == "astray":
            if move >> PASSED_GIVEN & 1:
                column -= 1
            elif move >> LEFT_TEXT & 1:
                switches.append((row, column))
                state = "reading on"
            else:
                row -= 1
        elif state == "returning" or (state == "reading" and move >> RETURNED & 1):
            if move >> RETURNED_HERE & 1:
                switches.append((row, column))
                state = "astray"
            else:
                column, state = column - 1, "returning"
        elif move >> ACROSS & 1:
            column, state = column - 1, "reading on"
        else:
            row, state = row - 1, "reading"
            if not move >> DOWN & 1:
                column -= 1
                partners[column] = row
    switches += [(0, 0)] * (len(switches) % 2)
    runs = np.array(switches[::-1], np.int64).reshape(-1, 2, 2)
    partners[given.letters.wild != heard.letters.wild[partners]] = -1
    hits = (partners >= 0) & (given.letters.codes == heard.letters.codes[partners])
    return Match(runs[(runs[:, 0] < runs[:, 1]).all(1)], partners, hits, score)


def _best_moves(
    heard: Side, given: Side, ranges: Integers, scoring: Scoring
) -> tuple[list[NDArray[np.uint8]], float, bool]:
    """The moves of each row of the corridor, the best score, and whether its path ends astray."""
    # Scores are log odds against chance, so a rare letter that agrees counts for more.
    _, kinds, counts = np.unique(given.letters.codes, return_inverse=True, return_counts=True)
    right = np.r_[0, np.log(scoring.accuracy * (len(kinds) + 30) / counts[kinds]).clip(0.5)]
    wrong = np.log(1 - scoring.accuracy)
    codes, wild = np.r_[-1, given.letters.codes], np.r_[False, given.letters.wild]
    right[wild] = np.maximum(right[wild] / DIGIT_LETTERS, 2 * WILD_GAIN)
    # The scores of a mismatch and a gap by column, for a plain heard letter and a wild one
    mismatches = [np.where(wild != is_wild, WILD_GAIN, wrong) for is_wild in (False, True)]
    gaps = [np.where(wild, -WILD_COST, -scoring.gap_cost), np.full(len(codes), -WILD_COST)]
    slopes = np.cumsum(gaps, axis=1)
    rows = zip([-2, *heard.letters.codes], [0, *heard.letters.wild.astype(int)], strict=True)
    # Both hold the last row's scores. Reading has one more at the front, for the diagonal move.
    reading, astray = np.full(len(codes) + 1, -np.inf), np.full(len(codes), -np.inf)
    reading[0] = -wrong
    moves, bits = [], 1 << np.arange(6, dtype=np.uint8)
    for row, (code, kind) in enumerate(rows):
        low, high = ranges[row].tolist()
        span = slice(low, high)
        slope = slopes[kind, span]
        price = given.prices[span] + heard.prices[row]
        diagonal = reading[span] + np.where(
            codes[span] == code, right[span], mismatches[kind][span]
        )
        down = reading[low + 1 : high + 1] + gaps[kind][span]
        arrived = np.maximum(diagonal, down) - slope
        read_on = np.maximum.accumulate(arrived)
        leaving = read_on + slope - price
        lost = np.maximum(astray[span], leaving)
        astray[span] = np.maximum.accumulate(lost)
        returning = astray[span] - price - slope
        returned = np.maximum.accumulate(returning)
        reading[low] = -np.inf
        reading[low + 1 : high + 1] = np.maximum(read_on, returned) + slope
        taken = [
            down > diagonal,
            read_on > arrived,
            leaving == lost,
            astray[span] > lost,
            returned > read_on,
            returned == returning,
        ]
        moves.append(bits @ np.array(taken).view(np.uint8))
    return moves, float(max(astray[-1], reading[-1])), bool(astray[-1] > reading[-1])
