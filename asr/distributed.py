"""The processes that work together under `torchrun`. Without it, the world size is 1."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from asr import hardware
from asr.cores import is_under_torchrun

# One rank's recordings may take far longer than another's. One that dies is noticed at once.
PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    # Decisions travel between CPUs, so that agreeing on one never waits for a GPU.
    cpu_group: Any = None

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes files and messages."""
        return self.rank == 0

    @property
    def shard(self) -> slice:
        """This rank's part of any list."""
        return slice(self.rank, None, self.world_size)

    def wrap(self, network: nn.Module) -> nn.Module:
        return DistributedDataParallel(network) if self.world_size > 1 else network

    def all_gather[Item](self, item: Item) -> list[Item]:
        """Every rank's item, in order. Returns once all have arrived."""
        items = [item] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(items, item, group=self.cpu_group)
        return items

    @contextmanager
    def main_logs(self, others_level: int = logging.ERROR) -> Iterator[None]:
        """For a block in which every rank would say the same."""
        messages = logging.getLogger("asr")
        with ExitStack() as stack:
            if not self.is_main:
                stack.callback(messages.setLevel, messages.level)
                messages.setLevel(others_level)
            yield

    def barrier(self) -> None:
        if self.world_size > 1:
            dist.barrier(self.cpu_group)

    def maximum(self, *numbers: float) -> list[float]:
        """For each of the numbers, the largest that any rank has."""
        if self.world_size == 1:
            return list(numbers)
        shared = torch.tensor(numbers, dtype=torch.float64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, group=self.cpu_group)
        return shared.tolist()


def accumulating(network: nn.Module, *, last: bool) -> AbstractContextManager[None]:
    """Gradients are exchanged only for the last micro-batch of a step."""
    if isinstance(network, DistributedDataParallel) and not last:
        return network.no_sync()
    return nullcontext()


@contextmanager
def process_group(device_name: str | torch.device | None) -> Iterator[ProcessGroup]:
    """Join the other ranks, if there are any, with this one's GPU as the current device."""
    device = hardware.choose_device(device_name)
    is_alone = not is_under_torchrun()
    with ExitStack() as stack:
        if device.type == "cuda":
            if not is_alone:
                device = hardware.choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
            stack.enter_context(torch.cuda.device(device))
        if is_alone:
            yield ProcessGroup(device)
            return
        if not dist.is_initialized():  # A group that the caller made stays the caller's.
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(dist.destroy_process_group)
        cpu_group = dist.new_group(backend="gloo", timeout=PATIENCE)
        stack.callback(dist.destroy_process_group, cpu_group)
        yield ProcessGroup(device, dist.get_rank(), dist.get_world_size(), cpu_group)
