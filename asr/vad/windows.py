"""A stretch of a recording, with what the voice detector made of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asr.audio import SAMPLE_RATE, Samples
from asr.vad.frames import FRAME_LENGTH, FRAME_SECONDS, Floats, frames_in, sums_around
from asr.vad.silero import gain_for

# Below this probability of speech, a frame is part of a pause.
PAUSE_PROBABILITY = 0.35
# The detector hears a pause of a second as about this long.
PASSAGE_PAUSE_SECONDS = 0.75
CLEAR_PROBABILITY, CLEAR_FRAMES = 0.92, 6
# A cut that finds no pause may go through a word, so both sides read this far past it.
OVERLAP_SECONDS = 1.0


@dataclass(frozen=True)
class Window:
    """Frames of a recording, in order. Long pauses between them may have been taken out."""

    samples: Samples
    speech: Floats  # For each frame, the probability of speech
    frames: NDArray[np.int64]  # For each frame, its place in the recording
    # Frames at each end that were cut off in mid-speech, and that a neighbour reads as well
    shared: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, samples: Samples, speech: Floats | None = None, first_frame: int = 0) -> "Window":
        """Without a detector's opinion, it all counts as speech."""
        count = -(-len(samples) // FRAME_LENGTH)
        speech = np.ones(count, np.float32) if speech is None else speech
        return cls(samples, speech, first_frame + np.arange(count))

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, part: slice) -> "Window":
        start, stop, _ = part.indices(len(self))
        samples = self.samples[start * FRAME_LENGTH : stop * FRAME_LENGTH]
        shared = max(0, self.shared[0] - start), max(0, self.shared[1] - (len(self) - stop))
        return Window(samples, self.speech[part], self.frames[part], shared)

    def __add__(self, other: "Window") -> "Window":
        if not len(self):
            return other
        return Window(
            np.concatenate([self.samples, other.samples]),
            np.concatenate([self.speech, other.speech]),
            np.concatenate([self.frames, other.frames]),
            (self.shared[0], other.shared[1]),
        )

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def start(self) -> float:
        return float(self.frames[0] * FRAME_SECONDS)

    @property
    def end(self) -> float:
        return float(self.times(self.seconds))

    @property
    def speech_seconds(self) -> float:
        return float((self.speech >= PAUSE_PROBABILITY).sum() * FRAME_SECONDS)

    @cached_property
    def is_clear(self) -> bool:
        """Whether the detector is in no doubt about some of it. Music can leave it unsure."""
        return bool(
            np.convolve(self.speech, np.ones(CLEAR_FRAMES)).max() > CLEAR_PROBABILITY * CLEAR_FRAMES
        )

    @cached_property
    def loudness(self) -> Floats:
        whole_frames = np.pad(self.samples, (0, -len(self.samples) % FRAME_LENGTH))
        return whole_frames.reshape(-1, FRAME_LENGTH).std(1)

    @property
    def contrast(self) -> float:
        """How many times as loud as the pauses the speech is, if there is enough of both to say."""
        is_speech = self.speech >= PAUSE_PROBABILITY
        is_pause = sums_around(is_speech, CLEAR_FRAMES + 1) == 0  # Not even a word's faint edge
        if not is_speech.any() or is_pause.sum() < CLEAR_FRAMES:
            return np.inf
        speech, pauses = (np.quantile(self.loudness[part], 0.8) for part in (is_speech, is_pause))
        return float(speech / (pauses + 1e-9))

    def own_part(self) -> "Window":
        return self[self.shared[0] : len(self) - self.shared[1]]

    def levelled(self) -> Samples:
        """The samples, with each faint passage turned up."""
        parts = [part.samples for part in self.split_at_pauses(PASSAGE_PAUSE_SECONDS)]
        gains = gain_for(np.array([np.ptp(part) / 2 for part in parts]))
        if gains.max() == 1:
            return self.samples
        pairs = zip(parts, gains, strict=True)
        return np.concatenate([(part - part.mean()) * gain for part, gain in pairs])

    def times(self, offsets: ArrayLike) -> NDArray[np.float64]:
        """From seconds into the samples to seconds into the recording."""
        offsets = np.clip(offsets, 0, self.seconds)
        places = np.minimum(offsets / FRAME_SECONDS, len(self) - 1).astype(int)
        return offsets + (self.frames[places] - places) * FRAME_SECONDS

    def speech_runs(self, pause_seconds: float) -> NDArray[np.int64]:
        """The start and end frames of the speech between pauses of this length: (runs, 2)."""
        spoken = np.flatnonzero(self.speech >= PAUSE_PROBABILITY)
        if not len(spoken):
            return np.array([[0, len(self)]])
        breaks = np.flatnonzero(np.diff(self.frames[spoken]) * FRAME_SECONDS > pause_seconds)
        return np.stack([spoken[np.r_[0, breaks + 1]], spoken[np.r_[breaks, -1]] + 1], axis=1)

    def split_at_pauses(self, pause_seconds: float) -> list["Window"]:
        speech = self.speech_runs(pause_seconds)
        cuts = (speech[:-1, 1] + speech[1:, 0]) // 2
        return [self[start:end] for start, end in pairwise([0, *cuts, len(self)])]

    @cached_property
    def passages(self) -> NDArray[np.int64]:
        return self.speech_runs(PASSAGE_PAUSE_SECONDS)

    def split_between(self, earliest: int, latest: int) -> tuple["Window", "Window"]:
        """Cut in the best pause between two frames. The first part does not go past `latest`."""
        cut = earliest + int(self[: latest + frames_in(1)]._cut_costs()[earliest:latest].argmin())
        overlap = 0
        if self.speech[cut] >= PAUSE_PROBABILITY:
            overlap = min(frames_in(OVERLAP_SECONDS), cut // 4, (len(self) - cut) // 4)
            cut = min(cut, latest - overlap)
        first, second = self[: cut + overlap], self[cut - overlap :]
        return (
            replace(first, shared=(self.shared[0], overlap)),
            replace(second, shared=(overlap, self.shared[1])),
        )

    def _cut_costs(self) -> NDArray[np.float64]:
        """Lowest in the middle of a long pause. Loudness decides where the detector hears none."""
        busy = self.speech + 0.3 * self.loudness / (self.loudness.max() + 1e-9)
        reach = frames_in(0.5)
        weights = np.bartlett(2 * reach + 1) / reach
        nearby = np.convolve(np.pad(busy, reach, mode="edge"), weights, mode="valid")
        # Of equal pauses the later is better, since it makes for fewer windows.
        return nearby + 0.3 * busy - np.linspace(0, 0.3, len(self))
