"""The processes that train together under `torchrun`. A process alone is a team of one."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from asr import hardware

Item = TypeVar("Item")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    # Decisions travel between CPUs, so that agreeing on one never waits for a GPU.
    messages: Any = None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def wrap(self, network: nn.Module) -> nn.Module:
        return DistributedDataParallel(network) if self.size > 1 else network

    def gather(self, item: Item) -> list[Item]:
        """Every member's item, by rank. Returns once all have arrived."""
        items = [item] * self.size
        if self.size > 1:
            dist.all_gather_object(items, item, group=self.messages)
        return items

    def largest(self, *numbers: float) -> list[float]:
        """For each of the numbers, the largest that any member has."""
        if self.size == 1:
            return list(numbers)
        shared = torch.tensor(numbers, dtype=torch.float64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, group=self.messages)
        return shared.tolist()


def accumulating(network: nn.Module, *, last: bool) -> AbstractContextManager[None]:
    """Gradients are exchanged only on the last pass of an update."""
    if isinstance(network, DistributedDataParallel) and not last:
        return network.no_sync()
    return nullcontext()


@contextmanager
def join_team(device_name: str | None) -> Iterator[Team]:
    device = hardware.choose_device(device_name)
    # cuDNN's attention is slow to plan each shape, and gave Whisper gradients that were NaN.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        device = hardware.choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))
    finally:
        dist.destroy_process_group()
