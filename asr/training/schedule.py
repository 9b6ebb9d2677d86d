"""Where a run stands between its start and its end, and the learning rate there."""

import time

from asr.training.config import OptimizerConfig, TrainingConfig

# Starting and leaving the interpreter, which the run's own clock does not see.
EXIT_SECONDS = 4


class Schedule:
    """A run ends with its last epoch or its time limit, whichever comes first."""

    def __init__(self, config: TrainingConfig, started: float) -> None:
        """`started` is when the run began by `time.monotonic`, had it never been stopped."""
        self.config = config
        self.started = started
        self.setup_seconds = 0.0  # Of the first sitting, before its first step
        # Kept back from the time limit for the last validation and save. At first a guess.
        self.closing_seconds = min(60.0, 3 * (config.max_minutes or 0))

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.started

    def allow_for_closing(self, seconds_taken: float) -> None:
        self.closing_seconds = EXIT_SECONDS + 1.5 * seconds_taken

    def fraction(self, epochs_done: float) -> float:
        """The share of the run that is over, from 0 to 1."""
        by_epochs = epochs_done / self.config.epochs if self.config.epochs else 0.0
        by_time = 0.0
        if self.config.max_minutes:
            usable = 60 * self.config.max_minutes - self.setup_seconds - self.closing_seconds
            by_time = (self.elapsed_seconds - self.setup_seconds) / max(usable, 1e-3)
        return min(1.0, max(by_epochs, by_time))


def learning_rate(fraction: float, config: OptimizerConfig) -> float:
    rise = fraction / config.warmup if config.warmup else 1.0
    fall = (1 - fraction) / config.decay if config.decay else 1.0
    return config.learning_rate * min(1.0, rise, fall)
