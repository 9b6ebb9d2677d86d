"""Where edit counts are computed: on the device asked for, or else wherever is quicker."""

import sys
from typing import TYPE_CHECKING

import numpy as np

from asr.cores import available_cores
from asr.metrics import edit_distance
from asr.metrics.counts import Integers, lengths_of

if TYPE_CHECKING:
    import torch

# Only the orders of magnitude matter. These are fitted to `scripts/benchmarks/scoring.py --gpu`.
_CPU_SECONDS_PER_CELL = 1.2e-9
_CPU_SECONDS_PER_WORD = 8e-8
_GPU_SECONDS_PER_CELL = 2.5e-11
_GPU_SECONDS_PER_STEP = 5e-5
_COLD_START_SECONDS = 4.0  # Importing torch and starting CUDA.
_WARM_START_SECONDS = 0.05
_CHARACTERS_PER_WORD = 5
_BIT_PARALLEL_SPEEDUP = 16
_SAMPLED_PAIRS = 2_000


def count_edits(
    references: list[str], hypotheses: list[str], by_word: bool, device: "str | torch.device | None"
) -> Integers:
    """A `count_table` over words or characters."""
    if device is None:
        device = "cuda" if _gpu_is_quicker(references, hypotheses, by_word) else "cpu"
    if str(device) == "cpu":
        return edit_distance.count_edits(references, hypotheses, by_word)

    from asr.hardware import choose_device
    from asr.metrics import tensor_edit_distance

    chosen = choose_device(str(device))
    return tensor_edit_distance.count_edits(references, hypotheses, by_word, chosen)


def _gpu_is_quicker(references: list[str], hypotheses: list[str], by_word: bool) -> bool:
    is_warm = "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
    start_seconds = _WARM_START_SECONDS if is_warm else _COLD_START_SECONDS
    if seconds_saved_by_gpu(references, hypotheses, by_word) < start_seconds:
        return False

    from asr.hardware import choose_device

    return choose_device(None).type == "cuda"


def seconds_saved_by_gpu(references: list[str], hypotheses: list[str], by_word: bool) -> float:
    """An estimate from a sample of the pairs, for a GPU that is already running."""
    stride = len(references) // _SAMPLED_PAIRS + 1
    characters = np.maximum(lengths_of(references[::stride]), lengths_of(hypotheses[::stride]))
    tokens = characters / (_CHARACTERS_PER_WORD if by_word else 1)
    cells = stride * tokens**2
    if characters.max(initial=0) > edit_distance.GPU_CHARACTERS:
        return 0.0
    is_long = tokens > edit_distance.LONGEST_WEIGHTED
    cpu_cells = np.where(is_long, cells / _BIT_PARALLEL_SPEEDUP, cells)
    cpu_seconds = cpu_cells.sum() * _CPU_SECONDS_PER_CELL
    if by_word:
        cpu_seconds += 2 * stride * tokens.sum() * _CPU_SECONDS_PER_WORD
    else:
        cpu_seconds /= available_cores()
    gpu_seconds = (
        cells.sum() * _GPU_SECONDS_PER_CELL + tokens.max(initial=0) * _GPU_SECONDS_PER_STEP
    )
    return float(cpu_seconds - gpu_seconds)
