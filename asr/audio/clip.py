"""What the decoders are asked for, and what they give back."""

import io
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from asr import limits
from asr.errors import AudioError

SAMPLE_RATE = 16_000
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
    # A number from 1, or a language. By default the track that a player plays, unless it is silent.
    track: int | str | None = None


@dataclass(frozen=True, eq=False)
class InMemoryFile:
    content: bytes = field(repr=False)
    name: str

    def __str__(self) -> str:
        return self.name


File = Path | InMemoryFile


@dataclass(frozen=True, eq=False)
class Waveform:
    """A caller's samples. They are converted a block at a time, so that no copy is held."""

    samples: NDArray[np.number] = field(repr=False)  # (samples, channels)
    rate: int
    full_scale: float

    def __str__(self) -> str:
        return "the samples"


@dataclass(frozen=True, slots=True)
class Recording:
    """Any source in one form, which can be read many times. It has the fields of a `Clip`."""

    content: File | Waveform
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None
    track: int | str | None = None
    # If the other channel of a call leaks into this one: at what share of its power.
    crosstalk: float = 0.0

    def __str__(self) -> str:
        return str(self.content)


class DamagedAudioError(AudioError):
    """A recording is sound for its first `seconds` only."""

    def __init__(self, path: File, seconds: float) -> None:
        super().__init__(path, seconds)
        self.path, self.seconds = path, seconds

    def __str__(self) -> str:
        return f"{self.path}: damaged or cut off after {self.seconds:.1f} s"


def open_bytes(file: File) -> BinaryIO:
    try:
        if not (file.stat().st_size if isinstance(file, Path) else file.content):
            raise AudioError(f"{file}: the file is empty")
        return file.open("rb") if isinstance(file, Path) else io.BytesIO(file.content)
    except OSError as error:
        raise AudioError(f"{file}: {error.strerror}") from error
    except ValueError as error:
        raise AudioError(f"{str(file)!r} is not a file name") from error


def check_sample_rate(rate: float, name: object) -> None:
    """Resampling from a few hertz would turn a small file into weeks of audio."""
    if not limits.LOWEST_SAMPLE_RATE <= rate <= limits.HIGHEST_SAMPLE_RATE:
        raise AudioError(
            f"{name}: a sample rate of {rate:.0f} Hz is outside the limits of "
            f"{limits.LOWEST_SAMPLE_RATE:,} to {limits.HIGHEST_SAMPLE_RATE:,} Hz"
        )


def cached_per_file[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Spares each clip of a recording a pass over all of it, for as long as it is unchanged."""

    @lru_cache(maxsize=64)
    def cached(version: Hashable, *arguments: Hashable) -> Result:
        return function(*arguments)

    @wraps(function)
    def call(file: File, *arguments: Hashable) -> Result:
        if not isinstance(file, Path):
            return function(file, *arguments)
        try:
            status = file.stat()
        except (OSError, ValueError):
            return function(file, *arguments)
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return cached(version, file, *arguments)

    return call
