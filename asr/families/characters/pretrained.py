"""The lower layers of a published model's encoder, frozen, as a character model's front end."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from asr import atomic
from asr.audio import SAMPLE_RATE, Samples
from asr.config import Count
from asr.errors import AsrError
from asr.families import PretrainedFamily, files
from asr.families.base import Features, SpeechModel, save_tensors
from asr.families.loading import family_of
from asr.features import FeatureConfig, FrontEnd, real_frames
from asr.model.network import Network
from asr.text.tokenizer import Tokenizer

CONFIG_FILE, WEIGHTS_FILE = "pretrained.json", "pretrained.safetensors"

# Letters come faster than Parakeet's frames of 80 ms, so its input is slowed down to give 40 ms.
LONGEST_FRAME_LENGTH = 640
WINDOW_SECONDS = 30  # A longer clip is encoded in parts.
# A clip's mean is taken over its frames and this much of nothing, since one word's is that word.
MEAN_PRIOR_SECONDS = 1.0
LARGEST_VALUE = torch.finfo(torch.float16).max  # That a feature cache holds


@dataclass(frozen=True)
class Depth:
    layers: Count = 0  # Of the published encoder, from the first. The rest are not used.
    frozen_layers: Count = 0


@dataclass(frozen=True)
class PublishedEncoder:
    """A model's config.json and its preprocessor's settings, as they were published."""

    config: Mapping[str, Any]
    preprocessor: Mapping[str, Any]
    path: Path  # For errors to name

    @classmethod
    def read(cls, folder: Path) -> "PublishedEncoder":
        path = folder / "config.json"
        return cls(files.read_json(path), files.preprocessor_table(folder), path)

    @property
    def family(self) -> PretrainedFamily:
        family = family_of(self.config, self.path.parent)
        if not isinstance(family, PretrainedFamily):
            raise AsrError(f"{self.path}: does not describe a pretrained encoder")
        return family

    def empty(self, depth: Depth) -> tuple[FrontEnd, Network, nn.ModuleList]:
        """With no weights: its front end, its frozen layers, and the blocks that are tuned."""
        front_end, network = self.family.empty_encoder(self.config, self.preprocessor, self.path)
        network.decoder = network.ctc_head = network.transducer = None
        upper = network.encoder.cut(depth.frozen_layers)
        return front_end, network, upper[: depth.layers - depth.frozen_layers]


class PretrainedFrontEnd(FrontEnd):
    """Its features are hidden states. They never change, so training computes them once."""

    def __init__(
        self,
        config: FeatureConfig,
        published: PublishedEncoder,
        depth: Depth,
        weights: Mapping[str, Tensor],
    ) -> None:
        super().__init__()
        self.config, self.published, self.depth = config, published, depth
        front_end, network, _ = published.empty(depth)
        shapes = {name: weight.shape for name, weight in network.state_dict().items()}
        self.weights = {name: weights[name].half() for name in shapes if name in weights}
        files.check_shapes(self.weights, shapes, published.path.parent)
        network = network.with_weights(self.weights)
        self.frozen = SpeechModel(front_end, network, Tokenizer(), WINDOW_SECONDS)
        self.stretch = max(1, self.frozen.frame_length // LONGEST_FRAME_LENGTH)
        self.hop_length = self.frozen.frame_length // self.stretch

    @classmethod
    def load(cls, folder: Path, config: FeatureConfig) -> "PretrainedFrontEnd":
        table = files.read_json(path := folder / CONFIG_FILE)
        with files.reading(path):
            published = PublishedEncoder(dict(table["config"]), dict(table["preprocessor"]), path)
        depth = files.checked(Depth(), table, path)
        return cls(config, published, depth, files.read_tensors(folder / WEIGHTS_FILE))

    def save(self, folder: Path) -> None:
        save_tensors(self.weights, folder / WEIGHTS_FILE)
        atomic.write_text(folder / CONFIG_FILE, self._description + "\n")

    @property
    def size(self) -> int:
        return self.frozen.network.config.width

    @cached_property
    def identity(self) -> str:
        digest = hashlib.sha256(f"{self._description} {self.frozen.network.dtype}".encode())
        for weight in self.weights.values():
            digest.update(weight.contiguous().numpy().data)
        return digest.hexdigest()

    def tuned_blocks(self) -> nn.ModuleList:
        """Those that come next, with no weights."""
        return self.published.empty(self.depth)[2]

    def place(self, device: torch.device, *, may_round: bool) -> None:
        self.frozen.for_inference(device, may_round=may_round, exact=True)

    def extract(self, clips: Sequence[Samples]) -> tuple[Tensor, Tensor]:
        step = WINDOW_SECONDS * SAMPLE_RATE // self.stretch
        parts = [np.array_split(clip, -(-len(clip) // step)) for clip in clips]
        states = iter(self._hidden_states([part for each in parts for part in each]))
        whole = [torch.cat([next(states) for _ in each]) for each in parts]
        frames = pad_sequence(whole, batch_first=True).float().clamp_(-LARGEST_VALUE, LARGEST_VALUE)
        return frames, torch.tensor(list(map(len, whole)))

    def normalize(self, states: Tensor, lengths: Tensor) -> Tensor:
        counts, real = real_frames(states, lengths)
        if self.depth.layers > self.depth.frozen_layers:  # The next block reads them as they are.
            return states * real
        states = F.layer_norm(states, states.shape[2:]) * real
        if self.config.centering != "spectrum":
            return states
        prior = MEAN_PRIOR_SECONDS * SAMPLE_RATE / self.hop_length
        return (states - states.sum(1, keepdim=True) / (counts + prior)) * real

    def _hidden_states(self, clips: Sequence[Samples]) -> list[Tensor]:
        order = np.argsort([-len(clip) for clip in clips])  # Like lengths need little padding.
        frames, lengths = self.frozen.front_end.extract([clips[index] for index in order])
        slowed = Features(frames.repeat_interleave(self.stretch, 1), lengths * self.stretch)
        counts, _, output = self.frozen.encode(slowed)
        assert output is not None
        return [output[row, : counts[row]] for row in order.argsort()]

    @property
    def _description(self) -> str:
        tables = {"config": self.published.config, "preprocessor": self.published.preprocessor}
        return json.dumps(vars(self.depth) | tables, indent=2)
