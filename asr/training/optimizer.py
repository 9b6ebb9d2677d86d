"""Updating weights: float32 masters in one flat tensor, behind a network of any precision."""

import math
import re
from collections import defaultdict
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from asr import hardware
from asr.backends.training import copy_all
from asr.model.network import Network
from asr.model.power_norm import STATISTICS, updated_statistics
from asr.model.subsampling import PRETRAINED_BLOCKS
from asr.training.config import OptimizerConfig
from asr.workers import Workers

# Muon suits maps between hidden vectors, and not embeddings, output layers or per-channel filters.
MUON_WEIGHTS = r"subsampling\.(second|projection)|blocks\.(?!.*depthwise)"
MUON_MOMENTUM = 0.95
# The quintic of Jordan et al. (2024), which drives every singular value close to 1.
NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
NEWTON_SCHULZ_STEPS = 4


class Group(NamedTuple):
    """A stretch of the flat weights that is updated in one go."""

    start: int
    size: int
    rate: float  # As a multiple of the learning rate
    shape: tuple[int, ...]  # (rows, columns) of each of Muon's matrices. AdamW's have none.
    is_statistics: bool = False  # PowerNorm's, which come last, and whose shape is that of each

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def split(self, most: int) -> list["Group"]:
        """Each with whole matrices. AdamW's is too little work to be worth splitting."""
        each = math.prod(self.shape) if self.shape else self.size
        step = math.ceil(self.size / each / most) * each
        starts = range(self.start, self.span.stop, step)
        return [self._replace(start=at, size=min(step, self.span.stop - at)) for at in starts]


