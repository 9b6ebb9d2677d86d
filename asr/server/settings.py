"""What the person who starts a server decides."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from asr.errors import AsrError

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000
FUSION_OPTIONS = ("lm", "lm_weight", "insertion_bonus")


@dataclass(frozen=True)
class Limits:
    megabytes: float = 1000  # Of one request
    minutes: float = 360  # Of one recording or live stream
    requests: int = 64  # Being uploaded, waiting or being decoded, and open live streams

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise AsrError(f"max_{name} must be a finite number above 0, not {value!r}")


@dataclass(frozen=True)
class Settings:
    model_name: str
    api_key: str | None = field(default=None, repr=False)
    limits: Limits = Limits()
    # Keywords of `transcribe`, for whatever a request leaves open
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("speakers", "sample_rate"):
            if self.options.get(name) is not None:
                raise AsrError(f"{name} describes one recording, and cannot be a server's default")

    def options_for(self, task: str) -> dict[str, Any]:
        """An n-gram is of one language, so it serves only the task that the server was given."""
        is_own = task == self.options.get("task", task)
        kept = (key for key in self.options if is_own or key not in FUSION_OPTIONS)
        return {key: self.options[key] for key in kept} | {"task": task}
