"""How much silence follows a clip into Whisper, and which frames of the rest it stands for.

Whisper learned on audio padded with silence to its full window. Frames of silence differ only in
their positions, so a few will do for all. Most of the attention that they draw goes to about a
hundred attention sinks, which stand at the same positions whatever is said. Those are kept, with an
even sample of the others, each weighted in attention by the number that it stands for.
"""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from huggingface_hub.constants import HF_ASSETS_CACHE
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from asr import atomic
from asr.audio import SAMPLE_RATE
from asr.backends.attention import attention_weights
from asr.errors import AsrError
from asr.families.base import PaddingMode, SpeechModel
from asr.model.attention import split_heads
from asr.model.config import ModelConfig
from asr.model.network import Network
from asr.model.padding import FrameSample

# The silence just after the speech is kept whole.
WHOLE_FRAMES = 25
# The even sample takes at least this share, which trades time for closeness to the full window.
EVEN_SHARE = 0.014
TINY_EVEN_SHARE, TINY_WIDTH = 0.6, 384  # whisper-tiny's text leans on all of its silence.
# Lengths go by steps, as a CPU compiles its kernels for each.
STEP_FRAMES = 32

METHOD_VERSION = 1  # Files made in another way must have other names.
# The front end sets the level of silence by a clip's peak, so the window opens on a little noise.
NOISE_SAMPLES, NOISE_LEVEL = SAMPLE_RATE // 4, 0.01
# A sink draws this many times the usual frame's attention. Few frames are near the line.
SINK_PULL = 10


@dataclass(frozen=True)
class SampledSilence:
    """A clip's length is given in the encoder's frames, and need not be whole."""

    config: ModelConfig
    sinks: NDArray[np.int64]

    def padded_frames(self, frames: float, mode: PaddingMode) -> int:
        total, kept = self.config.encoder_positions, len(self._kept(frames, mode))
        is_tiny = self.config.width <= TINY_WIDTH
        share = TINY_EVEN_SHARE if is_tiny and mode != "least" else EVEN_SHARE
        return min(math.ceil((kept + share * (total - kept)) / STEP_FRAMES) * STEP_FRAMES, total)

    def sample(self, lengths: Sequence[float], modes: Sequence[PaddingMode]) -> FrameSample:
        """What the frames of the padded clips stand for."""
        columns = zip(*map(self._positions_and_weights, lengths, modes), strict=True)
        return FrameSample(
            *(pad_sequence([*map(torch.from_numpy, rows)], True) for rows in columns)
        )

    def _positions_and_weights(self, frames: float, mode: PaddingMode) -> tuple[NDArray, NDArray]:
        kept = self._kept(frames, mode)
        others = np.setdiff1d(np.arange(self.config.encoder_positions), kept, assume_unique=True)
        count = self.padded_frames(frames, mode) - len(kept)
        spacing = len(others) / max(1, count)
        even = others[((np.arange(count) + 0.5) * spacing).astype(int)]
        positions = np.sort(np.concatenate([kept, even]))
        return positions, np.where(np.isin(positions, even), spacing, 1.0)

    def _kept(self, frames: float, mode: PaddingMode) -> NDArray[np.int64]:
        """The frames that stand for themselves. The convolutions make the last unlike any other."""
        positions = np.arange(self.config.encoder_positions)
        is_kept = (positions < frames + WHOLE_FRAMES) | (mode == "full")
        is_kept[self.sinks] = is_kept[-1] = True
        return positions[is_kept]


def sinks_file(network: Network, precision: str) -> Path:
    """Where those of a network are kept. It must still have its plain layers."""
    digest = hashlib.sha256(f"{METHOD_VERSION} {precision}".encode())
    for weight in network.parameters():
        digest.update(str(weight.shape).encode())
        digest.update(weight.detach().flatten()[:256].float().cpu().numpy().tobytes())
    return Path(HF_ASSETS_CACHE, "asr", "sinks", f"{digest.hexdigest()}.npy")


def find_sinks(model: SpeechModel, file: Path) -> NDArray[np.int64]:
    """By one pass over a silent window. That can take seconds, so they are kept in the file."""
    with suppress(OSError, ValueError, EOFError):
        return np.load(file)
    shares = _attention_to_silence(model)
    sinks = np.flatnonzero(shares > SINK_PULL * np.median(shares))
    with suppress(AsrError), atomic.replacing(file) as draft, draft.open("wb") as stream:
        np.save(stream, sinks)
    return sinks


@torch.inference_mode()
def _attention_to_silence(model: SpeechModel) -> NDArray[np.float32]:
    network, tokenizer = model.network, model.tokenizer
    samples = np.zeros(round(model.window_seconds * SAMPLE_RATE), np.float32)
    samples[:NOISE_SAMPLES] = np.random.default_rng(0).normal(0, NOISE_LEVEL, NOISE_SAMPLES)
    state = model.encode(model.features([samples], ["full"])).state
    assert state is not None and network.decoder is not None
    prompt = tokenizer.prompt("en" if tokenizer.language_tokens else None, model.task)
    state.keep_queries(1, len(prompt))
    network.decoder(torch.tensor([prompt], device=model.device), state)
    assert state.queries is not None
    weights = [
        attention_weights(query.float(), layer.head_keys(0, head).float())
        for queries, layer in zip(state.queries, state.memory, strict=True)
        for head, query in enumerate(split_heads(queries, 1, network.config.heads)[0, 0])
    ]
    return torch.cat(weights).mean(0).cpu().numpy()
