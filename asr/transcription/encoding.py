"""From a batch of log-mel frames to all that a search needs."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.features import FrontEnd
from asr.model.network import Network
from asr.model.padding import Padding
from asr.model.state import DecoderState, Memory

# This many frames are encoded at a time. On a CPU that keeps a layer's activations in the cache.
ENCODER_FRAMES = {"cpu": 2500, "cuda": 200_000}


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
    silence_stride: int = 1,
) -> Encoded:
    counts = -(-lengths // network.encoder.subsampling.factor)
    batch, frames = len(log_mel), int(counts.max())
    head = network.ctc_head if with_ctc else None
    memory: list[Memory] = []
    outputs = []
    step = max(1, ENCODER_FRAMES[log_mel.device.type] // log_mel.shape[1])
    for rows in (slice(start, start + step) for start in range(0, batch, step)):
        features = front_end.normalize(log_mel[rows, : int(lengths[rows].max())], lengths[rows])
        encoded, _ = network.encoder(features, lengths[rows], silence_stride)
        parts = network.decoder.start(encoded, counts[rows]).memory
        memory = memory or [part.room_for(batch, frames) for part in parts]
        for layer, part in zip(memory, parts, strict=True):
            layer.fill(rows, part)
        if head is not None:
            outputs.append(F.pad(encoded, (0, 0, 0, frames - encoded.shape[1])))
    state = DecoderState(memory, Padding(counts, memory[0].value[:, 0]).bias, list(range(batch)))
    return Encoded(state, counts, head(torch.cat(outputs), counts) if head else None)
