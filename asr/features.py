"""Front ends: from samples to what an encoder reads, one way for training and for inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from asr.config import PositiveCount
from asr.hardware import NON_BLOCKING
from asr.workers import Workers

NYQUIST_HZ = 8000
WINDOW_LENGTH = 400
HOP_LENGTH = 160
FRAMES_PER_SECOND = 100
# What lies more than 80 dB below a clip's peak is silence, however silent.
DYNAMIC_RANGE = 8.0
POWER_FLOOR = 1e-10
# A CPU takes this many samples at a time, so that their spectra stay in its cache.
CPU_SAMPLES = 1 << 18


@dataclass(frozen=True)
class FeatureConfig:
    mels: PositiveCount = 80
    # What is taken out of each clip before the corpus's statistics apply: its level, its mean
    # spectrum (which holds the microphone and the room, but some of the words too), or nothing.
    # "running" is the level of what has been heard so far, which a stream knows too.
    centering: Literal["level", "spectrum", "none", "running"] = "level"


class FrontEnd(nn.Module):
    """What an encoder reads of a batch of clips. Training keeps what `extract` gives."""

    config: FeatureConfig
    hop_length: int  # Samples for each frame

    @property
    def size(self) -> int:
        """Features in a frame."""
        return self.config.mels

    @property
    def identity(self) -> str:
        """Front ends with the same one extract the same frames."""
        return f"{type(self).__name__} {self.size}"

    def place(self, device: torch.device, *, may_round: bool) -> None:
        """Get ready to run. Rounding is for a front end with layers of its own."""
        self.to(device)

    def fit(self, clips: Sequence[Tensor]) -> None:
        """Take any statistics from a sample of a corpus's clips, each (frames, features)."""

    def extract(self, clips: Sequence[NDArray[np.float32]]) -> tuple[Tensor, Tensor]:
        """(batch, frames, features), and each clip's frame count on the CPU."""
        raise NotImplementedError

    def read(self, text: str) -> Tensor:
        """(frames, features), for a front end that reads a transcript in place of sound."""
        raise NotImplementedError

    def normalize(self, frames: Tensor, lengths: Tensor, /) -> Tensor:
        """What the network reads. Frames past a clip's length come out as zeros."""
        raise NotImplementedError


