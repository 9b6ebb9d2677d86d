"""Speed perturbation, SpecAugment and noise. On log-mel frames, one cache serves for them all."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from torch import Tensor

from asr.audio import SAMPLE_RATE, Samples, read_audio
from asr.corpus import lengths
from asr.corpus.batching import Indices, nearest_padded_lengths
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.corpus.readers.recordings import Recordings
from asr.errors import AsrError, AudioError
from asr.features import FRAMES_PER_SECOND, HOP_LENGTH, POWER_FLOOR, mel_corners_hz
from asr.hardware import NON_BLOCKING
from asr.model.randomness import generator
from asr.training.config import AugmentationConfig

logger = logging.getLogger(__name__)

# Noise is cached in pieces, so that an example reads little more than it needs.
PIECE_SECONDS = 30
SHORTEST_PIECE_SECONDS = 0.5
# Below this mean power a piece is silence, which no gain should turn into noise.
SILENT_POWER = 1000 * POWER_FLOOR


def draw_lengths_and_speeds(
    frames: Indices, config: AugmentationConfig, random: np.random.Generator
) -> tuple[Indices, NDArray[np.float64]]:
    """For clips of these lengths, how many frames each should take, and its factor of pitch."""
    speeds = 1 + config.speed * random.uniform(-1, 1, len(frames))
    tempos = 1 + config.tempo * random.uniform(-1, 1, len(frames))
    drawn = np.rint(frames / speeds / tempos).astype(np.int64).clip(min=1)
    # A clip that is close to a length that batches are padded to takes it, and needs no padding.
    nearest = nearest_padded_lengths(drawn)
    return np.where(abs(nearest - drawn) <= config.tempo * drawn, nearest, drawn), speeds


def change_pace(log_mel: Tensor, frames: int) -> Tensor:
    """Drop or repeat rows of (frames, mels) evenly, until there are this many."""
    return torch.from_numpy(log_mel.numpy()[np.arange(frames) * len(log_mel) // frames])


def change_pitch(log_mel: Tensor, factor: float) -> Tensor:
    """Multiply every frequency in (frames, mels) by `factor`."""
    return log_mel.float() @ _pitch_mixing(log_mel.shape[1], round(factor, 3))


@cache
def _pitch_mixing(mels: int, factor: float) -> Tensor:
    bands, centers = np.arange(mels), mel_corners_hz(mels)[1:-1]
    sources = np.interp(centers / factor, centers, bands)
    return torch.from_numpy(1 - np.abs(bands[:, None] - sources)).clamp(min=0).float()


def mask(features: Tensor, lengths: Tensor, config: AugmentationConfig, stride: int = 1) -> Tensor:
    """Blank out bands and spans of (batch, frames, features), which are `stride` hops apart."""
    batch, frames, mels = features.shape
    bands = _outside_spans(
        mels,
        extents=torch.full((batch,), mels),
        counts=torch.full((batch,), config.frequency_masks),
        widest=config.frequency_mask_mels,
    )
    expected = lengths * (stride * config.time_masks_per_second / FRAMES_PER_SECOND)
    counts = (expected + torch.rand(batch, generator=generator())).long()
    spans = _outside_spans(frames, lengths, counts, config.time_mask_frames // stride)
    bands, spans = (kept.to(features.device, non_blocking=NON_BLOCKING) for kept in (bands, spans))
    return (features * bands[:, None] if config.frequency_masks else features) * spans[:, :, None]


def _outside_spans(size: int, extents: Tensor, counts: Tensor, widest: int) -> Tensor:
    """(batch, size) of ones, with `counts` random spans of zeros within each row's extent."""
    shape = len(counts), int(counts.max())
    # A span never hides more than a fifth of a short clip, which could be all of a word.
    sizes, places = (torch.rand(shape, generator=generator()) for _ in range(2))
    widths = (sizes * (extents[:, None] // 5).clamp(max=widest).add(1)).long()
    widths *= torch.arange(shape[1]) < counts[:, None]
    starts = (places * (extents[:, None] - widths + 1)).long()
    edges = torch.zeros(len(counts), size + 1)
    edges.scatter_add_(1, starts, torch.ones(shape))
    edges.scatter_add_(1, starts + widths, -torch.ones(shape))
    return (edges.cumsum(1)[:, :size] == 0).float()


def find_noise(config: AugmentationConfig) -> list[Utterance]:
    """The pieces of every recording below `noise_dir`."""
    if config.noise_dir is None:
        return []
    folder = Path(config.noise_dir).expanduser().resolve()
    paths = [str(folder / name) for name in Recordings(folder).files]
    pieces = []
    for path, (seconds, error) in lengths.measure_all(paths, lengths.exactly).items():
        if error:
            logger.warning(f"{error}; left out of the noise")
        elif seconds:
            pieces += [
                Utterance(path, offset=start, duration=min(PIECE_SECONDS, seconds - start))
                for start in np.arange(0, seconds - SHORTEST_PIECE_SECONDS, PIECE_SECONDS).tolist()
            ]
    if not pieces:
        raise AsrError(
            f"{config.noise_dir}: augmentation.noise_dir must be a folder with recordings of "
            f"over {SHORTEST_PIECE_SECONDS} s that can be read"
        )
    return pieces


class Noise:
    def __init__(
        self, pieces: list[Utterance], features: FeatureCache, config: AugmentationConfig
    ) -> None:
        self.pieces, self.features, self.config = pieces, features, config

    def added_to(self, log_mel: Tensor, seed: tuple[int, ...]) -> Tensor:
        """(frames, mels) with a stretch of noise, or for some clips without."""
        if not self.pieces:
            return log_mel
        random = np.random.default_rng(seed)
        if random.random() >= self.config.noise_share:
            return log_mel
        [piece] = self.features.load([self.pieces[random.integers(len(self.pieces))]])
        if isinstance(piece, AudioError):
            return log_mel
        stretch = piece[
            (torch.arange(len(log_mel)) + int(random.integers(len(piece)))) % len(piece)
        ]
        snr_db = random.uniform(self.config.least_snr_db, self.config.most_snr_db)
        return mix(log_mel, stretch.float(), snr_db)


@dataclass(frozen=True)
class PerturbedCopy:
    """Speed perturbation and noise for the samples, where a front end is too slow to run again."""

    number: int
    copies: int
    speed: float
    noise: tuple[Utterance, ...]
    noise_share: float
    snr_db: tuple[float, float]

    @classmethod
    def all(cls, config: AugmentationConfig, noise: list[Utterance]) -> list["PerturbedCopy"]:
        copies, snr_db = max(config.copies, bool(noise)), (config.least_snr_db, config.most_snr_db)
        return [
            cls(number, copies, config.speed, tuple(noise), config.noise_share, snr_db)
            for number in range(copies)
        ]

    def __call__(self, samples: Samples) -> Samples:
        random = np.random.default_rng([self.number, len(samples)])
        # Each copy has its own part of the range of speeds, so that no two are alike.
        speed = 1 + self.speed * (2 * (self.number + random.random()) / self.copies - 1)
        if len(samples) > 2 * HOP_LENGTH:
            samples = soxr.resample(samples, round(speed * SAMPLE_RATE, -2), SAMPLE_RATE)
        if self.noise and random.random() < self.noise_share:
            with suppress(AudioError):
                piece = read_audio(self.noise[random.integers(len(self.noise))].clip)
                noise = np.resize(np.roll(piece, random.integers(1 << 30)), len(samples))
                if noise.var() > SILENT_POWER:
                    gain = samples.std() / noise.std() / 10 ** (random.uniform(*self.snr_db) / 20)
                    samples = samples + np.float32(gain) * noise
        return samples


def mix(speech: Tensor, noise: Tensor, snr_db: float) -> Tensor:
    """Both are log-mel frames. Sounds that are independent add up by their power."""
    speech_power, noise_power = 10**speech, 10**noise
    bands = _band_shares(speech.shape[1])
    levels, noise_level = speech_power @ bands, (noise_power @ bands).mean()
    sounding = levels[levels > SILENT_POWER]  # Not the silence that fills a window
    if noise_level < SILENT_POWER or not len(sounding):
        return speech
    gain = sounding.mean() / noise_level / 10 ** (snr_db / 10)
    return (speech_power + gain * noise_power).log10()


@cache
def _band_shares(mels: int) -> Tensor:
    """A band holds the power for each hertz, so a wide one counts for more."""
    corners = mel_corners_hz(mels)
    widths = corners[2:] - corners[:-2]
    return torch.from_numpy(widths / widths.sum()).float()
