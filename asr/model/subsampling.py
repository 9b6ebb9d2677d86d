"""Convolutions that shorten (batch, frames, mels) to (batch, fewer frames, width)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.model.config import ModelConfig
from asr.model.padding import Padding

# Sound starts out louder than the positions added to it. Were they equal, the encoder would first
# learn where in a clip each letter tends to fall, and be slow to start listening.
SOUND_GAIN = 4.0


class Conv2dSubsampling(nn.Module):
    """Two strided convolutions over time and frequency: a quarter of the frames."""

    def __init__(self, config: ModelConfig, mels: int) -> None:
        super().__init__()
        channels = config.subsampling_channels
        self.first = nn.Conv2d(1, channels, 3, stride=2, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, stride=2, padding=1)
        self.projection = nn.Linear(channels * -(-mels // 4), config.width)
        self.norm = nn.LayerNorm(config.width)
        nn.init.constant_(self.norm.weight, SOUND_GAIN)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        image = self.first(features.unsqueeze(3).permute(0, 3, 1, 2))
        image = image.contiguous(memory_format=torch.channels_last)
        lengths = halved(lengths)
        keep = Padding(lengths, image.transpose(1, 2)).keep
        if keep is not None:
            # Autograd need not see this: the ReLU passes no gradient where it gives zero.
            image.detach().permute(0, 2, 3, 1).flatten(2).mul_(keep)
        image = self.second(image.relu_()).relu_()
        return self.norm(self.projection(image.permute(0, 2, 3, 1).flatten(2))), halved(lengths)


class Conv1dSubsampling(nn.Module):
    """Two convolutions over time, the second strided: half of the frames."""

    def __init__(self, config: ModelConfig, mels: int) -> None:
        super().__init__()
        self.first = nn.Conv1d(mels, config.width, 3, padding=1)
        self.second = nn.Conv1d(config.width, config.width, 3, stride=2, padding=1)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames = F.gelu(self.first(features.mT)).mT
        frames = Padding(lengths, frames).zeroed(frames)
        return F.gelu(self.second(frames.mT)).mT.contiguous(), halved(lengths)


SUBSAMPLINGS = {"conv2d": Conv2dSubsampling, "conv1d": Conv1dSubsampling}


def halved(lengths: Tensor) -> Tensor:
    return (lengths + 1) // 2
