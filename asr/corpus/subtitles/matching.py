"""How well cues match the speech of a recording at every shift, with no knowledge of its words."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Spans = NDArray[np.float64]  # (count, 2): start and end in seconds

STEP_SECONDS = 0.1
# Room for all the breaks of a programme. Being fixed, it keeps time and memory linear.
MAX_SHIFT_SECONDS = 1800
# Speech counts against its average over this long, so that a talkative stretch attracts nothing.
AVERAGE_SECONDS = 15
# How much quiet is expected beside a cue: half the gap to its neighbour, within these bounds.
MARGIN_SECONDS = (0.25, 1.0)
# In dense dialogue there is speech everywhere, and it is the pauses between cues that tell.
MARGIN_WEIGHT = 2


class Matcher:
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
