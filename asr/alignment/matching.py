"""Which recognized letter is which given letter, when the reader may leave the text and come back.

This is a banded local alignment. The band follows anchors, which are runs of letters that both
sides have. A path through it is either in the aligning state, and scored by how well the letters
agree, or in the skip state, which passes over either side for nothing. Each switch has a penalty.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from asr.alignment.first_pass import FirstPass
from asr.alignment.text import DIGIT_LETTERS, Integers, Letters, Text

# The penalty of leaving the text or coming back to it is the sum of one for the position in the
# text and one for that in the speech. A letter that agrees earns about 2.
AT_LINE_BREAK, AT_STOP, AT_GIVEN_WORD = 3.0, 6.0, 9.0
AT_PAUSE, AT_RECOGNIZED_WORD, IN_RECOGNIZED_WORD = 1.0, 3.0, 5.0
PAUSE_SECONDS = 0.3

# The two belong together if this share of the letters of the shorter one agree, counting
# no fewer than so many. A mere word or two can be found in any long text.
SURE_AGREEMENT, RELIABLE_LETTERS = 0.75, 40
# Or if this share more agree than by chance, beyond the luck of a short text in a long search.
LEAST_LEAD, LUCK = 0.1, 0.8
# Chance is how well the text does when runs of this many letters are put in reverse order.
# That varies much for a short text, which therefore has several tries.
SHUFFLED_LETTERS, SHORT_TEXT_LETTERS = (12, 5, 3, 2, 1), 1000

Scores = NDArray[np.float64]

# A wild letter earns a little beside any other, and a gap beside it costs little.
WILD_GAIN, WILD_COST = 0.8, 0.5
# The moves by which the best paths came to a cell, one bit each
DOWN, ACROSS, LEFT_TEXT, PASSED_GIVEN, RETURNED, RETURNED_HERE = range(6)

# A run that the text has many times is tried only in this many positions, the nearest to its share
# of the way through. That keeps the work linear on a text that repeats itself.
MOST_POSITIONS = 8
# The exact match may stray this many letters from the anchors. Time and memory grow with it.
MARGIN = 100


@dataclass(frozen=True)
class Scoring:
    """What is expected of the recognizer."""

    accuracy: float  # The share of letters that it gets right
    gap_cost: float  # For a letter that only one side has


@dataclass(frozen=True)
class Side:
    letters: Letters
    # Before each letter and after the last, the penalty of entering or leaving the skip state there
    penalties: Scores


@dataclass(frozen=True)
class Match:
    runs: Integers  # (runs, 2, 2): where each aligned run starts and ends, as (recognized, given)
    partners: Integers  # For each given letter, the recognized letter in its position, or -1
    hits: NDArray[np.bool_]  # And whether they are the same
    score: float  # The log odds against chance

    @property
    def hit_count(self) -> int:
        return int(self.hits.sum())

    @property
    def accuracy(self) -> float:
        """The share of the letters that agree, where they are aligned."""
        return 2 * self.hit_count / max(1, int(np.diff(self.runs, axis=1).sum()))


# A recognizer whose accuracy is not fair enough is forgiven more, and so the edges of a skip are
# found less sharply.
FAIR_ENOUGH = 0.85
FAIR = Scoring(accuracy=0.7, gap_cost=2.7)
POOR = Scoring(accuracy=0.4, gap_cost=1.5)


def compare(text: Text, first_pass: FirstPass) -> Match | None:
    """None if the text is not of this speech."""
    recognized, given = _recognized_side(first_pass), _given_side(text)
    # Wild letters are no evidence either way.
    shorter, longer = sorted(int((~side.letters.wild).sum()) for side in (recognized, given))
    scoring, best = FAIR, match(recognized, given, FAIR)
    if best.accuracy < FAIR_ENOUGH:
        scoring, best = POOR, match(recognized, given, POOR)
    if not len(best.runs):
        return None
    if (
        best.hit_count >= SURE_AGREEMENT * max(shorter, min(longer, RELIABLE_LETTERS))
        or not shorter
    ):
        return best
    chance = max(match(recognized, shuffled, scoring).hit_count for shuffled in _shuffles(given))
    luck = LUCK * math.sqrt(shorter * math.log1p(longer / max(1, shorter)))
    return best if best.hit_count - chance > LEAST_LEAD * shorter + luck else None


def match_whole(text: Text, first_pass: FirstPass) -> Match:
    """The best match in which all of the text is all of the speech."""
    never = np.full(len(text.letters) + 1, np.inf)
    return match(_recognized_side(first_pass), Side(text.letters, never), POOR)


def _shuffles(given: Side) -> Iterator[Side]:
    codes = given.letters.codes
    for length in SHUFFLED_LETTERS if len(codes) <= SHORT_TEXT_LETTERS else SHUFFLED_LETTERS[:1]:
        parts = np.array_split(codes, max(8, len(codes) // length))
        yield replace(given, letters=replace(given.letters, codes=np.concatenate(parts[::-1])))


def _given_side(text: Text) -> Side:
    between = np.select([text.line_breaks, text.stops], [AT_LINE_BREAK, AT_STOP], AT_GIVEN_WORD)
    penalties = np.full(len(text.letters) + 1, np.inf)
    np.minimum.at(penalties, text.letters.offsets, between)
    penalties[[0, -1]] = 0
    return Side(text.letters, penalties)


def _recognized_side(first_pass: FirstPass) -> Side:
    penalties = np.full(len(first_pass.letters) + 1, IN_RECOGNIZED_WORD)
    penalties[first_pass.letters.offsets] = AT_RECOGNIZED_WORD
    penalties[np.diff(first_pass.pauses)[:, 0] >= PAUSE_SECONDS] = AT_PAUSE
    penalties[[0, -1]] = 0
    return Side(first_pass.letters, penalties)


def match(recognized: Side, given: Side, scoring: Scoring) -> Match:
    ranges = band(recognized.letters.codes, given.letters.codes)
    moves, score, ends_skipping = _best_moves(recognized, given, ranges, scoring)
    row, column = len(recognized.letters), len(given.letters)
    partners = np.full(column, -1)
    switches = [] if ends_skipping else [(row, column)]
    state = "skipping" if ends_skipping else "aligning"
    while row or column:
        move = int(moves[row][column - ranges[row, 0]])
        if state == "skipping":
            if move >> PASSED_GIVEN & 1:
                column -= 1
            elif move >> LEFT_TEXT & 1:
                switches.append((row, column))
                state = "aligning on"
            else:
                row -= 1
        elif state == "returning" or (state == "aligning" and move >> RETURNED & 1):
            if move >> RETURNED_HERE & 1:
                switches.append((row, column))
                state = "skipping"
            else:
                column, state = column - 1, "returning"
        elif move >> ACROSS & 1:
            column, state = column - 1, "aligning on"
        else:
            row, state = row - 1, "aligning"
            if not move >> DOWN & 1:
                column -= 1
                partners[column] = row
    switches += [(0, 0)] * (len(switches) % 2)
    runs = np.array(switches[::-1], np.int64).reshape(-1, 2, 2)
    partners[given.letters.wild != recognized.letters.wild[partners]] = -1
    hits = (partners >= 0) & (given.letters.codes == recognized.letters.codes[partners])
    return Match(runs[(runs[:, 0] < runs[:, 1]).all(1)], partners, hits, score)


def _best_moves(
    recognized: Side, given: Side, ranges: Integers, scoring: Scoring
) -> tuple[list[NDArray[np.uint8]], float, bool]:
    """The moves of each row of the band, the best score, and whether its path ends skipping."""
    # Scores are log odds against chance, so a rare letter that agrees counts for more.
    _, kinds, counts = np.unique(given.letters.codes, return_inverse=True, return_counts=True)
    right = np.r_[0, np.log(scoring.accuracy * (len(kinds) + 30) / counts[kinds]).clip(0.5)]
    wrong = np.log(1 - scoring.accuracy)
    codes, wild = np.r_[-1, given.letters.codes], np.r_[False, given.letters.wild]
    right[wild] = np.maximum(right[wild] / DIGIT_LETTERS, 2 * WILD_GAIN)
    # The scores of a mismatch and a gap by column, for a plain recognized letter and a wild one
    mismatches = [np.where(wild != is_wild, WILD_GAIN, wrong) for is_wild in (False, True)]
    gaps = [np.where(wild, -WILD_COST, -scoring.gap_cost), np.full(len(codes), -WILD_COST)]
    slopes = np.cumsum(gaps, axis=1)
    rows = zip(
        [-2, *recognized.letters.codes], [0, *recognized.letters.wild.astype(int)], strict=True
    )
    # Both hold the last row's scores. `aligning` has one more at the front, for the diagonal move.
    aligning, skipping = np.full(len(codes) + 1, -np.inf), np.full(len(codes), -np.inf)
    aligning[0] = -wrong
    moves, bits = [], 1 << np.arange(6, dtype=np.uint8)
    for row, (code, kind) in enumerate(rows):
        low, high = ranges[row].tolist()
        span = slice(low, high)
        slope = slopes[kind, span]
        penalty = given.penalties[span] + recognized.penalties[row]
        diagonal = aligning[span] + np.where(
            codes[span] == code, right[span], mismatches[kind][span]
        )
        down = aligning[low + 1 : high + 1] + gaps[kind][span]
        arrived = np.maximum(diagonal, down) - slope
        aligned = np.maximum.accumulate(arrived)
        leaving = aligned + slope - penalty
        lost = np.maximum(skipping[span], leaving)
        skipping[span] = np.maximum.accumulate(lost)
        returning = skipping[span] - penalty - slope
        returned = np.maximum.accumulate(returning)
        aligning[low] = -np.inf
        aligning[low + 1 : high + 1] = np.maximum(aligned, returned) + slope
        taken = [
            down > diagonal,
            aligned > arrived,
            leaving == lost,
            skipping[span] > lost,
            returned > aligned,
            returned == returning,
        ]
        moves.append(bits @ np.array(taken).view(np.uint8))
    return moves, float(max(skipping[-1], aligning[-1])), bool(skipping[-1] > aligning[-1])


def band(recognized: Integers, given: Integers) -> Integers:
    """Before each recognized letter and after the last, the range of given positions to try."""
    anchors = [
        (-1, 0),
        *_longest_chain(_shared_runs(recognized, given)),
        (len(recognized), len(given)),
    ]
    rows, columns = np.array(anchors).T
    reach = np.arange(len(recognized) + 1)[:, None] + [-MARGIN, MARGIN]
    ranges = np.interp(reach, rows, columns).astype(np.int64) + np.array([-MARGIN, MARGIN])
    return ranges.clip(0, len(given) + 1)


def _shared_runs(recognized: Integers, given: Integers) -> Iterator[tuple[int, int]]:
    """Positions in both. For each recognized one the given ones descend, so a chain takes one."""
    length = _anchor_length(given)
    positions = defaultdict(list)
    for position in range(len(given) - length + 1):
        positions[given[position : position + length].tobytes()].append(position)
    for row in range(len(recognized) - length + 1):
        found = positions.get(recognized[row : row + length].tobytes(), [])
        nearest = bisect_left(found, row * len(given) / len(recognized))
        first = max(0, min(nearest - MOST_POSITIONS // 2, len(found) - MOST_POSITIONS))
        for position in reversed(found[first : first + MOST_POSITIONS]):
            yield row, position


def _anchor_length(given: Integers) -> int:
    """How many letters in a row seldom come up by chance: about five, or two or three of Han."""
    shares = np.unique_counts(given).counts / len(given)
    entropy = max(1.0, -(shares * np.log(shares)).sum())
    return math.ceil(math.log(len(given)) / entropy) + 1


def _longest_chain(pairs: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most pairs that rise together, by patience sorting."""
    lowest: list[int] = []  # For each length of chain, the lowest position at which one ends
    chains: list[tuple] = [()]  # And that chain, as its last pair and the rest
    for row, position in pairs:
        length = bisect_left(lowest, position)
        if lowest[length : length + 1] != [position]:
            lowest[length : length + 1] = [position]
            chains[length + 1 : length + 2] = [((row, position), chains[length])]
    chain, rest = [], chains[-1]
    while rest:
        pair, rest = rest
        chain.append(pair)
    return chain[::-1]