class Optimizer:
    """Muon for the blocks' matrices and AdamW for the rest, with clipping and averaging.

    Working on flat tensors makes a step a few dozen operations, and none waits for the GPU.
    """

    def __init__(self, network: Network, config: OptimizerConfig) -> None:
        self.config = config
        self.parameters, self.groups = _grouped_parameters(network, config)
        self.muon_size = sum(
            group.size for group in self.groups if group.shape and not group.is_statistics
        )
        self.learned_size = sum(group.size for group in self.groups if not group.is_statistics)
        self.weights = nn.utils.parameters_to_vector(self.parameters.values()).detach().float()
        self.gradient = torch.zeros_like(self.weights)
        self.state = {
            "weights": self.weights,
            "average": self.weights.clone(),
            "momentum": torch.zeros_like(self.weights),
            "variance": torch.zeros_like(self.weights[self.muon_size :]),
            "updates": self.weights.new_zeros(()),
        }
        self._weight_views = list(self.by_name(self.weights).values())
        self._gradient_views = list(self.by_name(self.gradient).values())

    def by_name(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([weight.numel() for weight in self.parameters.values()])
        named = zip(self.parameters.items(), parts, strict=True)
        return {name: part.view_as(weight) for (name, weight), part in named}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])
        self._copy_to_network()

    @torch.no_grad()
    def take_gradient(self) -> None:
        """From the parameters, which are left without one."""
        parameters = self.parameters.values()
        copy_all(self._gradient_views, [weight.grad for weight in parameters])  # type: ignore[misc]
        for weight in parameters:
            weight.grad = None

    def gradient_of(self, loss: Tensor) -> Tensor:
        """Laid out as `gradient` is. It changes nothing, so several threads may ask at once."""
        parts = torch.autograd.grad(loss, list(self.parameters.values()))
        return torch.cat([part.flatten() for part in parts])

    @torch.no_grad()
    def step(self, learning_rate: float, workers: Workers) -> Tensor:
        """Apply `gradient`, and return its norm. If that is not finite, nothing changes."""
        gradient = self.gradient[: self.learned_size]
        norm = gradient.dot(gradient).sqrt()
        finite = norm.isfinite().float()
        clipping = (self.config.clip_norm / norm).clamp(max=1)
        span = 1 + self.config.averaging * (self.state["updates"] + finite)

        def update(group: Group) -> None:
            if group.is_statistics:
                self._track(group, finite)
            else:
                self.gradient[group.span].mul_(clipping).nan_to_num_(0, 0, 0)
                method = self._muon if group.shape else self._adamw
                method(group, learning_rate * group.rate, finite)
            self.state["average"][group.span].lerp_(self.weights[group.span], finite / span)

        parts = [part for group in self.groups for part in group.split(workers.count)]
        workers.map(update, sorted(parts, key=lambda part: -part.size))
        self.state["updates"] += finite
        self._copy_to_network()
        return norm

    def _muon(self, group: Group, learning_rate: float, finite: Tensor) -> None:
        weights, gradient, momentum = (
            flat[group.span].view(-1, *group.shape)
            for flat in (self.weights, self.gradient, self.state["momentum"])
        )
        momentum.lerp_(gradient, finite * (1 - MUON_MOMENTUM))
        direction = gradient.lerp_(momentum, MUON_MOMENTUM)
        update = orthogonalized(direction.to(hardware.training_dtype(direction.device)))
        weights.mul_(1 - finite * (learning_rate * self.config.weight_decay))
        # Scaled to the size of a typical AdamW update, so that one learning rate serves both.
        weights.addcmul_(update, finite, value=-learning_rate * 0.2 * math.sqrt(max(group.shape)))

    def _adamw(self, group: Group, learning_rate: float, finite: Tensor) -> None:
        rest = group.span
        variance = self.state["variance"][group.start - self.muon_size :][: group.size]
        adamw(
            params=[self.weights[rest]],
            grads=[self.gradient[rest]],
            exp_avgs=[self.state["momentum"][rest]],
            exp_avg_sqs=[variance],
            max_exp_avg_sqs=[],
            state_steps=[self.state["updates"].clone()],
            fused=True,
            found_inf=1 - finite,
            amsgrad=False,
            beta1=0.9,
            beta2=0.98,
            lr=learning_rate,
            weight_decay=self.config.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _track(self, group: Group, finite: Tensor) -> None:
        statistics, sums = (
            flat[group.span].view(-1, *group.shape) for flat in (self.weights, self.gradient)
        )
        statistics.copy_(updated_statistics(statistics, sums).where(finite.bool(), statistics))

    @torch.no_grad()
    def _copy_to_network(self) -> None:
        torch._foreach_copy_(list(self.parameters.values()), self._weight_views)


def scheduled_rate(fraction: float, config: OptimizerConfig) -> float:
    """The learning rate when this share of the run is over: warm-up, a plateau, then decay."""
    rise = fraction / config.warmup if config.warmup else 1.0
    fall = (1 - fraction) / config.decay if config.decay else 1.0
    return config.learning_rate * min(1.0, rise, fall)


def orthogonalized(matrices: Tensor) -> Tensor:
    """Each of (count, rows, columns) with its singular values all brought near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    linear, cubic, quintic = NEWTON_SCHULZ
    # Several steps can be taken on the small Gram matrix alone, if there is precision to spare.
    is_oblong = max(matrices.shape[1:]) >= 2 * min(matrices.shape[1:])
    at_once = NEWTON_SCHULZ_STEPS if is_oblong and matrices.dtype == torch.float32 else 1
    for first in range(0, NEWTON_SCHULZ_STEPS, at_once):
        gram = matrices.mT @ matrices if tall else matrices @ matrices.mT  # Whichever is smaller
        if first == 0:
            # The iteration needs singular values of at most 1. The Gram matrix's norm bounds
            # them more tightly than the matrix's own, which saves a step.
            bound = torch.linalg.vector_norm(gram, dim=(1, 2), keepdim=True) + 1e-16
            gram /= bound
        factors: list[Tensor] = []
        for _ in range(at_once):
            gram = factors[-1] @ gram @ factors[-1] if factors else gram
            factors.append(torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic))
            factors[-1].diagonal(dim1=1, dim2=2).add_(linear)
        polynomial = reduce(torch.bmm, factors)
        if first == 0:
            polynomial *= bound.rsqrt()
        matrices = matrices @ polynomial if tall else polynomial @ matrices
    return matrices


def _grouped_parameters(
    network: Network, config: OptimizerConfig
) -> tuple[dict[str, nn.Parameter], list[Group]]:
    """Those that are not frozen, in the order of their groups, of which Muon's come first."""
    alike: defaultdict[tuple[tuple[int, ...], float], dict[str, nn.Parameter]] = defaultdict(dict)
    kept = PRETRAINED_BLOCKS if network.config.subsampling == "linear" else "encoder."
    statistics = {}
    for name, weight in network.named_parameters():
        if weight.requires_grad and name.endswith(STATISTICS):
            statistics[name] = weight
        elif weight.requires_grad:
            by_muon = config.kind == "muon" and re.search(MUON_WEIGHTS, name) and weight.ndim > 1
            shape = tuple(weight.flatten(1).shape) if by_muon else ()
            rate = config.encoder_rate if name.startswith(kept) else 1.0
            alike[shape, rate][name] = weight
    parameters: dict[str, nn.Parameter] = {}
    groups, start = [], 0
    for (shape, rate), named in sorted(alike.items(), key=lambda item: not item[0][0]):
        parameters |= named
        groups.append(Group(start, sum(weight.numel() for weight in named.values()), rate, shape))
        start += groups[-1].size
    if statistics:
        shape = 3, network.config.width
        groups.append(
            Group(start, len(statistics) * math.prod(shape), 0, shape, is_statistics=True)
        )
    return parameters | statistics, groups
