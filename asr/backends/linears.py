"""Linear layers for inference on a CPU, whose weights are laid out once for its kernels."""

from collections.abc import Callable
from functools import cache, reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.backends import int8
from asr.backends.probing import agrees, noise

_MAGNITUDES = {torch.bfloat16: (torch.int16, 0x7FFF), torch.float32: (torch.int32, 0x7FFF_FFFF)}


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


class HalfLinear(nn.Module):
    """For float32 rows. The weight is kept in float16, which is half as much to read."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features = len(weight)
        with int8.quantized_engine("fbgemm"):
            own_bias = None if bias is None else bias.to(torch.float32, copy=True)
            self.packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), own_bias)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16.default(rows, self.packed)


class StepLinear(PackedLinear):
    """For a few rows, reading the weight is all the work, and in int8 there is half as much.

    More rows meet the same rounded weight, in bfloat16.
    """

    FEW_ROWS = 4

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        rounded, scales = int8.rounded(weight, Tensor.float)
        super().__init__(rounded * scales.bfloat16()[:, None], bias)
        self.rounded, self.scales = rounded, scales.bfloat16()

    def forward(self, rows: Tensor) -> Tensor:
        *shape, width = rows.shape
        if rows.numel() > self.FEW_ROWS * width:
            return super().forward(rows)
        sums = torch._weight_int8pack_mm(rows.reshape(-1, width), self.rounded, self.scales)
        return (sums if self.bias is None else sums.add_(self.bias)).view(*shape, -1)


class Int8Linear(nn.Module):
    """Each row of the weight and of the input has its own scale, so batch mates never meet."""

    has_few_rows = False
    bias: Tensor | None

    def __init__(self, weight: Tensor | int8.Rounded, bias: Tensor | None) -> None:
        super().__init__()
        product = int8.best_product(has_few_rows=self.has_few_rows)
        assert product is not None
        rounded = weight if isinstance(weight, int8.Rounded) else self.rounded(weight)
        self.out_features, self.product = len(rounded.steps), product(rounded)
        has_bias = bias is not None and bias.any()
        self.register_buffer("bias", bias.data if bias is not None and has_bias else None, False)

    @classmethod
    def rounded(cls, weight: Tensor) -> int8.Rounded:
        return int8.rounded(
            weight, cls._as_multiplied, int8.weight_steps(has_few_rows=cls.has_few_rows)
        )

    def forward(self, rows: Tensor) -> Tensor:
        # Without its sign bit a float sorts as an integer does, and that is four times as quick.
        integers, mask = _MAGNITUDES[rows.dtype]
        peaks = (rows.view(integers) & mask).amax(-1, keepdim=True).view(rows.dtype)
        return self._multiply(rows.float(), peaks, is_spare=rows.dtype != torch.float32)

    @classmethod
    def _as_multiplied(cls, rows: Tensor) -> Tensor:
        return rows.float()

    def _multiply(self, rows: Tensor, peaks: Tensor, *, is_spare: bool = True) -> Tensor:
        """`rows` are float32. The result has the type of `peaks`."""
        sums = self.product(rows, peaks.clamp_(min=1e-12), is_spare)
        if self.bias is None:
            return sums.mul_(peaks)
        return torch.addcmul(self.bias, sums, peaks, out=sums)


class MixedInt8Linear(Int8Linear):
    """In a decoder a few channels are so loud that rounding would lose the others.

    Turning input and weight by the same rotation spreads them out, and leaves the product as it is.
    """

    CHANNELS = 64  # Are mixed with each other
    has_few_rows, keeps_float32 = True, False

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
def _hadamard(size: int) -> Tensor:
    """A rotation that gives every channel an equal share of each. `size` is a power of two."""
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    return reduce(torch.kron, [pair] * (size.bit_length() - 1)) / size**0.5
