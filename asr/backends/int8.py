"""int8 matrix products on a CPU, by whichever of torch's libraries has them for this processor."""

import threading
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.backends.probing import agrees, noise

STEPS = 127
ZERO = 128  # The kernels take unsigned input.
# A library with no kernel for a processor falls back on a loop that is many times slower than this.
SLOWEST_RATIO = 1.5


class Rounded(NamedTuple):
    """A weight in int8, with a float32 scale for each row that bfloat16 can hold exactly."""

    steps: Tensor
    scales: Tensor


class Product:
    """A weight in one library's layout."""

    def __init__(self, weight: Rounded) -> None:
        raise NotImplementedError

    def __call__(self, rows: Tensor, peaks: Tensor, is_spare: bool) -> Tensor:
        """`rows / peaks @ weight.T`, in the type of `peaks`. Spare rows may be overwritten."""
        raise NotImplementedError


class OneDnnProduct(Product):
    """The quickest for many rows. It compiles a kernel for each number of them."""

    def __init__(self, weight: Rounded) -> None:
        self.packed = torch.ops.onednn.qlinear_prepack(weight.steps, None)
        self.scales = weight.scales / STEPS
        self.zero_points = torch.zeros(len(weight.steps), dtype=torch.long)
        # From 2²³ on a float32 has no fraction, and its lowest byte counts the units.
        self.offset = torch.full(weight.steps.shape[1:], 2.0**23 + ZERO)

    def __call__(self, rows: Tensor, peaks: Tensor, is_spare: bool) -> Tensor:
        gains = STEPS / peaks.float()
        rows = torch.addcmul(self.offset, rows, gains, out=rows if is_spare else None)
        rounded = rows.view(torch.int32).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise.default(
            *(rounded, 1.0, ZERO, self.packed, self.scales, self.zero_points),
            *(None, 1.0, 0, peaks.dtype, "none", [], ""),  # No bias, rescaling or activation
        )


class FbgemmProduct(Product):
    """With only AVX2, it is several times as quick as oneDNN on a few rows."""

    ENGINE = "fbgemm"

    def __init__(self, weight: Rounded) -> None:
        zeros = torch.zeros(len(weight.steps), dtype=torch.long)
        with quantized_engine(self.ENGINE):
            steps = torch._make_per_channel_quantized_tensor(
                weight.steps, weight.scales.double(), zeros, 0
            )
            self.packed = torch.ops.quantized.linear_prepack(steps, None)

    def __call__(self, rows: Tensor, peaks: Tensor, is_spare: bool) -> Tensor:
        return self._of_unit_rows(rows.div_(peaks) if is_spare else rows / peaks).to(peaks.dtype)

    def _of_unit_rows(self, rows: Tensor) -> Tensor:
        multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
        return multiply(rows, 1 / STEPS, ZERO, self.packed)


class QnnpackProduct(FbgemmProduct):
    """For Arm. It rounds to the range of its whole input, which one more row holds steady."""

    ENGINE = "qnnpack"

    def _of_unit_rows(self, rows: Tensor) -> Tensor:
        padded = F.pad(rows.flatten(0, -2), (0, 0, 0, 1), value=1)
        padded[-1, 0] = -ZERO / STEPS
        sums = torch.ops.quantized.linear_dynamic.default(padded, self.packed, False)
        return sums[:-1].view(*rows.shape[:-1], -1)


@cache
def best_product(*, has_few_rows: bool = False) -> type[Product] | None:
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    x86 = [OneDnnProduct, FbgemmProduct][:: -1 if has_few_rows and not has_avx512 else 1]
    return next(filter(_is_usable, [*x86, QnnpackProduct]), None)


@cache
def weight_steps(*, has_few_rows: bool = False) -> int:
    """Without VNNI, as on most laptops, products are added in pairs that must fit in 16 bits."""
    product = best_product(has_few_rows=has_few_rows)
    return STEPS if product is None or _is_exact(product, STEPS) else STEPS // 2


def rounded(weight: Tensor, change: Callable[[Tensor], Tensor], most: int = STEPS) -> Rounded:
    steps, scales = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight))
    # A few rows at a time stay in the cache, and leave no second copy of a large layer.
    blocks = (tensor.split(128) for tensor in (weight, steps, scales))
    for given, own_steps, scale in zip(*blocks, strict=True):
        rows = change(given)
        scale.copy_((rows.abs().amax(1).clamp_(min=1e-12) / most).bfloat16())
        own_steps.copy_((rows / scale[:, None]).round_())
    return Rounded(steps, scales)


class _Engine:
    """torch's choice of the library for which weights are laid out. They keep to it afterwards.

    It is one setting for the whole process, so the last thread to finish with it puts it back.
    """

    def __init__(self) -> None:
        self._changed, self._users, self._undo = threading.Condition(), 0, ExitStack()

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        backend: Any = torch.backends.quantized
        with self._changed:
            self._changed.wait_for(lambda: not self._users or backend.engine == name)
            if not self._users:
                before, backend.engine = backend.engine, name
                # Some builds start with an engine that they do not have.
                self._undo.enter_context(suppress(RuntimeError))
                self._undo.callback(setattr, backend, "engine", before)
                # torch warns that these operators will move one day.
                self._undo.enter_context(warnings.catch_warnings(action="ignore"))
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                if not self._users:
                    self._undo.close()
                    self._changed.notify_all()


quantized_engine = _Engine()


def _is_usable(product: type[Product]) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return _is_exact(product, STEPS // 2) and (is_x86 or _keeps_up(product))


def _is_exact(product: type[Product], most: int) -> bool:
    """On the largest values that there can be, of both signs."""
    steps, rows = noise(64, 1).sign().expand(64, 128) * most, noise(66, 1).sign().repeat(1, 128)
    weight = Rounded(steps.to(torch.int8).contiguous(), torch.ones(64))
    return agrees(
        f"{product.__name__} with weights up to {most}",
        lambda: product(weight)(rows, torch.ones(66, 1), False),
        lambda: rows @ steps.T,
    )


def _keeps_up(product: type[Product]) -> bool:
    weight, rows = noise(512, 512), noise(256, 512)
    ours = partial(product(rounded(weight, Tensor.float)), rows, torch.full((256, 1), 9.0), False)
    quick, plain = (
        min(timeit.repeat(call, number=1, repeat=5))
        for call in (ours, partial(F.linear, rows, weight))
    )
    return quick <= SLOWEST_RATIO * plain
