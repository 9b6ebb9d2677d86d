"""Whether one of torch's private operators is still there, and still gives the right answer."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

# Of the result's norm. Rounding to int8 costs about 0.01, and a kernel that saturates far more.
TOLERANCE = 0.04


def agrees(name: str, fast: Callable[[], Tensor], plain: Callable[[], Tensor]) -> bool:
    """Callers keep the answer, so that each operator is tried once."""
    try:
        with torch.inference_mode():
            expected = plain().float()
            if (fast().float() - expected).norm() <= TOLERANCE * expected.norm():
                return True
        cause = "its result is wrong"
    except Exception as error:  # An operator that has moved can fail in any way.
        cause = repr(error)
    logger.debug(f"{name} is not used with torch {torch.__version__}: {cause}")
    return False


def noise(*shape: int) -> Tensor:
    """Input for a probe, which leaves the host's random state alone."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), device="cpu")
