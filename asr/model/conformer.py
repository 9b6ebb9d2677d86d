"""The FastConformer encoder (Rekesh et al., 2023): Conformer blocks on an eighth of the frames."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from asr.model.attention import SelfAttention, split_heads
from asr.model.config import ModelConfig
from asr.model.encoder import Encoder
from asr.model.padding import FrameSample, Padding
from asr.model.sublayers import ConvolutionModule, FeedForward, Residual

# A CPU makes this many frames at a time, so that the first convolution's stay in its cache.
CPU_BLOCK_FRAMES = 32
KEY_STEP = 32  # Keys for the distances are made for lengths in steps of this many frames.


class DepthwiseSubsampling(nn.Module):
    """Strided convolutions over time and frequency, all but the first depthwise separable."""

    def __init__(self, config: ModelConfig, mels: int, halvings: int) -> None:
        super().__init__()
        channels, self.factor = config.subsampling_channels, 2**halvings
        layers = [nn.Conv2d(1, channels, 3, stride=2, padding=1), nn.ReLU(inplace=True)]
        for _ in range(halvings - 1):
            layers += [
                nn.Conv2d(channels, channels, 3, stride=2, padding=1, groups=channels),
                nn.Conv2d(channels, channels, 1),
                nn.ReLU(inplace=True),
            ]
        self.layers = nn.Sequential(*layers)
        self.projection = nn.Linear(channels * (mels // self.factor), config.width)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Each clip goes through alone, so that no mask is needed."""
        clips = [self._convolve(row[:n]) for row, n in zip(features, lengths.tolist(), strict=True)]
        return self.projection(pad_sequence(clips, batch_first=True))

    def _convolve(self, features: Tensor) -> Tensor:
        step = CPU_BLOCK_FRAMES * self.factor if features.is_cpu else len(features)
        blocks = []
        for start in range(0, len(features), step):
            # An output frame reads its own input frames, and those of the frame before it.
            overlap = 1 if start else 0
            block = features[start - overlap * self.factor : start + step]
            image = self.layers(block[None, :, :, None].permute(0, 3, 1, 2))
            blocks.append(image[0].permute(1, 2, 0).flatten(1)[overlap:])
        return torch.cat(blocks)


class RelativeSelfAttention(SelfAttention):
    """Transformer-XL's: a score also has a term for the distance between its query and its key."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.distance_key = nn.Linear(width, width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, width // heads))
        self.distance_bias = nn.Parameter(torch.zeros(heads, width // heads))
        self._kept_keys: Tensor | None = None
        self.register_load_state_dict_post_hook(RelativeSelfAttention._drop_kept_keys)

    def _drop_kept_keys(self, _: object) -> None:
        self._kept_keys = None

    def project(
        self, sequence: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        query, keys_and_values, _ = super().project(sequence, bias)
        batch, heads, length, head_width = query.shape
        keys = self._distance_keys(length, query)
        asking = (query + self.distance_bias[:, None]).mul_(head_width**-0.5)
        scores = asking.transpose(0, 1).flatten(1, 2) @ keys.mT  # (heads, queries, distances)
        # Each query's row is read from one distance further back than the row before.
        row = 2 * length - 1
        strides = length * row, batch * length * row, row - 1, 1
        scores = scores.as_strided((batch, heads, length, length), strides, length - 1)
        scores = scores.contiguous() if bias is None else scores + bias
        return query + self.content_bias[:, None], keys_and_values, scores

    def _distance_keys(self, length: int, like: Tensor) -> Tensor:
        """(heads, distances, head width). They depend on no clip, so inference keeps them."""
        keys = self._kept_keys if torch.is_inference_mode_enabled() else None
        if keys is None or keys.shape[1] < 2 * length - 1:
            reach = length + -length % KEY_STEP
            width = self.heads * like.shape[3]
            distances = _distance_sinusoids(reach, width, like.dtype, like.device)
            keys = split_heads(self.distance_key(distances)[None], 1, self.heads)[0, 0]
            self._kept_keys = keys if torch.is_inference_mode_enabled() else None
        middle = keys.shape[1] // 2
        return keys[:, middle - length + 1 : middle + length]


class ConformerBlock(nn.Module):
    """Inference folds the halving of each feed-forward layer, and the batch norm, into weights."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.first_feed_forward = Residual(FeedForward(config), config)
        self.attention = Residual(RelativeSelfAttention(config.width, config.heads), config)
        self.convolution = Residual(ConvolutionModule(config, has_norm=False), config)
        self.feed_forward = Residual(FeedForward(config), config)
        self.norm = nn.LayerNorm(config.width)

    def forward(self, frames: Tensor, padding: Padding) -> Tensor:
        frames = self.attention(self.first_feed_forward(frames), padding.bias)
        return self.norm(self.feed_forward(self.convolution(frames, padding)))


class FastConformerEncoder(Encoder):
    def __init__(self, config: ModelConfig, mels: int, halvings: int) -> None:
        super().__init__()
        self.subsampling = DepthwiseSubsampling(config, mels, halvings)
        self.factor = self.subsampling.factor
        self.blocks = nn.ModuleList(ConformerBlock(config) for _ in range(config.encoder_layers))

    def forward(
        self, features: Tensor, lengths: Tensor, sample: FrameSample | None = None
    ) -> tuple[Tensor, Tensor]:
        frames = self.subsampling(features.to(self.like.dtype), lengths)
        padding = Padding(self.output_lengths(lengths), frames)
        for block in self.blocks:
            frames = block(frames, padding)
        return frames, padding.lengths


@lru_cache(maxsize=4)
def _distance_sinusoids(
    length: int, width: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """For distances from `length - 1` down to `1 - length`, with sines and cosines in turn."""
    frequencies = 10_000 ** (-torch.arange(0, width, 2) / width)
    angles = torch.arange(length - 1, -length, -1)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1).to(device, dtype)
