"""The attention weights of a network as it reads a clip and its text."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from asr.audio import SAMPLE_RATE, Samples
from asr.checkpoint import SpeechModel
from asr.features import HOP_LENGTH
from asr.model.attention import SelfAttention, attend, split_heads
from asr.transcription.options import writes_characters

Kind = Literal["encoder", "decoder", "cross"]


@torch.inference_mode()
def attention_weights(
    model: SpeechModel, samples: Samples, tokens: list[int], kind: Kind, layers: Sequence[int]
) -> list[Tensor]:
    """For each of the layers, (heads, queries, keys). Frames of padding are left out."""
    network = model.network
    frames = -(-(len(samples) // HOP_LENGTH) // network.encoder.subsampling.factor)
    if not writes_characters(model):
        samples = np.pad(samples, (0, int(model.window_seconds * SAMPLE_RATE) - len(samples)))
    log_mel, lengths = model.front_end.log_mel([samples])
    features = model.front_end.normalize(log_mel, lengths)
    if kind == "encoder":
        with _watching(network.encoder, layers) as watched:
            network.encoder(features, lengths)
        return [weights[0, :, :frames, :frames] for weights in watched]
    state = network.decoder.start(*network.encoder(features, lengths))
    state.watched = []
    with _watching(network.decoder, layers) as watched:
        network.decoder(torch.tensor([tokens], device=features.device), state)
    if kind == "cross":
        return [state.watched[layer][0, :, :, :frames] for layer in layers]
    return [weights[0] for weights in watched]


@contextmanager
def _watching(stack: nn.Module, layers: Sequence[int]) -> Iterator[list[Tensor]]:
    """Collects the self-attention of these layers, which the network itself does not keep."""
    watched: list[Tensor] = []

    def look(attention: SelfAttention, arguments: tuple[Any, ...]) -> None:
        sequence, bias = arguments[:2]
        query, key, value = split_heads(attention.query_key_value(sequence), 3, attention.heads)
        attend(query, key, value, bias, watched)

    attentions = [part for part in stack.modules() if isinstance(part, SelfAttention)]
    with ExitStack() as hooks:
        for attention in (attentions[layer] for layer in layers):
            hooks.enter_context(attention.register_forward_pre_hook(look))
        yield watched
