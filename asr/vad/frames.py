"""The frames in which speech is detected, and arithmetic on them. Nothing here needs torch."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

FRAME_LENGTH = 512
FRAME_SECONDS = FRAME_LENGTH / 16_000


def frames_in(seconds: float) -> int:
    return int(seconds / FRAME_SECONDS)


def runs(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The start and the end of each run of true values: (runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def sums_around(values: NDArray, width: int) -> NDArray[np.float64]:
    return np.convolve(values, np.ones(width))[width // 2 :][: len(values)]
