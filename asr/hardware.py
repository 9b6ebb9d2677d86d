"""Which device runs a model, on how many threads and in what precision."""

import ctypes
import logging
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from asr import limits
from asr.cores import available_cores
from asr.errors import AsrError

logger = logging.getLogger(__name__)

_FIRST_PROCESS = os.getpid()
# A copy to CUDA need not be waited for. One to Apple's GPU may read its source after it is freed.
NON_BLOCKING = not torch.backends.mps.is_built()


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or CUDA where there is a GPU that this torch can run on."""
    if name is None:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if problem := _missing_kernels(torch.device("cuda")):
            logger.warning(f"Warning: using the CPU, since {problem}")
        return torch.device("cpu" if problem else "cuda")
    kind, _, index = str(name).partition(":")
    if str(name) == "mps" and not torch.backends.mps.is_available():
        raise AsrError("device mps is not present: it needs a Mac with Apple silicon")
    if str(name) == "mps":
        return torch.device("mps")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise AsrError(f"device must be cpu, cuda, cuda:N or mps, not {str(name)!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise AsrError(f"device {name} is not present: torch sees {torch.cuda.device_count()} GPUs")
    device = torch.device(kind, int(index)) if index else torch.device(kind)
    if kind == "cuda" and (problem := _missing_kernels(device)):
        raise AsrError(f"device {name} cannot be used: {problem}, or choose the device cpu")
    return device


def _missing_kernels(device: torch.device) -> str | None:
    """torch calls such a GPU available, and fails at its first operation."""
    architectures = torch.cuda.get_arch_list()
    builds = [re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", name) for name in architectures]
    if not any(builds):  # ROCm names its architectures in another way.
        return None
    capability = tuple(torch.cuda.get_device_capability(device))
    for kind, major, minor in (build.groups() for build in builds if build):
        # Machine code runs on later GPUs of its own major version, and PTX on all later ones.
        if (int(major), int(minor)) <= capability and (
            kind == "compute" or int(major) == capability[0]
        ):
            return None
    return (
        f"torch {torch.__version__} has no kernels for this GPU (compute capability "
        f"{capability[0]}.{capability[1]}; it has {', '.join(architectures)}); install a build "
        "of torch that has, from https://pytorch.org/get-started/locally/"
    )


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Run the block on this many of torch's threads, and then put its count back.

    None keeps the present count, unless that is more than the cores that this process may use.
    """
    before, wanted = torch.get_num_threads(), thread_count(threads)
    if wanted != before:
        torch.set_num_threads(wanted)
    try:
        yield
    finally:
        if torch.get_num_threads() != before:
            torch.set_num_threads(before)


def thread_count(threads: int | None) -> int:
    """The count that was asked for, checked, or else the default."""
    if os.getpid() != _FIRST_PROCESS:
        return 1  # OpenMP's threads do not survive a fork, and the child would wait for them.
    if threads is None:
        # torch counts the machine's cores, and knows nothing of a container's quota.
        return min(torch.get_num_threads(), available_cores())
    if not isinstance(threads, int) or not 1 <= threads <= limits.THREADS:
        raise AsrError(
            f"threads must be 1 or more, and at most {limits.THREADS:,}, not {threads!r}"
        )
    return threads


def tune_process(*, training: bool = False, threads: int | None = None) -> None:
    """Tune the whole process for speed and steady memory on a CPU, as the `asr` command does.

    No other call in the library changes these settings. Call it once, before a model first runs.
    It sets torch's thread count (by default no more than the cores that the process may use),
    sizes oneDNN's kernel caches for transcription or for `training` unless the environment already
    does, and tells glibc's allocator to keep freed memory for reuse. It cannot be undone.
    """
    if (count := thread_count(threads)) != torch.get_num_threads():
        torch.set_num_threads(count)
    # oneDNN compiles a kernel for each shape, and keeps up to a megabyte with it. A corpus's batch
    # shapes come round again. Those of a long recording do not, and would only fill the memory.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192" if training else "128")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "1024" if training else "32")
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands each large tensor back to the kernel, and the next one then
        # page-faults its way in again. Keep freed memory for reuse instead.
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, top_pad, mmap_threshold, arena_max = -1, -2, -3, -8
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 32 << 20)
        if training:  # Workers would queue for one heap. Their own are kept if this much is spare.
            mallopt(top_pad, 64 << 20)
        else:  # Threads then reuse what the others have freed.
            mallopt(arena_max, 1)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has bfloat16 instructions. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    allowed = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return allowed and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def training_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def inference_dtype(device: torch.device) -> torch.dtype:
    """With no gradients to underflow, float16 is the more precise half, and every GPU has it."""
    return training_dtype(device) if device.type == "cpu" else torch.float16


def in_float64(tensor: torch.Tensor) -> torch.Tensor:
    """On the CPU if it was on Apple's GPU, which has no such type."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def free_gpu_bytes(device: torch.device) -> int:
    """With what torch holds for reuse."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused
