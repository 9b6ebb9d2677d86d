"""Which of the layers in `linears` takes the place of each of a network's."""

import torch
from torch import nn

from asr.model.linears import Int8Linear, MixedInt8Linear, NarrowLinear, PackedLinear, StepLinear
from asr.model.network import Network

# int8 multiplies twice as fast as bfloat16 and has half the bytes to read. Rounding the input as
# well as the weight pays for wide layers that read frames, and in a step for large layers.
INT8_LEAST_WIDTH = 512  # Rounding costs the narrower whisper-tiny five times as much as base.
INT8_LEAST_STEP_WEIGHTS = 1_500_000


def pack_linears(network: Network) -> None:
    """Swap in packed layers, after which the network cannot be trained, moved or saved.

    They are for float32 if the network is narrow, and otherwise for bfloat16.
    """
    if not network.config.is_narrow:
        _prepare_output(network)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear):
            network.set_submodule(name, _packed(layer, name, network))


def _packed(layer: nn.Linear, name: str, network: Network) -> nn.Module:
    weight, bias = layer.weight, layer.bias
    if network.config.is_narrow:
        return NarrowLinear(weight.float(), bias)
    if min(weight.shape) < INT8_LEAST_WIDTH or layer.in_features % MixedInt8Linear.CHANNELS:
        return PackedLinear(weight.bfloat16(), bias)
    if name.startswith("encoder") or name.endswith(".key_value"):
        return Int8Linear(weight, bias)
    if weight.numel() < INT8_LEAST_STEP_WEIGHTS:
        return StepLinear(weight, bias)
    # bfloat16 would give the likeliest tokens' scores in eighths.
    dtype = torch.float32 if name == "decoder.output" else torch.bfloat16
    return MixedInt8Linear(weight, bias, dtype)


def _prepare_output(network: Network) -> None:
    """Leave the tokens' probabilities as they are, in a form that suffers less from rounding."""
    norm, output = network.decoder.norm, network.decoder.output
    # What all tokens' weights have in common moves all scores alike.
    weight = output.weight - output.weight.mean(0)
    # A few channels are far louder than the rest, with far smaller weights. They meet halfway.
    some = weight[:: 1 + len(weight) // 4096].float()
    gains = some.std(0, correction=0).clamp(min=1e-6).sqrt()
    output.weight = nn.Parameter(weight.div_(gains), requires_grad=False)
    norm.weight.data, norm.bias.data = norm.weight * gains, norm.bias * gains
