"""How many cores there are to work with. Asking does not import torch."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# Windows cannot wait on more processes at once, and ProcessPoolExecutor refuses to try.
WINDOWS_PROCESSES = 61


def available_cores() -> int:
    """Those that this process may use: under `taskset`, Slurm or a container's quota, not all."""
    return min([len(allowed_cores()), *_quotas()])


def allowed_cores() -> set[int]:
    """Those that it may run on, though a quota may give it the time of fewer."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))


def available_processes() -> int:
    """The most workers that a process pool should have."""
    cores = available_cores()
    return min(cores, WINDOWS_PROCESSES) if sys.platform == "win32" else cores


def is_under_torchrun() -> bool:
    """Whether this is one of several processes that were started for one job."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def _quotas() -> Iterator[int]:
    """The CPU quotas, in cores, of this process's control group and of those above it."""
    for folder in _cgroup_folders():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, v1
            with suppress(OSError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if quota.isdecimal():  # No quota reads "max" or "-1".
                    yield math.ceil(int(quota) / int(period))


def _cgroup_folders() -> Iterator[Path]:
    """A container may have its own group mounted as the root, so the root is always among them."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                mount = CGROUPS / "cpu" if controllers else CGROUPS
                yield from (mount / level for level in (group, *group.parents))
