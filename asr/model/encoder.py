"""The encoder: from log-mel frames to a shorter sequence that knows its context."""

from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from asr.hardware import NON_BLOCKING
from asr.model.attention import SelfAttention
from asr.model.config import ModelConfig
from asr.model.dropout import Dropout
from asr.model.padding import FrameSample, Padding
from asr.model.positions import Positions
from asr.model.streaming import EncoderCache, after, chunk_bias, random_chunk_frames
from asr.model.sublayers import ConvolutionModule, FeedForward, Residual
from asr.model.subsampling import SUBSAMPLINGS


class EncoderBlock(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention = Residual(SelfAttention(config.width, config.heads), config)
        self.convolution = None
        if config.encoder == "conformer":
            self.convolution = Residual(ConvolutionModule(config), config)
        self.feed_forward = Residual(FeedForward(config), config)

    def forward(
        self, frames: Tensor, padding: Padding, cache: EncoderCache | None = None, layer: int = 0
    ) -> Tensor:
        frames = self.attention(frames, padding.bias, cache, layer)
        if self.convolution is not None:
            frames = self.convolution(frames, padding, cache and cache.convolution_inputs[:, layer])
        return self.feed_forward(frames)


class Recurrence(nn.Module):
    """A bidirectional LSTM or GRU layer, in place of a whole block."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        kind = nn.LSTM if config.encoder == "lstm" else nn.GRU
        self.cells = kind(config.width, config.width, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * config.width, config.width)

    def forward(self, frames: Tensor, padding: Padding) -> Tensor:
        packed = pack_padded_sequence(frames, padding.lengths, True, enforce_sorted=False)
        both_ways, _ = pad_packed_sequence(
            self.cells(packed)[0], batch_first=True, total_length=frames.shape[1]
        )
        return self.output(both_ways)


class Encoder(nn.Module):
    """From (batch, frames, features), zero past `lengths`, to (batch, fewer frames, width)."""

    factor: int  # Input frames for each of the output's
    blocks: nn.ModuleList

    @property
    def like(self) -> Tensor:
        """A tensor with the device and the type of its activations. No backend swaps a norm."""
        norms = (part.weight for part in self.modules() if isinstance(part, nn.LayerNorm))
        return next(chain(norms, self.parameters()))

    def cut(self, layers: int) -> nn.ModuleList:
        """End with the hidden states after this many blocks. Returns the other blocks."""
        self.blocks, rest = self.blocks[:layers], self.blocks[layers:]
        return rest

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return -(-lengths // self.factor)

    def forward(
        self, features: Tensor, lengths: Tensor, sample: FrameSample | None = None
    ) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class TransformerEncoder(Encoder):
    def __init__(self, config: ModelConfig, mels: int) -> None:
        super().__init__()
        self.factor, self.is_streaming = config.subsampling_factor, config.streaming
        self.chunk_frames = 0  # If set, a whole clip is masked to be read as a stream would be.
        self.subsampling = SUBSAMPLINGS[config.subsampling](config, mels)
        self.positions = Positions(config.encoder_positions, config.width)
        self.dropout = Dropout(config.dropout)
        recurrent = config.encoder in ("lstm", "gru")
        self.blocks = nn.ModuleList(
            Residual(Recurrence(config), config) if recurrent else EncoderBlock(config)
            for _ in range(config.encoder_layers)
        )
        self.norm: nn.Module = nn.LayerNorm(config.width)

    def cut(self, layers: int) -> nn.ModuleList:
        self.norm = nn.Identity()
        return super().cut(layers)

    def forward(
        self, features: Tensor, lengths: Tensor, sample: FrameSample | None = None
    ) -> tuple[Tensor, Tensor]:
        features = features.to(self.like.dtype)
        if self.is_streaming:  # What a stream's cache holds at first
            features, lengths = F.pad(features, (0, 0, self.factor, 0)), lengths + self.factor
        frames, lengths = self._subsampled(features, lengths)
        padding = Padding(lengths, frames, sample)
        is_drawn = self.is_streaming and self.training
        if chunk_frames := random_chunk_frames() if is_drawn else self.chunk_frames:
            bias = chunk_bias(frames, chunk_frames)
            padding.bias = bias if padding.bias is None else bias + padding.bias
        positions = (
            sample.positions.to(frames.device, non_blocking=NON_BLOCKING) if sample else None
        )
        frames = self.dropout(self.positions(frames, positions=positions))
        for block in self.blocks:
            frames = block(frames, padding)
        return self.norm(frames), lengths

    def forward_chunk(self, features: Tensor, cache: EncoderCache) -> Tensor:
        """The next frames of some streams, from a whole multiple of `factor` features for each."""
        features = after(cache.features, features.to(self.like.dtype))
        frames, lengths = self._subsampled(
            features, torch.full_like(cache.offsets, features.shape[1])
        )
        padding = Padding(lengths, frames)
        padding.bias = cache.bias(frames)
        positions = cache.offsets[:, None] + torch.arange(frames.shape[1])
        frames = self.positions(frames, int(positions.max()) + 1, positions.to(frames.device))
        for layer, block in enumerate(self.blocks):
            frames = block(frames, padding, cache, layer)
        cache.offsets.add_(lengths)
        return self.norm(frames)

    def _subsampled(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """In streaming, the first frame is there only for the next one's convolutions to read."""
        frames, lengths = self.subsampling(features, lengths)
        return (frames[:, 1:], lengths - 1) if self.is_streaming else (frames, lengths)
