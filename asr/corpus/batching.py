"""Grouping utterances of like length under a budget, and stacking them into tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from asr.features import POWER_FLOOR
from asr.hardware import NON_BLOCKING

Indices = NDArray[np.int64]

NO_TARGET = -100
SILENCE = math.log10(POWER_FLOOR)  # The log-mel frames of samples that are all zero


class Target(NamedTuple):
    """What is to be learned from one clip."""

    tokens: list[int]  # The decoder's, from the first that it reads to the end token
    labels: list[int]  # The CTC head's. With none, it learns nothing from this clip.
    given: int = 1  # How many of the tokens are only read


class Batch(NamedTuple):
    frames: Tensor  # (batch, frames, features), not yet normalized
    lengths: Tensor
    inputs: Tensor  # (batch, tokens): what the decoder reads
    targets: Tensor  # (batch, tokens): what it should write, then NO_TARGET
    labels: Tensor  # The CTC head's texts, end to end
    label_lengths: Tensor

    def to(self, device: torch.device) -> "Batch":
        """The lengths stay on the CPU."""
        return self._replace(
            frames=self.frames.to(device, non_blocking=NON_BLOCKING).float(),
            inputs=self.inputs.to(device, non_blocking=NON_BLOCKING),
            targets=self.targets.to(device, non_blocking=NON_BLOCKING),
            labels=self.labels.to(device, non_blocking=NON_BLOCKING),
        )


def padded_lengths(lengths: ArrayLike) -> Indices:
    """One of eight sizes an octave. CPU kernels are compiled for each shape, so few are best."""
    steps = _size_steps(lengths)
    return np.ceil(np.divide(lengths, steps)).astype(np.int64) * steps


def nearest_padded_lengths(lengths: Indices) -> Indices:
    steps = _size_steps(lengths)
    return np.rint(lengths / steps).astype(np.int64) * steps


def _size_steps(lengths: ArrayLike) -> Indices:
    _, bit_lengths = np.frexp(np.asarray(lengths))
    return 2 ** np.maximum(bit_lengths.astype(np.int64) - 4, 3)


def group_by_length(frames: Indices, budget: float) -> list[Indices]:
    """Indices into `frames`, longest first, in groups that hold `budget` frames with their padding.

    Those that pad to the same length keep their order.
    """
    padded = padded_lengths(frames)
    order = np.argsort(-padded, kind="stable")
    groups, start = [], 0
    while start < len(order):
        rows = max(1, int(budget // padded[order[start]]))
        groups.append(order[start : start + rows])
        start += rows
    return groups


def stack_frames(clips: Sequence[Tensor], most_frames: float = math.inf) -> tuple[Tensor, Tensor]:
    """(batch, frames, mels) and the lengths, from clips of (frames, mels).

    Padding stops at `most_frames`, where an encoder's position table ends.
    """
    lengths = [len(clip) for clip in clips]
    frames = int(min(int(padded_lengths(max(lengths))), most_frames))
    stacked = clips[0].new_zeros(len(clips), frames, clips[0].shape[1])
    for row, clip in zip(stacked, clips, strict=True):
        row[: len(clip)] = clip
    return stacked, torch.tensor(lengths)


def make_batch(
    clips: Sequence[Tensor], texts: Sequence[Target], most_frames: float = math.inf
) -> Batch:
    width = int(padded_lengths(max(len(text.tokens) for text in texts) - 1))
    inputs = np.zeros((len(texts), width), np.int64)
    targets = np.full((len(texts), width), NO_TARGET)
    for row, (tokens, _, given) in enumerate(texts):
        inputs[row, : len(tokens) - 1] = tokens[:-1]
        targets[row, given - 1 : len(tokens) - 1] = tokens[given:]
    return Batch(
        *stack_frames(clips, most_frames),
        inputs=torch.from_numpy(inputs),
        targets=torch.from_numpy(targets),
        labels=torch.tensor([token for text in texts for token in text.labels], dtype=torch.int32),
        label_lengths=torch.tensor([len(text.labels) for text in texts]),
    )
