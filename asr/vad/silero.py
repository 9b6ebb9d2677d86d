"""Whether someone is speaking, by the weights of Silero's voice activity detector.

Silero's own code takes one frame a call. Here a whole stretch goes through each layer at once.
"""

import importlib.metadata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from asr.model.empty import without_weights
from asr.vad.frames import FRAME_LENGTH, Floats, runs
from asr.vad.options import DEFAULT_VAD, VadOptions

# A frame is read with this many samples before it, and as many mirrored after it.
MARGIN = 64
# A recording is read in stretches of this many frames, whatever the size of its blocks.
STRETCH_FRAMES = 1024
# A long memory comes to take a steady run of like words for background, and a short one does not.
SHORT_MEMORY_FRAMES, WARM_UP_FRAMES = 32, 4
# The frames of a run that must pass a threshold to start speech, and to go on with it after a pause
START_FRAMES, GO_ON_FRAMES, CARRY_FRAMES = 4, 3, 94
# Sound with no louder peak within these frames is turned up, to a level that the models know.
FAINT_PEAK, LEVEL_FRAMES, MOST_GAIN = 0.1, 31, 40
# A live stream is read this many samples at a time, so that one step warms a short memory up.
STEP_LENGTH = WARM_UP_FRAMES * FRAME_LENGTH


class Carry(NamedTuple):
    """What one stretch leaves to the next."""

    last_speech: float = -np.inf  # The frame of the latest speech, counted from the next's start
    ceiling: float = 0.0  # On what the short memory may say of speech that follows it


class VoiceDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Importing the package would set torch to one thread, so only its file is touched.
        package = importlib.metadata.distribution("silero-vad")
        path = package.locate_file("silero_vad/data/silero_vad_16k.safetensors")
        weights = safetensors.torch.load_file(str(path))
        self.window = torch.hann_window(256)
        self.convolutions = [
            (weights[f"conv{n}.weight"].mT.flatten(1), weights[f"conv{n}.bias"], stride)
            for n, stride in enumerate([1, 2, 2, 1], start=1)
        ]
        with without_weights():
            self.memory = nn.LSTM(128, 128)
        names = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
        cell = {f"{name}_l0": weights[f"lstm_cell.{name}"] for name in names}
        self.memory.load_state_dict(cell, assign=True)
        self.output = weights["final_conv.weight"][:, :, 0], weights["final_conv.bias"]

    def forward(
        self, samples: Tensor, state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The probability of speech in each frame of `samples`, which start with a margin.

        The frames come in whole runs of `SHORT_MEMORY_FRAMES`.
        There are two opinions, (2, frames): with the memory in `state`, and with a short one.
        """
        steps = self.embed(samples)
        long, state = self.memory(steps, state)
        padded = F.pad(steps[:, 0], (0, 0, WARM_UP_FRAMES, 0))
        pieces = padded.unfold(0, WARM_UP_FRAMES + SHORT_MEMORY_FRAMES, SHORT_MEMORY_FRAMES)
        short, _ = self.memory(pieces.permute(2, 0, 1))
        both = long[:, 0], short[WARM_UP_FRAMES:].transpose(0, 1).flatten(0, 1)
        return self.probabilities(torch.stack(both)), state

    def embed(self, samples: Tensor) -> Tensor:
        """What the memory reads of each frame of one or more clips: (frames, 1, channels)."""
        frames = samples.unfold(-1, MARGIN + FRAME_LENGTH, FRAME_LENGTH).flatten(0, -2)
        frames = F.pad(frames, (0, MARGIN), mode="reflect")
        spectra = torch.fft.rfft(frames.unfold(1, 256, 128) * self.window)
        steps = torch.from_numpy(np.abs(spectra.numpy()))  # (frames, 4, bins); torch's is slow.
        for weight, bias, stride in self.convolutions:
            channels = steps.shape[2]
            padded = F.pad(steps, (0, 0, 1, 1)).flatten(1)
            triples = padded.unfold(1, 3 * channels, stride * channels).contiguous()
            steps = F.linear(triples, weight, bias).relu_()
        return steps

    def probabilities(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden.relu(), *self.output).sigmoid()[..., 0]


class CausalDetector:
    """`detect` for a live stream, in which the level and the offset are known only of the past."""

    def __init__(self) -> None:
        self._recent = np.zeros(MARGIN, np.float32)
        self._frames = 0
        # The LSTM's hidden and cell states, for the long memory, the short one and its successor
        self._state = np.zeros((2, 3, _detector().memory.hidden_size), np.float32)
        self._open_run = np.zeros((2, 0), np.float32)  # Both opinions of speech that goes on
        self._carry = Carry()

    @staticmethod
    def step_all(steps: Sequence[tuple["CausalDetector", Floats, VadOptions]]) -> list[Floats]:
        """The probability of speech in each frame of some streams' next `STEP_LENGTH` samples."""
        heard = np.stack([stream._begin(samples) for stream, samples, _ in steps])
        states = np.stack([stream._state for stream, _, _ in steps], axis=1)
        opinions, states = _causal_opinions(heard, states)
        return [
            stream._end(opinions[row], states[:, row], options)
            for row, (stream, _, options) in enumerate(steps)
        ]

    def _begin(self, samples: Floats) -> Floats:
        if self._frames % SHORT_MEMORY_FRAMES == 0:
            self._state[:, 1] = self._state[:, 2]
        self._state[:, 2] = 0
        recent = np.concatenate([self._recent, samples])
        self._recent = recent[-(MARGIN + LEVEL_FRAMES * FRAME_LENGTH) :]
        centred = recent - recent.mean()
        return centred[-(MARGIN + STEP_LENGTH) :] * gain_for(np.abs(centred).max(keepdims=True))

    def _end(self, opinions: Floats, state: Floats, options: VadOptions) -> Floats:
        self._state, self._frames = state, self._frames + WARM_UP_FRAMES
        both = np.concatenate([self._open_run, _rescaled(opinions, options.threshold)], axis=1)
        probabilities, carry = _combined(both[0], both[1], self._carry, options)
        quiet = np.flatnonzero(both.max(0) <= options.run_threshold)
        settled = quiet[-1] + 1 if len(quiet) else 0
        if settled == both.shape[1] or both.shape[1] >= STRETCH_FRAMES:
            settled, self._carry = both.shape[1], carry
        elif settled:
            _, self._carry = _combined(both[0, :settled], both[1, :settled], self._carry, options)
        self._open_run = both[:, settled:]
        return probabilities[-WARM_UP_FRAMES:]


@torch.inference_mode()
def _causal_opinions(heard: Floats, states: Floats) -> tuple[Floats, Floats]:
    """Both opinions, (streams, 2, frames), and the states after them: (2, streams, 3, channels)."""
    detector, streams = _detector(), len(heard)
    frames = detector.embed(torch.from_numpy(heard)).view(streams, WARM_UP_FRAMES, -1)
    state, hidden = tuple(torch.from_numpy(states).flatten(1, 2)), []
    # The whole layer would compile a kernel for each number of streams, and its cell does not.
    for frame in frames.repeat_interleave(3, dim=0).unbind(1):
        state = torch.lstm_cell(frame, state, *detector.memory.parameters())
        hidden.append(state[0])
    opinions = detector.probabilities(torch.stack(hidden, dim=1)).view(streams, 3, -1)
    return opinions[:, :2].numpy(), torch.stack(state).numpy().reshape(states.shape)


def detect(
    blocks: Iterable[Floats], options: VadOptions = DEFAULT_VAD
) -> Iterator[tuple[Floats, Floats]]:
    """Each stretch of 16 kHz samples, with the probability of speech in each of its frames."""
    margin, state, carry = np.zeros(MARGIN, np.float32), None, Carry()
    for samples in _stretches(blocks, STRETCH_FRAMES * FRAME_LENGTH):
        # The last stretch is filled to a round length, as a CPU compiles its kernels for each.
        filling = np.zeros(-len(samples) % (SHORT_MEMORY_FRAMES * FRAME_LENGTH), np.float32)
        heard = np.concatenate([margin, samples - samples.mean(), filling])
        margin = heard[-MARGIN:]
        with torch.inference_mode():
            opinions, state = _detector()(torch.from_numpy(_levelled(heard)), state)
        both = opinions.numpy()[:, : -(-len(samples) // FRAME_LENGTH)]
        long, short = _rescaled(both, options.threshold)
        probabilities, carry = _combined(long, short, carry, options)
        yield samples, probabilities


def speech_probabilities(blocks: Iterable[Floats], options: VadOptions = DEFAULT_VAD) -> Floats:
    return np.concatenate([np.zeros(0, np.float32), *(part for _, part in detect(blocks, options))])


def gain_for(peaks: Floats) -> Floats:
    return FAINT_PEAK / peaks.clip(FAINT_PEAK / MOST_GAIN, FAINT_PEAK)


def _rescaled(probabilities: Floats, threshold: float) -> Floats:
    """The odds are scaled so that the threshold becomes 0.5."""
    speech, pause = probabilities * (1 - threshold), (1 - probabilities) * threshold
    return speech / (speech + pause)


def _combined(
    long: Floats, short: Floats, carry: Carry, options: VadOptions
) -> tuple[Floats, Carry]:
    """A short memory takes notes of music for speech, so it counts only where speech goes on."""
    last_speech, ceiling = carry
    combined = long.copy()
    for start, end in runs(np.maximum(long, short) > options.run_threshold):
        by_long, by_short = long[start:end], short[start:end]
        if start - last_speech > CARRY_FRAMES:
            ceiling = 0.0
        is_likely = by_long.max() > options.likely_threshold
        if (by_long > options.long_memory_threshold).sum() >= START_FRAMES:
            last_speech, ceiling = end, 1.0
        elif is_likely and (by_short > options.certain_threshold).sum() >= START_FRAMES:
            last_speech, ceiling = end, max(ceiling, options.short_memory_ceiling)
        if ceiling and (by_short > options.short_memory_threshold).sum() >= GO_ON_FRAMES:
            combined[start:end], last_speech = np.maximum(by_long, by_short.clip(max=ceiling)), end
    return combined, Carry(last_speech - len(combined), ceiling)


def _levelled(samples: Floats) -> Floats:
    """A margin and whole frames, with faint speakers turned up beside loud ones."""
    peaks = np.abs(samples[MARGIN:]).reshape(-1, FRAME_LENGTH).max(1)
    nearby = sliding_window_view(np.pad(peaks, LEVEL_FRAMES), 2 * LEVEL_FRAMES + 1).max(1)
    gains = np.repeat(gain_for(nearby), FRAME_LENGTH)
    return samples * np.pad(gains, (MARGIN, 0), mode="edge")


def _stretches(blocks: Iterable[Floats], length: int) -> Iterator[Floats]:
    pending: list[Floats] = []
    count = 0
    for block in blocks:
        while count + len(block) >= length:
            yield np.concatenate([*pending, block[: length - count]])
            pending, block, count = [], block[length - count :], 0
        pending.append(block)
        count += len(block)
    if count:
        yield np.concatenate(pending)


@cache
def _detector() -> VoiceDetector:
    return VoiceDetector()
