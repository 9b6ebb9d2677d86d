"""From a batch of log-mel frames to all that a search needs."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.features import FrontEnd
from asr.model.network import Network
from asr.model.padding import Padding, Sample
from asr.model.state import DecoderState, Memory

# This many frames are encoded at a time. On a CPU that keeps a layer's activations in the cache.
ENCODER_FRAMES = {"cpu": 1250, "cuda": 100_000}


class Encoded(NamedTuple):
    state: DecoderState
    lengths: Tensor  # In the encoder's frames
    ctc_logits: tuple[Tensor, Tensor] | None


@torch.inference_mode()
def encode_frames(
    front_end: FrontEnd,
    network: Network,
    log_mel: Tensor,
    lengths: Tensor,
    *,
    with_ctc: bool,
    sample: Sample | None = None,
) -> Encoded:
    counts = -(-lengths // network.encoder.subsampling.factor)
    batch, frames = len(log_mel), int(counts.max())
    head = network.ctc_head if with_ctc else None
    memory: list[Memory] = []
    outputs = []
    for rows in _chunks(counts.tolist(), ENCODER_FRAMES[log_mel.device.type]):
        features = front_end.normalize(log_mel[rows, : int(lengths[rows].max())], lengths[rows])
        own = sample and Sample(*(part[rows, : int(counts[rows].max())] for part in sample))
        encoded, _ = network.encoder(features, lengths[rows], own)
        parts = network.decoder.start(encoded, counts[rows]).memory
        memory = memory or [part.room_for(batch, frames) for part in parts]
        for layer, part in zip(memory, parts, strict=True):
            layer.fill(rows, part)
        if head is not None:
            outputs.append(F.pad(encoded, (0, 0, 0, frames - encoded.shape[1])))
    padding = Padding(counts, memory[0].value[:, 0], sample)
    state = DecoderState(memory, padding.bias, list(range(batch)))
    return Encoded(state, counts, head(torch.cat(outputs), counts) if head else None)


def _chunks(counts: list[int], most_frames: int) -> Iterator[slice]:
    """Rows that have at most this many frames when they are padded to one length."""
    start = 0
    while start < len(counts):
        size = max(1, most_frames // max(counts[start:]))
        yield slice(start, start + size)
        start += size
