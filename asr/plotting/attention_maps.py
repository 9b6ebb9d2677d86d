"""The attention weights of a network as it reads a clip and its text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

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
    with _outputs_of(
        [part for layer in layers for part in attentions[layer].children()]
    ) as outputs:
        encoded = network.encoder(model.front_end.normalize(features, lengths), lengths)
        if network.decoder is not None and kind != "encoder":
            text = torch.tensor([tokens], device=model.device)
            network.decoder(text, network.decoder.start(*encoded))

    def weights(attention: nn.Module) -> Tensor:
        if isinstance(attention, CrossAttention):
            [query] = split_heads(outputs[attention.query], 1, heads)
            key, _ = split_heads(outputs[attention.key_value], 2, heads)
            return attention_weights(query, key)[0, :, :, :frames]
        assert isinstance(attention, SelfAttention)
        query, key, _ = split_heads(outputs[attention.query_key_value], 3, heads)
        if kind == "encoder":
            return attention_weights(query[:, :, :frames], key)[0, :, :, :frames]
        future = query.new_full((len(tokens), len(tokens)), -torch.inf).triu_(1)
        return attention_weights(query, key, future)[0]

    return [weights(attentions[layer]) for layer in layers]


@contextmanager
def _outputs_of(modules: Sequence[nn.Module]) -> Iterator[dict[nn.Module, Tensor]]:
    """The network keeps no weights, so they are worked out from what its projections gave."""
    outputs: dict[nn.Module, Tensor] = {}

    def keep(module: nn.Module, _: object, output: Tensor) -> None:
        outputs[module] = output

    hooks = [module.register_forward_hook(keep) for module in modules]
    try:
        yield outputs
    finally:
        for hook in hooks:
            hook.remove()
