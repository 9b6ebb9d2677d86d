"""Linear layers whose weights are laid out once for a CPU's bfloat16 and int8 kernels."""

import torch
from torch import Tensor, nn

from asr.model.network import Network

# int8 multiplies twice as fast as bfloat16 and has half the bytes to read, but its input has to
# be rounded first. That pays for wide layers that read frames, and in a step for large layers.
INT8_LEAST_WIDTH = 512  # Rounding costs the narrower whisper-tiny five times as much as base.
INT8_LEAST_STEP_WEIGHTS = 1_500_000


class PackedLinear(nn.Module):
    """A plain layer lays its weight out at every call, which is most of the work for few rows."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.out_features = linear.out_features
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.bfloat16())
        self.bias = None if linear.bias is None else linear.bias.bfloat16()

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(
            rows, self.packed, self.bias, "none", [], ""
        )


class Int8Linear(nn.Module):
    """Each row of the weight and of the input has its own scale, so batch mates never meet."""

    # One short of int8's range, since a scale in bfloat16 may have been rounded down.
    STEPS = 126
    ZERO = 128  # The kernel takes unsigned input.

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.out_features = linear.out_features
        weight = torch.empty(linear.weight.shape, dtype=torch.int8)
        self.scales = torch.empty(len(weight))
        # A few rows at a time stay in the cache, and leave no second copy of a large layer.
        blocks = (tensor.split(256) for tensor in (linear.weight, weight, self.scales))
        for given, rounded, scales in zip(*blocks, strict=True):
            scales.copy_(given.abs().amax(1)).clamp_(min=1e-12).div_(self.STEPS)
            rounded.copy_((given / scales[:, None]).round_())
        self.packed = torch.ops.onednn.qlinear_prepack(weight, None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.bias = None if linear.bias is None else linear.bias.bfloat16()

    def forward(self, rows: Tensor) -> Tensor:
        # Without its sign bit a float sorts as an integer does, and that is four times as quick.
        peaks = (rows.view(torch.int16) & 0x7FFF).amax(-1, keepdim=True).view(torch.bfloat16)
        scales = peaks.div_(self.STEPS).clamp_(min=1e-12)
        rounded = (rows / scales).round_().to(torch.int8).view(torch.uint8).add_(self.ZERO)
        sums = torch.ops.onednn.qlinear_pointwise.default(
            *(rounded, 1.0, self.ZERO, self.packed, self.scales, self.zero_points),
            *(None, 1.0, 0, torch.bfloat16, "none", [], ""),  # No bias, rescaling or activation
        )
        if self.bias is None:
            return sums.mul_(scales)
        return torch.addcmul(self.bias, sums, scales, out=sums)


def pack_linears(network: Network) -> None:
    """Swap in packed layers, after which the network cannot be trained, moved or saved."""
    # What all tokens' weights have in common moves all scores alike, and would only cost precision.
    output = network.decoder.output
    output.weight = nn.Parameter(output.weight - output.weight.mean(0), requires_grad=False)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear):
            reads_frames = name.startswith("encoder") or name.endswith(".key_value")
            is_large = layer.weight.numel() >= INT8_LEAST_STEP_WEIGHTS
            is_wide = min(layer.weight.shape) >= INT8_LEAST_WIDTH
            kind = Int8Linear if is_wide and (reads_frames or is_large) else PackedLinear
            network.set_submodule(name, kind(layer))
