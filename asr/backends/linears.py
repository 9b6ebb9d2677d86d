"""Linear layers for inference on a CPU, whose weights are laid out once for its kernels."""

from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.backends.probing import agrees, noise

INT8_STEPS = 127


class PackedLinear(nn.Module):
    """A plain layer lays its weight out at every call, which is most of the work for few rows."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features = len(weight)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight)
        self.bias = None if bias is None else bias.to(weight.dtype)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(
            rows, self.packed, self.bias, "none", [], ""
        )


class NarrowLinear(PackedLinear):
    """Compiling a kernel for its shape takes longer than a small product, so shapes must recur."""

    ROW_STEP = 64

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        self.plain = weight.data

    def forward(self, rows: Tensor) -> Tensor:
        count = rows.shape[:-1].numel()
        if count < self.ROW_STEP:
            return F.linear(rows, self.plain, self.bias)
        padded = rows.new_empty(count + -count % self.ROW_STEP, rows.shape[-1])
        padded[:count], padded[count:] = rows.flatten(0, -2), 0
        return super().forward(padded)[:count].view(*rows.shape[:-1], -1)


class StepLinear(PackedLinear):
    """For a few rows, reading the weight is all the work, and in int8 there is half as much.

    More rows meet the same rounded weight, in bfloat16.
    """

    FEW_ROWS = 4

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        rounded, scales = _rounded(weight, Tensor.float)
        super().__init__(rounded * scales.bfloat16()[:, None], bias)
        self.rounded, self.scales = rounded, scales.bfloat16()

    def forward(self, rows: Tensor) -> Tensor:
        *shape, width = rows.shape
        if rows.numel() > self.FEW_ROWS * width:
            return super().forward(rows)
        sums = torch._weight_int8pack_mm(rows.reshape(-1, width), self.rounded, self.scales)
        return (sums if self.bias is None else sums.add_(self.bias)).view(*shape, -1)


class Rounded(NamedTuple):
    """A weight in int8, with a float32 scale for each row that bfloat16 can hold exactly."""

    steps: Tensor
    scales: Tensor


class Int8Linear(nn.Module):
    """Each row of the weight and of the input has its own scale, so batch mates never meet."""

    ZERO = 128  # The kernel takes unsigned input.
    bias: Tensor | None

    def __init__(self, weight: Tensor | Rounded, bias: Tensor | None) -> None:
        super().__init__()
        steps, scales = weight if isinstance(weight, Rounded) else self.rounded(weight)
        self.out_features = len(steps)
        self.packed = torch.ops.onednn.qlinear_prepack(steps, None)
        self.scales = scales / INT8_STEPS
        self.zero_points = torch.zeros(len(steps), dtype=torch.long)
        has_bias = bias is not None and bias.any()
        self.register_buffer("bias", bias.data if bias is not None and has_bias else None, False)
        # From 2²³ on a float32 has no fraction, and its lowest byte counts the units.
        self.offset = torch.full(steps.shape[1:], 2.0**23 + self.ZERO)

    @classmethod
    def rounded(cls, weight: Tensor) -> Rounded:
        return _rounded(weight, cls._as_multiplied, weight_steps())

    def forward(self, rows: Tensor) -> Tensor:
        if rows.dtype != torch.bfloat16:
            return self._multiply(rows, rows.abs().amax(-1, keepdim=True), in_place=False)
        # Without its sign bit a float sorts as an integer does, and that is four times as quick.
        bits = (rows.view(torch.int16) & 0x7FFF).amax(-1, keepdim=True)
        return self._multiply(rows.float(), bits.view(torch.bfloat16))

    @classmethod
    def _as_multiplied(cls, rows: Tensor) -> Tensor:
        return rows.float()

    def _multiply(self, rows: Tensor, peaks: Tensor, *, in_place: bool = True) -> Tensor:
        """`rows` are float32. The result has the type of `peaks`."""
        gains = INT8_STEPS / peaks.float().clamp(min=1e-12)
        rows = torch.addcmul(self.offset, rows, gains, out=rows if in_place else None)
        rounded = rows.view(torch.int32).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise.default(
            *(rounded, 1.0, self.ZERO, self.packed, self.scales, self.zero_points),
            *(None, 1.0, 0, peaks.dtype, "none", [], ""),  # No bias, rescaling or activation
        )
        if self.bias is None:
            return sums.mul_(peaks)
        return torch.addcmul(self.bias, sums, peaks, out=sums)


class MixedInt8Linear(Int8Linear):
    """In a decoder a few channels are so loud that rounding would lose the others.

    Turning input and weight by the same rotation spreads them out, and leaves the product as it is.
    """

    CHANNELS = 64  # Are mixed with each other
    keeps_float32 = False

    def forward(self, rows: Tensor) -> Tensor:
        mixed = self._as_multiplied(rows)
        sums = self._multiply(mixed, mixed.abs().amax(-1, keepdim=True))
        return sums if self.keeps_float32 else sums.to(rows.dtype)

    @classmethod
    def _as_multiplied(cls, rows: Tensor) -> Tensor:
        return (rows.float().reshape(-1, cls.CHANNELS) @ _hadamard(cls.CHANNELS)).view(rows.shape)


class OutputInt8Linear(MixedInt8Linear):
    """bfloat16 would give the likeliest tokens' scores in eighths."""

    keeps_float32 = True


@cache
def works(kind: Callable[[Tensor, Tensor | None], nn.Module], dtype: torch.dtype) -> bool:
    """Whether this torch, on this processor, runs such a layer on few rows and on many."""
    weight, bias, rows = noise(64, 128).to(dtype), noise(64), noise(66, 128).to(dtype)
    return agrees(
        kind.__name__,
        lambda: torch.cat(list(map(kind(weight, bias).to(dtype), rows.split(64)))),
        lambda: F.linear(rows.float(), weight.float(), bias),
    )


@cache
def weight_steps() -> int:
    """Without VNNI, as on most laptops, products are added in pairs that must fit in 16 bits."""
    steps = torch.full((64, 128), INT8_STEPS, dtype=torch.int8)
    is_exact = agrees(
        "The whole range of int8",
        lambda: Int8Linear(Rounded(steps, torch.ones(64)), None)(torch.ones(64, 128)),
        lambda: torch.ones(64, 128) @ steps.float().T,
    )
    return INT8_STEPS if is_exact else INT8_STEPS // 2


def _rounded(weight: Tensor, change: Callable[[Tensor], Tensor], most: int = INT8_STEPS) -> Rounded:
    rounded, scales = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight))
    # A few rows at a time stay in the cache, and leave no second copy of a large layer.
    blocks = (tensor.split(512) for tensor in (weight, rounded, scales))
    for given, steps, scale in zip(*blocks, strict=True):
        rows = change(given)
        scale.copy_((rows.abs().amax(1).clamp_(min=1e-12) / most).bfloat16())
        steps.copy_((rows / scale[:, None]).round_())
    return Rounded(rounded, scales)


@cache
def _hadamard(size: int) -> Tensor:
    """A rotation that gives every channel an equal share of each. `size` is a power of two."""
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    return reduce(torch.kron, [pair] * (size.bit_length() - 1)) / size**0.5
