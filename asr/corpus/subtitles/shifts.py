"""Correcting the offset, drift and jumps of subtitles.

One cue's match with the speech says little. So the shifts are the best path through all the cues,
on which staying is free, creeping costs a little, and jumping or leaving cues out costs a lot.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Spans = NDArray[np.float64]  # (count, 2): start and end in seconds
ShiftPath = NDArray[np.intp]  # For each cue the index of its shift, or LEFT_OUT
LEFT_OUT = -1

STEP_SECONDS = 0.1
# Room for all the breaks of a programme. Being fixed, it keeps time and memory linear.
MAX_SHIFT_SECONDS = 1800
# Speech counts against its average over this long, so that a talkative stretch attracts nothing.
AVERAGE_SECONDS = 15
# How much quiet is expected beside a cue: half the gap to its neighbour, within these bounds.
MARGIN_SECONDS = (0.25, 1.0)
# In dense dialogue there is speech everywhere, and it is the pauses between cues that tell.
MARGIN_WEIGHT = 2

# 25 frames a second against 23.976 is 4.3%. A sample of blocks of cues chooses among these rates.
RATES = 1 + np.arange(-20, 21) * 0.0025
RATE_BLOCKS, RATE_BLOCK_CUES = 12, 30
# The score by which another rate must beat 1, and the spread of times that halves its refinement.
RATE_MARGIN = 5.0
RATE_DAMPING_SECONDS = 100.0

# The mean score of cues that are in their place is unknown. The first search assumes the least
# that is worth looking for, and the second a share of what the first one found.
LEAST_MEAN_SCORE = 0.7
TRUSTED_SHARE = 0.8
# Costs are in nats. A jump must outweigh the best that chance offers among all shifts and cues.
JUMP_COST = 13.0
LEAVE_OUT_COST = 4.0
# Trying many rates gives chance more to choose from, so subtitles that need one must prove more.
RATE_COST = 8.0
# The first search follows the drift closely so as to measure it.
FIRST_CREEP_COST, CREEP_COST = 0.4, 4.0
# After a jump, a cue may start this long before the previous one ends.
OVERLAP_SECONDS = 1.0
LEAST_JUMP_SECONDS = 2.0
# Cues appear a little early and linger, so a shift below this is their style and not a fault.
TOLERANCE_SECONDS = 0.45
# Cues from another episode can be made to match a little. So a section counts only with this mean
# score, or this many standard errors above zero. With too few cues to tell, the times stand.
SURE_MEAN_SCORE = 0.8
SURE_SHIFTED, SURE_IN_TIME = 7.0, 3.0
FEWEST_CUES_TO_DOUBT = 12


class Move(IntEnum):
    STAY = 0
    EARLIER = 1
    LATER = 2
    JUMP = 3
    RETURN = 4  # From being left out


@dataclass(frozen=True)
class Placement:
    spans: Spans  # NaN for the cues that match nothing
    rate: float  # Seconds of the recording for each second of the subtitles
    jumps: int


class Matcher:
    """How well cues match the speech at every shift, with no knowledge of their words."""

    def __init__(self, speech: Floats, frame_seconds: float, subtitle_seconds: float) -> None:
        """`speech` is the probability of speech in each frame."""
        seconds = len(speech) * frame_seconds
        steps = np.arange(round(seconds / STEP_SECONDS) + 1)
        total = np.interp(
            np.arange(len(steps) + 1) * STEP_SECONDS,
            np.arange(len(speech) + 1) * frame_seconds,
            np.r_[0, speech.cumsum(dtype=np.float64)],
        )
        half = round(AVERAGE_SECONDS / STEP_SECONDS / 2)
        low, high = np.clip([steps - half, steps + half], 0, len(steps))
        excess = np.diff(total) - (total[high] - total[low]) / (high - low)
        self._running = np.r_[0, excess.cumsum()].astype(np.float32)
        self._reach = round(min(MAX_SHIFT_SECONDS, max(seconds, subtitle_seconds)) / STEP_SECONDS)
        self.shifts = np.arange(-self._reach, self._reach + 1) * STEP_SECONDS

    def scores(self, spans: Spans) -> Iterator[Floats]:
        """For each cue and shift, the speech inside the cue less the speech just beside it.

        The unit is that cue's standard deviation over all shifts. Outside the recording it is 0.
        """
        gaps = np.r_[np.inf, spans[1:, 0] - spans[:-1, 1], np.inf]
        margins = np.clip(gaps / 2, *MARGIN_SECONDS)
        times = np.c_[spans[:, 0] - margins[:-1], spans, spans[:, 1] + margins[1:]]
        for steps in np.round(times / STEP_SECONDS).astype(int) - self._reach:
            scores = np.zeros(len(self.shifts), np.float32)
            first, last = np.clip([-steps[2], len(self._running) - steps[1]], 0, len(scores))
            if first < last:
                before, start, end, after = (self._total(n + first, n + last) for n in steps)
                fit = (end - start) - MARGIN_WEIGHT * ((start - before) + (after - end))
                scores[first:last] = fit / (np.sqrt(np.mean(fit * fit)) + 0.01)
            yield scores

    def _total(self, first: int, last: int) -> Floats:
        """The running total of speech at these steps. It stands still outside the recording."""
        if first >= 0 and last <= len(self._running):
            return self._running[first:last]
        return self._running.take(np.arange(first, last), mode="clip")


def place(spans: Spans, speech: Floats, frame_seconds: float) -> Placement:
    """Where each cue belongs, given the probability of speech in each frame."""
    matcher = Matcher(speech, frame_seconds, spans.max())
    rate = _rough_rate(spans, matcher)
    rate_cost = RATE_COST * (rate != 1)
    path = _viterbi(rate * spans, matcher, LEAST_MEAN_SCORE, FIRST_CREEP_COST, rate_cost)
    if (placed := path != LEFT_OUT).any():
        mean_score = float(_scores_along(path, rate * spans, matcher)[placed].mean())
        mean_score = max(LEAST_MEAN_SCORE, TRUSTED_SHARE * mean_score)
        rate += _remaining_drift(spans, path)
        path = _viterbi(rate * spans, matcher, mean_score, CREEP_COST, rate_cost)

    scores = _scores_along(path, rate * spans, matcher)
    shifted = rate * spans + matcher.shifts[path, None]
    found, section_count = np.full_like(spans, np.nan), 0
    for section in _sections(path):
        in_time = np.all(np.abs(shifted[section] - spans[section]) < TOLERANCE_SECONDS)
        if _is_beyond_chance(scores[section], SURE_IN_TIME if in_time else SURE_SHIFTED):
            found[section] = spans[section] if in_time else shifted[section]
            section_count += 1
    if not section_count and len(spans) < FEWEST_CUES_TO_DOUBT:
        return Placement(spans, 1.0, 0)
    return Placement(found, rate, max(0, section_count - 1))


def _scores_along(path: ShiftPath, spans: Spans, matcher: Matcher) -> Floats:
    return np.array([row[shift] for row, shift in zip(matcher.scores(spans), path, strict=True)])


def _is_beyond_chance(scores: Floats, standard_errors: float) -> bool:
    return bool(scores.mean() > min(SURE_MEAN_SCORE, standard_errors / math.sqrt(len(scores))))


def _rough_rate(spans: Spans, matcher: Matcher) -> float:
    """The rate at which blocks of cues match best, each at its own shift so as to allow jumps."""
    blocks = np.array_split(spans, max(1, len(spans) // RATE_BLOCK_CUES))
    sample = blocks[:: math.ceil(len(blocks) / RATE_BLOCKS)]

    def score(rate: float) -> float:
        peaks = (np.max(sum(matcher.scores(rate * block))) for block in sample)
        return float(sum(peaks)) - RATE_MARGIN * (rate != 1)

    return float(max(RATES, key=score))


def _sections(path: ShiftPath) -> list[NDArray[np.intp]]:
    """The placed cues, divided at the jumps."""
    placed = np.flatnonzero(path != LEFT_OUT)
    jumps = np.flatnonzero(np.abs(np.diff(path[placed])) * STEP_SECONDS > LEAST_JUMP_SECONDS)
    return np.split(placed, jumps + 1) if placed.size else []


def _remaining_drift(spans: Spans, path: ShiftPath) -> float:
    """The slope along which the path creeps, by least squares within its sections."""
    covariance, variance = 0.0, RATE_DAMPING_SECONDS**2
    for section in _sections(path):
        times = spans[section, 0] - spans[section, 0].mean()
        covariance += times @ path[section] * STEP_SECONDS
        variance += times @ times
    return float(covariance / variance)


def _viterbi(
    spans: Spans, matcher: Matcher, mean_score: float, creep_cost: float, rate_cost: float
) -> ShiftPath:
    """The best path, with a state for each shift and one for being left out."""
    states = np.arange(len(matcher.shifts))
    # A priori, small shifts are likelier than large ones.
    best = (-1.5 * np.log1p(np.abs(matcher.shifts)) - rate_cost).astype(np.float32)
    left_out = -LEAVE_OUT_COST
    # Cues keep their order, so a jump to an earlier shift needs a gap that can swallow it.
    gaps = np.r_[0, spans[1:, 0] - spans[:-1, 1]]
    rooms = np.floor((gaps + OVERLAP_SECONDS) / STEP_SECONDS).astype(int)
    history = []
    for scores, room in zip(matcher.scores(spans), rooms, strict=True):
        leading = np.maximum.accumulate(best)
        leaders = np.packbits(best == leading)
        jumping = np.where(states + room < 0, -np.inf, leading.take(states + room, mode="clip"))
        options = {
            Move.EARLIER: np.r_[best[1:], -np.inf] - creep_cost,
            Move.LATER: np.r_[-np.inf, best[:-1]] - creep_cost,
            Move.JUMP: jumping - JUMP_COST,
            Move.RETURN: left_out - JUMP_COST,
        }
        leaving = float(leading[-1]) - LEAVE_OUT_COST
        left_from = int(best.argmax()) if leaving > left_out else LEFT_OUT
        left_out = max(left_out, leaving)
        moves = np.full(len(states), Move.STAY, np.uint8)
        for move, option in options.items():
            moves[option > best] = move
            best = np.maximum(best, option)
        # The log-likelihood ratio of a score around `mean_score` to a score around zero.
        best += mean_score * (scores - mean_score / 2)
        history.append((moves, leaders, room, left_from))

    state = int(best.argmax()) if best.max() > left_out else LEFT_OUT
    path = []
    for moves, leaders, room, left_from in reversed(history):
        path.append(state)
        if state == LEFT_OUT:
            state = left_from
        elif moves[state] == Move.JUMP:
            state = int(np.flatnonzero(np.unpackbits(leaders)[: state + room + 1])[-1])
        elif moves[state] == Move.RETURN:
            state = LEFT_OUT
        else:
            state += {Move.STAY: 0, Move.EARLIER: 1, Move.LATER: -1}[moves[state]]
    return np.array(path[::-1])
