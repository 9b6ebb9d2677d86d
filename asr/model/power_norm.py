"""PowerNorm (Shen et al., 2020): each channel is divided by its running quadratic mean."""

from typing import Any

import torch
from torch import Tensor, nn

EPSILON = 1e-5
MOMENTUM = 0.9
STATISTICS = ".statistics"  # How the names of those parameters end


class PowerNorm(nn.Module):
    """No frame's output depends on another's, in training as in inference.

    The running statistics are a parameter, whose gradient is a step's sums. So they add up over
    micro-batches and ranks, and are averaged, saved and resumed, just as the weights are.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        # The paper's ψ², its ν, and how many steps they have seen
        self.statistics = nn.Parameter(torch.cat([torch.ones(1, width), torch.zeros(2, width)]))

    def forward(self, sequence: Tensor) -> Tensor:
        return torch.addcmul(self.bias, _Scaling.apply(sequence, self.statistics), self.weight)

    @property
    def gains(self) -> Tensor:
        return self.weight * _scales(self.statistics)

    @torch.no_grad()
    def fold_into_next(self, layer: nn.Linear) -> None:
        layer.bias = nn.Parameter(layer.bias + layer.weight @ self.bias, requires_grad=False)
        layer.weight = nn.Parameter(layer.weight * self.gains, requires_grad=False)

    @torch.no_grad()
    def fold_into_previous(self, layer: nn.Conv2d) -> None:
        assert layer.bias is not None
        layer.bias = nn.Parameter(layer.bias * self.gains + self.bias, requires_grad=False)
        weight = layer.weight * self.gains[:, None, None, None]
        layer.weight = nn.Parameter(weight, requires_grad=False)


def updated_statistics(statistics: Tensor, sums: Tensor) -> Tensor:
    """After a step with these sums. Both are (norms, 3, width)."""
    power, correction, steps = statistics.unbind(1)
    squares, products, frames = sums.unbind(1)
    rate = (1 / (steps + 1)).clamp(min=1 - MOMENTUM) * (frames > 0)
    step_power, product = (total / frames.clamp(min=1e-3) for total in (squares, products))
    # The share of ν that is forgotten is held to 1, or a jump in power would make it swing.
    forgotten = (rate * step_power / (power + EPSILON)).clamp(max=1)
    correction = correction.lerp(product * (power + EPSILON) / (step_power + EPSILON), forgotten)
    return torch.stack([power.lerp(step_power, rate), correction, steps + (frames > 0)], dim=1)


def _scales(statistics: Tensor) -> Tensor:
    return (statistics[0] + EPSILON).rsqrt()


class _Scaling(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sequence: Tensor, statistics: Tensor) -> Tensor:
        scaled = sequence * _scales(statistics)
        context.save_for_backward(scaled, statistics)
        return scaled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The paper's estimate of the gradient that a batch's own statistics would give."""
        scaled, statistics = context.saved_tensors
        # Padding is what the loss does not depend on.
        is_real = gradient.abs().amax(-1, keepdim=True) > 0
        scaled, scales = scaled * is_real, _scales(statistics)
        squares, products = ((scaled * other).flatten(0, -2).sum(0) for other in (scaled, gradient))
        sums = torch.stack(
            [squares / scales**2, products, is_real.sum().to(squares).expand_as(squares)]
        )
        return gradient.addcmul(scaled, statistics[1], value=-1).mul_(scales), sums
