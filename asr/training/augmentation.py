"""Speed perturbation and SpecAugment, both on log-mel frames so that one cache serves them."""

import math
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asr.corpus.batching import Indices, nearest_padded_lengths
from asr.features import FRAMES_PER_SECOND, POWER_FLOOR, mel_corners_hz
from asr.training.config import AugmentationConfig

SILENCE = math.log10(POWER_FLOOR)  # The frames of samples that are all zero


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


def mask(features: Tensor, lengths: Tensor, config: AugmentationConfig) -> Tensor:
    """Blank out random bands and spans of normalized (batch, frames, mels)."""
    batch, frames, mels = features.shape
    bands = _outside_spans(
        mels,
        extents=torch.full((batch,), mels),
        counts=torch.full((batch,), config.frequency_masks),
        widest=config.frequency_mask_mels,
    )
    expected = lengths * (config.time_masks_per_second / FRAMES_PER_SECOND)
    counts = (expected + torch.rand(batch)).long()
    spans = _outside_spans(frames, lengths, counts, config.time_mask_frames)
    bands, spans = (kept.to(features.device, non_blocking=True) for kept in (bands, spans))
    return features * bands[:, None] * spans[:, :, None]


def _outside_spans(size: int, extents: Tensor, counts: Tensor, widest: int) -> Tensor:
    """(batch, size) of ones, with `counts` random spans of zeros within each row's extent."""
    shape = len(counts), int(counts.max())
    # A span never hides more than a fifth of a short clip, which could be all of a word.
    widths = (torch.rand(shape) * (extents[:, None] // 5).clamp(max=widest).add(1)).long()
    widths *= torch.arange(shape[1]) < counts[:, None]
    starts = (torch.rand(shape) * (extents[:, None] - widths + 1)).long()
    edges = torch.zeros(len(counts), size + 1)
    edges.scatter_add_(1, starts, torch.ones(shape))
    edges.scatter_add_(1, starts + widths, -torch.ones(shape))
    return (edges.cumsum(1)[:, :size] == 0).float()
