"""Which of the layers in `backends.linears` takes the place of each of a network's."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from asr.backends.linears import (
    Int8Linear,
    MixedInt8Linear,
    NarrowLinear,
    OutputInt8Linear,
    PackedLinear,
    StepLinear,
    works,
)
from asr.model.decoder import Decoder
from asr.model.network import Network

# int8 multiplies twice as fast as bfloat16 and has half the bytes to read. Rounding the input as
# well as the weight pays for wide layers that read frames, and in a step for large layers.
INT8_LEAST_WIDTH = 512  # Rounding costs the narrower whisper-tiny five times as much as base.
INT8_LEAST_STEP_WEIGHTS = 1_500_000


def pack_linears(network: Network) -> None:
    """Swap in packed layers, after which the network cannot be trained, moved or saved.

    They are for float32 if the network is narrow, and otherwise for bfloat16.
    """
    dtype = torch.float32 if network.config.is_narrow else torch.bfloat16
    if network.decoder is not None and not network.config.is_narrow:
        _prepare_output(network.decoder)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear):
            kinds = [NarrowLinear] if network.config.is_narrow else _kinds(layer, name)
            if kind := next((kind for kind in kinds if works(kind, dtype)), None):
                is_rounded = kind not in (PackedLinear, NarrowLinear)
                weight = layer.weight if is_rounded else layer.weight.to(dtype)
                network.set_submodule(name, kind(weight, layer.bias))


def _kinds(layer: nn.Linear, name: str) -> Sequence[Callable[[Tensor, Tensor | None], nn.Module]]:
    """The quickest first. If none of them works, the layer stays plain."""
    if min(layer.weight.shape) < INT8_LEAST_WIDTH or layer.in_features % MixedInt8Linear.CHANNELS:
        return [PackedLinear]
    if name.startswith("encoder") or name.endswith(".key_value"):
        return [Int8Linear, PackedLinear]
    if layer.weight.numel() < INT8_LEAST_STEP_WEIGHTS:
        return [StepLinear, PackedLinear]
    return [
        OutputInt8Linear if name in ("decoder.output", "transducer.output") else MixedInt8Linear,
        PackedLinear,
    ]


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
