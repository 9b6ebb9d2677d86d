"""How far a run has come: all that resuming needs, apart from the optimizer's tensors."""

from dataclasses import dataclass, field
from typing import Any

from asr.metrics.translation import NAMES as TRANSLATION_METRICS


@dataclass
class Tally:
    """Sums over the epoch under way."""

    loss: float = 0.0
    tokens: int = 0
    audio_seconds: float = 0.0
    train_seconds: float = 0.0
    skipped_steps: int = 0


@dataclass
class Progress:
    metric: str  # What makes one epoch better than another
    epoch: int = 1
    place: int = 0  # Of the next step within the epoch
    steps: int = 0
    seconds: float = 0.0  # Of wall time, over all sittings
    setup_seconds: float = 0.0  # The part of that before the first step
    finished: bool = False
    tally: Tally = field(default_factory=Tally)
    log: list[dict[str, Any]] = field(default_factory=list)  # A row for each epoch so far

    @property
    def best(self) -> dict[str, Any]:
        """The row with the best score. Of equals, the later has seen more."""
        choose = max if self.metric in TRANSLATION_METRICS else min
        return choose(reversed(self.log), key=lambda row: row[f"valid_{self.metric}"])


def describe_scores(row: dict[str, Any]) -> str:
    """The validation scores in a row of the log, such as `CER 9.10%  WER 30.00%`."""
    scores = {key.removeprefix("valid_"): row[key] for key in row if key.startswith("valid_")}
    return "  ".join(
        f"{TRANSLATION_METRICS[metric]} {value:.1f}"
        if metric in TRANSLATION_METRICS
        else f"{metric.upper()} {value:.2%}"
        for metric, value in scores.items()
    )
