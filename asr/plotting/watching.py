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
from asr.model import kernels
from asr.model.attention import CrossAttention, SelfAttention, split_heads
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
    stack = network.encoder if kind == "encoder" else network.decoder
    with _watching(stack, CrossAttention if kind == "cross" else SelfAttention, layers) as watched:
        network(features, lengths, torch.tensor([tokens], device=features.device))
    queries = frames if kind == "encoder" else None
    keys = None if kind == "decoder" else frames
    return [weights[0, :, :queries, :keys] for weights in watched]


@contextmanager
def _watching(
    stack: nn.Module, kind: type[nn.Module], layers: Sequence[int]
) -> Iterator[list[Tensor]]:
    """Collects the weights of these layers, which the network itself does not keep."""
    watched: list[Tensor] = []

    def look(attention: SelfAttention | CrossAttention, arguments: tuple[Any, ...]) -> None:
        if isinstance(attention, SelfAttention):
            sequence, bias, *_ = arguments
            query, key, _ = split_heads(attention.query_key_value(sequence), 3, attention.heads)
        else:
            sequence, state, layer = arguments
            query = split_heads(attention.query(sequence), 1, attention.heads)[0]
            key, bias = state.memory[layer].key, state.memory_bias
        watched.append(kernels.attention_weights(query, key, bias))

    attentions = [part for part in stack.modules() if isinstance(part, kind)]
    with ExitStack() as hooks:
        for attention in (attentions[layer] for layer in layers):
            hooks.enter_context(attention.register_forward_pre_hook(look))  # type: ignore[arg-type]
        yield watched
