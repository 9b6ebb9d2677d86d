"""An encoder's input layer: from (batch, frames, features) to (batch, as many or fewer, width)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.model.config import ModelConfig
from asr.model.dropout import Dropout
from asr.model.padding import Padding

# Sound starts out louder than the positions added to it. Were they equal, the encoder would first
# learn where in a clip each letter tends to fall, and be slow to start listening.
SOUND_GAIN = 4.0
PRETRAINED_BLOCKS = "encoder.subsampling.pretrained."  # How the names of their weights begin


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


class LinearInput(nn.Module):
    """For frames that need no convolution, such as a pretrained encoder's hidden states."""

    def __init__(self, config: ModelConfig, features: int) -> None:
        super().__init__()
        self.pretrained = nn.ModuleList()  # That encoder's next blocks, if any are fine-tuned
        self.dropout = Dropout(config.input_dropout)
        self.stacked = config.stacked_frames
        self.projection = nn.Linear(self.stacked * features, config.width)
        self.norm = nn.LayerNorm(config.width)
        nn.init.constant_(self.norm.weight, SOUND_GAIN)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.pretrained:
            padding = Padding(lengths, features)
            for block in self.pretrained:
                features = block(features, padding)
            features = padding.zeroed(F.layer_norm(features, features.shape[2:]))
        if self.stacked > 1:
            features = F.pad(features, (0, 0, 0, -features.shape[1] % self.stacked))
            features = features.unflatten(1, (-1, self.stacked)).flatten(2)
            lengths = -(-lengths // self.stacked)
        return self.norm(self.projection(self.dropout(features))), lengths


SUBSAMPLINGS = {"conv2d": Conv2dSubsampling, "conv1d": Conv1dSubsampling, "linear": LinearInput}


def halved(lengths: Tensor) -> Tensor:
    return (lengths + 1) // 2
