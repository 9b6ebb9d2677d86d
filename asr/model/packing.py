"""Which of the layers in `backends.linears` takes the place of each of a network's."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from asr.backends.attention import can_round_memory, rounded_rows, widened
from asr.backends.linears import (
    HalfLinear,
    Int8Linear,
    MixedInt8Linear,
    OutputInt8Linear,
    PackedLinear,
    StepLinear,
    works,
)
from asr.model.decoder import Decoder
from asr.model.network import Network
from asr.workers import Workers

# int8 multiplies twice as fast as bfloat16 and has half the bytes to read. Rounding the input as
# well as the weight pays for wide layers that read frames, and in a step for large layers.
INT8_LEAST_WIDTH = 512  # Rounding costs the narrower whisper-tiny five times as much as base.
INT8_LEAST_STEP_WEIGHTS = 1_500_000


Kind = Callable[[Tensor, Tensor | None], nn.Module]


class RoundedEmbedding(nn.Module):
    """A large vocabulary's table would otherwise be the largest thing in memory."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.table, self.dtype = torch.cat(list(map(rounded_rows, weight.split(512)))), dtype

    def forward(self, tokens: Tensor) -> Tensor:
        return widened(self.table[tokens]).to(self.dtype)


def pack_linears(network: Network, dtype: torch.dtype) -> None:
    """Swap in layers for these activations. The network can then not be trained, moved or saved."""
    config, decoder = network.config, None if network.config.is_narrow else network.decoder
    only_halves = dtype == torch.float32 and config.width < INT8_LEAST_WIDTH
    if decoder is not None:
        decoder.rounds_memory = can_round_memory()
    if decoder is not None and not only_halves:
        _prepare_output(decoder)
    chosen: dict[str, Kind] = {}
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Linear):
            kinds = [HalfLinear] if only_halves else _kinds(layer, name, dtype)
            if kind := next((kind for kind in kinds if works(kind, dtype)), None):
                chosen[name] = kind

    def swap(name: str) -> None:
        layer, kind = cast(nn.Linear, network.get_submodule(name)), chosen[name]
        weight = layer.weight.to(dtype) if kind is PackedLinear else layer.weight
        network.set_submodule(name, kind(weight, layer.bias))

    # The output layer goes first. It takes the longest, and leaves a large copy until it is done.
    Workers(torch.device("cpu"), len(chosen)).map(swap, list(reversed(chosen)))
    if decoder is not None and decoder.rounds_memory and not only_halves:
        rounded = RoundedEmbedding(decoder.embedding.weight, dtype)
        network.set_submodule("decoder.embedding", rounded)


def _kinds(layer: nn.Linear, name: str, dtype: torch.dtype) -> Sequence[Kind]:
    """The quickest first. If none of them works, the layer stays plain."""
    in_floats: Kind = PackedLinear if dtype == torch.bfloat16 else HalfLinear
    if min(layer.weight.shape) < INT8_LEAST_WIDTH or layer.in_features % MixedInt8Linear.CHANNELS:
        return [in_floats]
    if name.startswith("encoder") or name.endswith(".key_value"):
        return [Int8Linear, in_floats]
    if layer.weight.numel() < INT8_LEAST_STEP_WEIGHTS and dtype == torch.bfloat16:
        return [StepLinear, in_floats]
    if layer.weight.numel() < INT8_LEAST_STEP_WEIGHTS:
        return [in_floats, MixedInt8Linear]
    is_output = name in ("decoder.output", "transducer.output")
    return [OutputInt8Linear if is_output else MixedInt8Linear, in_floats]


def _prepare_output(decoder: Decoder) -> None:
    """Leave the tokens' probabilities as they are, in a form that suffers less from rounding."""
    norm, output = decoder.norm, decoder.output
    # What all tokens' weights have in common moves all scores alike.
    weight = output.weight - output.weight.mean(0)
    # A few channels are far louder than the rest, with far smaller weights. They meet halfway.
    some = weight[:: 1 + len(weight) // 4096].float()
    gains = some.std(0, correction=0).clamp(min=1e-6).sqrt()
    output.weight = nn.Parameter(weight.div_(gains), requires_grad=False)
    norm.weight.data, norm.bias.data = norm.weight * gains, norm.bias * gains
