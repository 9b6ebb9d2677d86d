"""Where in a window of silence Whisper's attention comes to rest.

Most of what attention gives to the padding goes to about a hundred frames, its sinks. They stand at
the same positions whatever is said, so one pass over a silent window finds them for a model.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from huggingface_hub.constants import HF_ASSETS_CACHE
from numpy.typing import NDArray

from asr import atomic
from asr.audio import SAMPLE_RATE
from asr.checkpoint import SpeechModel
from asr.errors import AsrError
from asr.model.attention import split_heads
from asr.model.kernels import attention_weights
from asr.model.network import Network
from asr.transcription.encoding import encode_frames

METHOD_VERSION = 1  # Files made in another way must have other names.
# The front end sets the level of silence by a clip's peak, so the window opens on a little noise.
NOISE_SAMPLES, NOISE_LEVEL = SAMPLE_RATE // 4, 0.01
# A sink draws this many times the usual frame's attention. Few frames are near the line.
SINK_PULL = 10


def sinks_file(network: Network, dtype: torch.dtype) -> Path:
    """Where those of a network are kept. It must still have its plain layers."""
    digest = hashlib.sha256(f"{METHOD_VERSION} {dtype}".encode())
    for weight in network.parameters():
        digest.update(weight.flatten()[:256].float().cpu().numpy().tobytes())
    return Path(HF_ASSETS_CACHE, "asr", "sinks", f"{digest.hexdigest()}.npy")


def find_sinks(model: SpeechModel, file: Path) -> NDArray[np.int64]:
    """A large model takes seconds over this, so the answer is kept in the file if it can be."""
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
    log_mel, lengths = model.front_end.log_mel([samples])
    state = encode_frames(model.front_end, network, log_mel, lengths, with_ctc=False).state
    prompt = tokenizer.prompt("en" if tokenizer.language_tokens else None, model.task)
    state.keep_queries(1, len(prompt))
    network.decoder(torch.tensor([prompt], device=log_mel.device), state)
    assert state.queries is not None
    weights = [
        attention_weights(split_heads(queries, 1, network.config.heads)[0], layer.key)
        for queries, layer in zip(state.queries, state.memory, strict=True)
    ]
    return torch.cat(weights).float().mean((0, 1, 2)).cpu().numpy()
