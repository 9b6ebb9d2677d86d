"""How many cores there are to work with. Asking does not import torch."""

import os


def available_cores() -> int:
    """Those that this process may run on, which under `taskset` or Slurm are not all."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