class LogMel(FrontEnd):
    hop_length, fft_length = HOP_LENGTH, WINDOW_LENGTH
    filters: Tensor
    window: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("filters", torch.from_numpy(mel_filters(config.mels, self.fft_length)))
        self.register_buffer("window", torch.hann_window(WINDOW_LENGTH), persistent=False)
        self.register_buffer("mean", torch.zeros(config.mels))
        self.register_buffer("deviation", torch.ones(config.mels))

    def extract(self, clips: Sequence[NDArray[np.float32]]) -> tuple[Tensor, Tensor]:
        """Base-10 log power, (batch, frames, mels), and each clip's frame count on the CPU."""
        lengths = torch.tensor([len(clip) // HOP_LENGTH for clip in clips])
        samples = self._stacked(clips)
        rows = max(1, CPU_SAMPLES // samples.shape[1]) if samples.is_cpu else len(samples)
        power = torch.cat([self._mel_power(part) for part in samples.split(rows)])
        return self._floored(power).log10_(), lengths

    def normalize(self, log_mel: Tensor, lengths: Tensor) -> Tensor:
        centered, real = self._centered(log_mel, lengths)
        return (centered - self.mean) / self.deviation * real

    def no_level(self, streams: int) -> Tensor:
        """What `normalize_chunk` knows of streams that have not begun."""
        level = self.mean.new_zeros(streams, 3)
        level[:, 0] = -torch.inf
        return level

    def normalize_chunk(self, log_mel: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """`normalize` for the next frames of some streams. Also gives their level after them."""
        centered, level = _less_running_level(log_mel, level)
        return (centered - self.mean) / self.deviation, level

    def fit(self, clips: Sequence[Tensor]) -> None:
        frames = torch.cat(
            [self._centered(clip[None], torch.tensor([len(clip)]))[0][0] for clip in clips]
        )
        self.mean.copy_(frames.mean(0))
        # The floor keeps a band that the corpus leaves empty from being blown up into noise.
        self.deviation.copy_(frames.std(0).clamp(min=0.5))

    def _stacked(self, clips: Sequence[NDArray[np.float32]]) -> Tensor:
        """Each padded at its own ends, so that no batch mate shows in it. A GPU gets one copy."""
        shape, device = (len(clips), max(map(len, clips)) + WINDOW_LENGTH), self.window.device
        stacked = torch.empty(shape, dtype=torch.float32, pin_memory=device.type == "cuda")

        def fill(row: int) -> None:
            padded, samples = self._padded(clips[row]), stacked[row].numpy()
            samples[: len(padded)], samples[len(padded) :] = padded, 0

        most_workers = 1 if device.type == "cpu" else stacked.numel() // CPU_SAMPLES
        Workers(stacked.device, most_workers).map(fill, range(len(clips)))
        return stacked.to(device, non_blocking=NON_BLOCKING)

    def _padded(self, clip: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.pad(clip, WINDOW_LENGTH // 2, mode="reflect")

    def _floored(self, power: Tensor) -> Tensor:
        return power.clamp_(min=POWER_FLOOR)

    def _mel_power(self, samples: Tensor) -> Tensor:
        frames = samples.unfold(1, WINDOW_LENGTH, HOP_LENGTH)[:, :-1]
        spectrum = torch.fft.rfft(frames * self.window, self.fft_length)
        return (spectrum.real.square() + spectrum.imag.square()) @ self.filters.T

    def _centered(self, log_mel: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        counts, real = real_frames(log_mel, lengths)
        if self.config.centering == "running":
            return _less_running_level(log_mel, self.no_level(len(log_mel)))[0], real
        peak = log_mel.amax(2, keepdim=True).masked_fill(~real, -torch.inf).amax(1, keepdim=True)
        log_mel = torch.maximum(log_mel, peak - DYNAMIC_RANGE)
        if self.config.centering == "none":
            return log_mel, real
        if self.config.centering == "spectrum":
            return log_mel - (log_mel * real).sum(1, keepdim=True) / counts, real
        # The level of the speech, which unlike a plain mean ignores how much silence surrounds it.
        loudness = log_mel.mean(2, keepdim=True)
        weights = (2 * loudness).masked_fill(~real, -torch.inf).softmax(1)
        return log_mel - (weights * loudness).sum(1, keepdim=True), real


def _less_running_level(log_mel: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
    """A level is (batch, 3): the peak so far, and two sums for a mean that loud frames decide."""
    peak, weight_sum, loudness_sum = before[:, None, :, None].unbind(2)
    peak = log_mel.amax(2, keepdim=True).cummax(1).values.maximum(peak)
    log_mel = torch.maximum(log_mel, peak - DYNAMIC_RANGE)
    loudness = log_mel.mean(2, keepdim=True)
    weights = (2 * loudness).exp()
    weight_sum = weight_sum + weights.cumsum(1)
    loudness_sum = loudness_sum + (weights * loudness).cumsum(1)
    level = torch.cat([peak[:, -1], weight_sum[:, -1], loudness_sum[:, -1]], dim=1)
    return log_mel - loudness_sum / weight_sum, level


class StandardizedLogMel(LogMel):
    """NeMo's: with pre-emphasis, and with each band standardized over its clip."""

    fft_length = 512

    def __init__(self, mels: int, preemphasis: float) -> None:
        super().__init__(FeatureConfig(mels=mels, centering="spectrum"))
        self.preemphasis = preemphasis
        self.window = torch.hann_window(WINDOW_LENGTH, periodic=False)

    def normalize(self, log_mel: Tensor, lengths: Tensor) -> Tensor:
        counts, real = real_frames(log_mel, lengths)
        centered = (log_mel - (log_mel * real).sum(1, keepdim=True) / counts) * real
        deviation = (centered.square().sum(1, keepdim=True) / (counts - 1).clamp(min=1)).sqrt()
        return centered / (deviation + 1e-5 / np.log(10))  # NeMo's logarithm is the natural one.

    def _padded(self, clip: NDArray[np.float32]) -> NDArray[np.float32]:
        emphasized = np.concatenate([clip[:1], clip[1:] - self.preemphasis * clip[:-1]])
        return np.pad(emphasized, WINDOW_LENGTH // 2)

    def _floored(self, power: Tensor) -> Tensor:
        return power.add_(2.0**-24)


class Waveform(FrontEnd):
    """The samples themselves, as (batch, samples, 1)."""

    hop_length = 1
    floor: Tensor

    def __init__(self, *, standardizes: bool) -> None:
        super().__init__()
        self.config, self.standardizes = FeatureConfig(mels=1, centering="none"), standardizes
        self.register_buffer("floor", torch.tensor(1e-7), persistent=False)  # Of the variance

    def extract(self, clips: Sequence[NDArray[np.float32]]) -> tuple[Tensor, Tensor]:
        samples = pad_sequence([torch.tensor(np.ascontiguousarray(clip)) for clip in clips], True)
        return samples[:, :, None].to(self.floor.device), torch.tensor(list(map(len, clips)))

    def normalize(self, samples: Tensor, lengths: Tensor) -> Tensor:
        if not self.standardizes:
            return samples
        counts, real = real_frames(samples, lengths)
        centered = (samples - samples.sum(1, keepdim=True) / counts) * real
        return centered * (centered.square().sum(1, keepdim=True) / counts + self.floor).rsqrt()


def real_frames(frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """How many each clip has, (batch, 1, 1), and which they are, (batch, frames, 1)."""
    counts = lengths.to(frames.device, non_blocking=NON_BLOCKING)[:, None, None]
    return counts, torch.arange(frames.shape[1], device=frames.device)[:, None] < counts


def mel_corners_hz(mels: int) -> NDArray[np.float64]:
    """The `mels + 2` corners of the triangular filters, evenly spaced on Slaney's mel scale."""
    knee_hz, knee_mel, log_step = 1000, 15, np.log(6.4) / 27  # Linear up to the knee, then log.
    scale = np.linspace(0, knee_mel + np.log(NYQUIST_HZ / knee_hz) / log_step, mels + 2)
    linear = scale * knee_hz / knee_mel
    return np.where(scale < knee_mel, linear, knee_hz * np.exp(log_step * (scale - knee_mel)))


def mel_filters(mels: int, fft_length: int = WINDOW_LENGTH) -> NDArray[np.float32]:
    """Triangles of equal area, (mels, FFT bins)."""
    corners = mel_corners_hz(mels)[:, None]
    low, middle, high = corners[:-2], corners[1:-1], corners[2:]
    hz = np.linspace(0, NYQUIST_HZ, fft_length // 2 + 1)
    triangles = np.minimum((hz - low) / (middle - low), (high - hz) / (high - middle)).clip(min=0)
    return (triangles * 2 / (high - low)).astype(np.float32)
