"""The attention weights of a network as it reads a clip and its text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn

from asr.audio import Samples
from asr.backends.attention import attention_weights
from asr.families.base import SpeechModel
from asr.model.attention import CrossAttention, SelfAttention, split_heads

Kind = Literal["encoder", "decoder", "cross"]


@torch.inference_mode()
def attention_maps(
    model: SpeechModel, samples: Samples, tokens: list[int], kind: Kind, layers: Sequence[int]
) -> list[Tensor]:
    """For each of the layers, (heads, queries, keys). Frames of padding are left out."""
    network, heads = model.network, model.network.config.heads
    length = torch.tensor(len(samples) // model.front_end.hop_length)
    frames = int(network.encoder.output_lengths(length))
    features, lengths, _ = model.features([samples], ["full"])

    stack = network.encoder if kind == "encoder" else network.decoder
    assert stack is not None
    wanted = CrossAttention if kind == "cross" else SelfAttention
    attentions = [part for part in stack.modules() if isinstance(part, wanted)]
    with _inputs_of([attentions[layer] for layer in layers]) as inputs:
        encoded = network.encoder(model.front_end.normalize(features, lengths), lengths)
        if network.decoder is not None and kind != "encoder":
            text = torch.tensor([tokens], device=model.device)
            network.decoder(text, network.decoder.start(*encoded))

    def weights(attention: nn.Module) -> Tensor:
        if isinstance(attention, CrossAttention):
            sequence, state, layer = inputs[attention]
            [query] = split_heads(attention.query(sequence), 1, heads)
            return attention_weights(query, state.memory[layer].key)[0, :, :, :frames]
        assert isinstance(attention, SelfAttention)
        query, (key, _), bias = attention.project(*inputs[attention][:2])
        shown = frames if kind == "encoder" else len(tokens)
        return attention_weights(query, key, bias)[0, :, :shown, :shown]

    return [weights(attentions[layer]) for layer in layers]


@contextmanager
def _inputs_of(modules: Sequence[nn.Module]) -> Iterator[dict[nn.Module, tuple[Any, ...]]]:
    """The network keeps no weights, so they are worked out again from what each layer was given."""
    inputs: dict[nn.Module, tuple[Any, ...]] = {}
    hooks = [module.register_forward_pre_hook(inputs.__setitem__) for module in modules]
    try:
        yield inputs
    finally:
        for hook in hooks:
            hook.remove()
