"""What the person who starts a server decides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Limits:
    megabytes: float = 1000  # Of one request
    minutes: float = 360  # Of one recording
    requests: int = 64  # Being uploaded, waiting or being decoded


@dataclass(frozen=True)
class Settings:
    model_name: str
    api_key: str | None = field(default=None, repr=False)
    limits: Limits = Limits()
    # Keywords of `transcribe`, for whatever a request leaves open
    options: Mapping[str, Any] = field(default_factory=dict)
