"""What the decoders are asked for, and what they give back."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asr.errors import AudioError

# A stated length may be off by this much, through rounding or a codec's padding.
SLACK_SECONDS = 0.25

Samples = NDArray[np.float32]
Block = tuple[Samples, int]  # (samples, channels) at the file's own rate, and that rate


@dataclass(frozen=True, slots=True)
class Clip:
    """A recording, or the part of it that starts at `offset` and lasts `duration` seconds."""

    path: Path
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None  # From 0. By default the channels are mixed.


class DamagedAudioError(AudioError):
    """A recording is sound for its first `seconds` only."""

    def __init__(self, path: Path, seconds: float) -> None:
        super().__init__(path, seconds)
        self.path, self.seconds = path, seconds

    def __str__(self) -> str:
        return f"{self.path}: damaged or cut off after {self.seconds:.1f} s"
