"""wav2vec 2.0's encoder, which reads samples through convolutions in place of log-mel frames."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from asr.hardware import in_float64
from asr.model.config import ModelConfig
from asr.model.encoder import Encoder, EncoderBlock
from asr.model.padding import FrameSample, Padding
from asr.model.sublayers import FeedForward, Residual

# A CPU makes this many frames at a time, so that the first layers' outputs stay in its cache.
CPU_BLOCK_FRAMES = 32


@dataclass(frozen=True)
class WaveformConfig:
    channels: tuple[int, ...]
    kernels: tuple[int, ...]
    strides: tuple[int, ...]
    bias: bool
    # "group" normalizes each channel of the first layer over time, and "layer" every frame of all.
    norm: Literal["group", "layer"]
    projection_norm: bool
    position_kernel: int
    position_groups: int
    adapter_width: int = 0  # Of the small layer after each block that MMS has for each language


class FeatureEncoder(nn.Module):
    """Strided convolutions with no padding, from one clip's samples to (frames, channels).

    All but the first are linear layers over neighbouring frames, which a backend can round.
    """

    def __init__(self, config: WaveformConfig) -> None:
        super().__init__()
        self.config, channels = config, config.channels
        self.first = nn.Conv1d(1, channels[0], config.kernels[0], bias=config.bias)
        self.layers = nn.ModuleList(
            nn.Linear(kernel * given, made, config.bias)
            for (given, made), kernel in zip(pairwise(channels), config.kernels[1:], strict=True)
        )
        self.group_norm = nn.GroupNorm(channels[0], channels[0]) if config.norm == "group" else None
        norm = nn.LayerNorm if config.norm == "layer" else nn.Identity
        self.norms = nn.ModuleList(map(norm, channels))
        self.hop = math.prod(config.strides)
        self.receptive_field = 1 + sum(
            (kernel - 1) * math.prod(config.strides[:layer])
            for layer, kernel in enumerate(config.kernels)
        )

    def forward(self, samples: Tensor) -> Tensor:
        samples = F.pad(samples, (0, max(0, self.receptive_field - len(samples))))
        weight, bias = self._first_layer(samples)
        step = CPU_BLOCK_FRAMES * self.hop if samples.is_cpu else len(samples)
        overlap = self.receptive_field - self.hop
        starts = range(0, len(samples) - self.receptive_field + 1, step)
        blocks = (samples[start : start + step + overlap] for start in starts)
        return torch.cat([self._convolve(block, weight, bias) for block in blocks])

    def _convolve(self, samples: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        kernels, strides = self.config.kernels, self.config.strides
        frames = F.linear(samples.unfold(0, kernels[0], strides[0]), weight, bias)
        frames = F.gelu(self.norms[0](frames.to(self.first.weight.dtype)))
        for index, layer in enumerate(self.layers, start=1):
            channels = frames.shape[1]
            rows = frames.flatten().unfold(0, kernels[index] * channels, strides[index] * channels)
            frames = F.gelu(self.norms[index](layer(rows.contiguous())))
        return frames

    def _first_layer(self, samples: Tensor) -> tuple[Tensor, Tensor | None]:
        """Its weight and bias in float32, with any norm over this clip's time folded in."""
        weight, bias, norm = self.first.weight[:, 0], self.first.bias, self.group_norm
        if norm is None:
            return weight.float(), None if bias is None else bias.float()
        # The layer is linear, so the statistics of its output follow from those of its input.
        patches = in_float64(samples).unfold(0, self.config.kernels[0], self.config.strides[0])
        weight, gain, shift = map(in_float64, (weight, norm.weight, norm.bias))
        variance = ((weight @ patches.T.cov(correction=0)) * weight).sum(1)
        weight = weight * (gain * (variance + norm.eps).rsqrt())[:, None]
        shift = shift - weight @ patches.mean(0)
        return weight.float().to(samples.device), shift.float().to(samples.device)


class WaveformEncoder(Encoder):
    def __init__(self, config: ModelConfig, waveform: WaveformConfig) -> None:
        super().__init__()
        width, kernel = config.width, waveform.position_kernel
        self.convolutions = FeatureEncoder(waveform)
        self.factor = self.convolutions.hop
        norm = nn.LayerNorm if waveform.projection_norm else nn.Identity
        self.projection_norm = norm(waveform.channels[-1])
        self.projection = nn.Linear(waveform.channels[-1], width)
        self.positions = nn.Conv1d(
            width, width, kernel, padding=kernel // 2, groups=waveform.position_groups
        )
        self.blocks = nn.ModuleList(EncoderBlock(config) for _ in range(config.encoder_layers))
        self.norm: nn.Module = nn.LayerNorm(width)
        self.norm_first = config.norm == "post"
        narrow = replace(config, feed_forward=waveform.adapter_width, activation="relu")
        count = config.encoder_layers if waveform.adapter_width else 0
        self.adapters = nn.ModuleList(Residual(FeedForward(narrow), narrow) for _ in range(count))

    def cut(self, layers: int) -> nn.ModuleList:
        self.adapters = self.adapters[:layers]
        if not self.norm_first:
            self.norm = nn.Identity()
        return super().cut(layers)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - self.convolutions.receptive_field).clamp(min=0) // self.factor + 1

    def forward(
        self, features: Tensor, lengths: Tensor, sample: FrameSample | None = None
    ) -> tuple[Tensor, Tensor]:
        clips = (row[:length, 0] for row, length in zip(features, lengths.tolist(), strict=True))
        frames = pad_sequence(list(map(self.convolutions, clips)), batch_first=True)
        padding = Padding(self.output_lengths(lengths), frames)
        frames = padding.zeroed(self.projection(self.projection_norm(frames)))
        frames = frames + F.gelu(self.positions(frames.mT)[:, :, : frames.shape[1]]).mT
        if self.norm_first:
            frames = self.norm(frames)
        for index, block in enumerate(self.blocks):
            frames = block(frames, padding)
            if self.adapters:
                frames = self.adapters[index](frames)
        return frames if self.norm_first else self.norm(frames), padding.lengths
