"""Whether someone is speaking, by the weights of Silero's voice activity detector.

Silero's own code takes one frame a call. Here a whole stretch goes through each layer at once.
"""

import importlib.metadata
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

Floats = NDArray[np.float32]

FRAME_LENGTH = 512
FRAME_SECONDS = FRAME_LENGTH / 16_000
# A frame is read with this many samples before it, and as many mirrored after it.
MARGIN = 64
# A recording is read in stretches of this many frames, whatever the size of its blocks.
STRETCH_FRAMES = 1024
FAINT_PEAK = 0.1


class VoiceDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Importing the package would set torch to one thread, so only its file is touched.
        package = importlib.metadata.distribution("silero-vad")
        path = package.locate_file("silero_vad/data/silero_vad_16k.safetensors")
        weights = safetensors.torch.load_file(str(path))
        self.window = torch.hann_window(256)
        self.convolutions = [
            (weights[f"conv{n}.weight"].mT.flatten(1), weights[f"conv{n}.bias"], stride)
            for n, stride in enumerate([1, 2, 2, 1], start=1)
        ]
        self.memory = nn.LSTM(128, 128, device="meta")
        names = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
        cell = {f"{name}_l0": weights[f"lstm_cell.{name}"] for name in names}
        self.memory.load_state_dict(cell, assign=True)
        self.output = weights["final_conv.weight"][:, :, 0], weights["final_conv.bias"]

    def forward(
        self, samples: Tensor, state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The probability of speech in each frame of `samples`, which start with a margin."""
        frames = samples.unfold(0, MARGIN + FRAME_LENGTH, FRAME_LENGTH)
        frames = F.pad(frames, (0, MARGIN), mode="reflect")
        spectra = torch.fft.rfft(frames.unfold(1, 256, 128) * self.window)
        steps = (spectra.real.square() + spectra.imag.square()).sqrt_()  # (frames, 4, bins)
        for weight, bias, stride in self.convolutions:
            channels = steps.shape[2]
            padded = F.pad(steps, (0, 0, 1, 1)).flatten(1)
            triples = padded.unfold(1, 3 * channels, stride * channels).contiguous()
            steps = F.linear(triples, weight, bias).relu_()
        remembered, state = self.memory(steps, state)
        return F.linear(remembered.relu(), *self.output).sigmoid().flatten(), state


def listen(blocks: Iterable[Floats]) -> Iterator[tuple[Floats, Floats]]:
    """Each stretch of 16 kHz samples, with the probability of speech in each of its frames."""
    margin, state = np.zeros(MARGIN, np.float32), None
    for samples in _stretches(blocks, STRETCH_FRAMES * FRAME_LENGTH):
        filling = np.zeros(-len(samples) % FRAME_LENGTH, np.float32)
        heard = np.concatenate([margin, samples, filling])
        margin = heard[-MARGIN:]
        with torch.inference_mode():
            probabilities, state = _detector()(torch.from_numpy(audible(heard)), state)
        yield samples, probabilities.numpy()


def speech_probabilities(blocks: Iterable[Floats]) -> Floats:
    return np.concatenate([np.zeros(0, np.float32), *(part for _, part in listen(blocks))])


def audible(samples: Floats) -> Floats:
    """Faint sound, turned up to a level that pretrained models know."""
    peak = float(max(samples.max(), -samples.min()))
    return samples if peak >= FAINT_PEAK else samples * (FAINT_PEAK / max(peak, FAINT_PEAK / 100))


def _stretches(blocks: Iterable[Floats], length: int) -> Iterator[Floats]:
    pending: list[Floats] = []
    count = 0
    for block in blocks:
        while count + len(block) >= length:
            yield np.concatenate([*pending, block[: length - count]])
            pending, block, count = [], block[length - count :], 0
        pending.append(block)
        count += len(block)
    if count:
        yield np.concatenate(pending)


@cache
def _detector() -> VoiceDetector:
    return VoiceDetector()
