"""A stretch of a recording, with what the voice detector made of it."""

from bisect import bisect
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asr.audio import SAMPLE_RATE, Samples
from asr.vad.frames import FRAME_LENGTH, FRAME_SECONDS, Floats, frames_in, sums_around
from asr.vad.options import DEFAULT_VAD, VadOptions
from asr.vad.silero import gain_for

# The detector hears a pause of a second as about this long.
PASSAGE_PAUSE_SECONDS = 0.75
# A phrase lies between pauses of any length. It has enough speech to show its language, and where
# nobody pauses it is cut all the same.
PHRASE_PAUSE_SECONDS, PHRASE_SPEECH_SECONDS, LONGEST_PHRASE_SECONDS = 0.1, 0.8, 5.0
SYLLABLE_FRAMES, WORD_FRAMES = 4, 6  # Of the shortest
CERTAIN_SECONDS = 1.5  # Music, barks and sneezes never keep the detector certain for this long.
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
    options: VadOptions = DEFAULT_VAD

    @classmethod
    def of(
        cls,
        samples: Samples,
        speech: Floats | None = None,
        first_frame: int = 0,
        options: VadOptions = DEFAULT_VAD,
    ) -> "Window":
        """Without a detector's opinion, it all counts as speech."""
        count = -(-len(samples) // FRAME_LENGTH)
        speech = np.ones(count, np.float32) if speech is None else speech
        return cls(samples, speech, first_frame + np.arange(count), options=options)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, part: slice) -> "Window":
        start, stop, _ = part.indices(len(self))
        samples = self.samples[start * FRAME_LENGTH : stop * FRAME_LENGTH]
        shared = max(0, self.shared[0] - start), max(0, self.shared[1] - (len(self) - stop))
        return Window(samples, self.speech[part], self.frames[part], shared, self.options)

    def __add__(self, other: "Window") -> "Window":
        if not len(self):
            return other
        return Window(
            np.concatenate([self.samples, other.samples]),
            np.concatenate([self.speech, other.speech]),
            np.concatenate([self.frames, other.frames]),
            (self.shared[0], other.shared[1]),
            self.options,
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
    def is_speech(self) -> NDArray[np.bool_]:
        return self.speech >= self.options.neg_threshold

    @property
    def speech_seconds(self) -> float:
        return float(self.is_speech.sum() * FRAME_SECONDS)

    @cached_property
    def confidence(self) -> float:
        """The mean probability of speech over the likeliest word."""
        return float(np.convolve(self.speech, np.ones(WORD_FRAMES)).max() / WORD_FRAMES)

    @property
    def is_clear(self) -> bool:
        """Whether the detector is in no doubt about a word of it."""
        return self.confidence > self.options.certain_threshold

    @property
    def is_certain(self) -> bool:
        """Whether it is in no doubt about so much that the model need not be asked."""
        certain = np.count_nonzero(self.speech > self.options.certain_threshold)
        return bool(certain * FRAME_SECONDS >= CERTAIN_SECONDS)

    @cached_property
    def loudness(self) -> Floats:
        whole_frames = np.pad(self.samples, (0, -len(self.samples) % FRAME_LENGTH))
        return whole_frames.reshape(-1, FRAME_LENGTH).std(1)

    @property
    def contrast(self) -> float:
        """How many times as loud as the pauses the speech is, if there is enough of both to say."""
        is_speech = self.is_speech
        is_pause = sums_around(is_speech, WORD_FRAMES + 1) == 0  # Not even a word's faint edge
        if not is_speech.any() or is_pause.sum() < WORD_FRAMES:
            return np.inf
        speech, pauses = (np.quantile(self.loudness[part], 0.8) for part in (is_speech, is_pause))
        return float(speech / (pauses + 1e-9))

    def without_overlap(self) -> "Window":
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
        spoken = np.flatnonzero(self.is_speech)
        if not len(spoken):
            return np.array([[0, len(self)]])
        breaks = np.flatnonzero(np.diff(self.frames[spoken]) * FRAME_SECONDS > pause_seconds)
        return np.stack([spoken[np.r_[0, breaks + 1]], spoken[np.r_[breaks, -1]] + 1], axis=1)

    def pauses(self, pause_seconds: float) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The middle frame of each pause of this length, and its seconds in the recording."""
        speech = self.speech_runs(pause_seconds)
        starts, ends = speech[:-1, 1], speech[1:, 0]
        return (starts + ends) // 2, (self.frames[ends] - self.frames[starts - 1]) * FRAME_SECONDS

    def split_at_pauses(self, pause_seconds: float) -> list["Window"]:
        cuts, _ = self.pauses(pause_seconds)
        return [self[start:end] for start, end in pairwise([0, *cuts, len(self)])]

    @cached_property
    def passages(self) -> NDArray[np.int64]:
        return self.speech_runs(PASSAGE_PAUSE_SECONDS)

    @cached_property
    def phrases(self) -> list[tuple[int, int]]:
        """The start and end frames of parts that cover the window, cut at its longest pauses."""
        spoken = np.r_[0, np.cumsum(self.is_speech)] * FRAME_SECONDS
        edges = [0, len(self)]

        def cut(frame: int, least_seconds: float) -> None:
            index = bisect(edges, frame)
            sides = np.diff(spoken[[edges[index - 1], frame, edges[index]]])
            if sides.min() >= least_seconds:
                edges.insert(index, frame)

        middles, lengths = self.pauses(PHRASE_PAUSE_SECONDS)
        for length, middle in sorted(zip(lengths, middles.tolist(), strict=True), reverse=True):
            cut(middle, 0 if length > PASSAGE_PAUSE_SECONDS else PHRASE_SPEECH_SECONDS)
        while long := [
            (a, b) for a, b in pairwise(edges) if spoken[b] - spoken[a] > LONGEST_PHRASE_SECONDS
        ]:
            start, end = long[0]
            first, last = np.searchsorted(
                spoken, np.linspace(spoken[start], spoken[end], 5)[[1, 3]]
            )
            cut(int(first + self._cut_costs()[first:last].argmin()), 0)
        return list(pairwise(edges))

    def split_between(self, earliest: int, latest: int) -> tuple["Window", "Window"]:
        """Cut in the best pause between two frames. The first part does not go past `latest`."""
        cut = earliest + int(self[: latest + frames_in(1)]._cut_costs()[earliest:latest].argmin())
        overlap = 0
        if self.is_speech[cut]:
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
