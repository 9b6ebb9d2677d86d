"""Low-rank adapters (Hu et al., 2021): a small trainable change to each frozen linear layer."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class LowRank(nn.Module):
    """The product of two thin matrices. It starts as zero."""

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(inputs, rank, bias=False)
        self.up = nn.Linear(rank, outputs, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.up(self.down(sequence.to(self.down.weight.dtype))).to(sequence.dtype)


class AdaptedLinear(nn.Module):
    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.frozen, self.change = frozen, LowRank(frozen.in_features, frozen.out_features, rank)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.frozen(sequence) + self.change(sequence)


def add_adapters(blocks: nn.Module, rank: int) -> None:
    for parent in list(blocks.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, AdaptedLinear(layer, rank))


def adapters(network: nn.Module) -> list[nn.Module]:
    return [module for module in network.modules() if isinstance(module, LowRank)]


@torch.no_grad()
def merged_weights(network: nn.Module, unadapted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights from before the adapters, which training may have rounded, with their changes."""
    weights = dict(unadapted)
    for name, layer in network.named_modules():
        if isinstance(layer, AdaptedLinear):
            up, down = (part.weight.float().cpu() for part in (layer.change.up, layer.change.down))
            weights[f"{name}.weight"] = weights[f"{name}.weight"].addmm(up, down)
    return weights
