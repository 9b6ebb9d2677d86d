"""How far a run has come and has left to go, and how that is shown."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import rich.console
import rich.progress

from asr.metrics.translation import NAMES as TRANSLATION_METRICS
from asr.training.config import TrainingConfig

logger = logging.getLogger(__name__)

# Starting and leaving the interpreter, which the run's own clock does not see.
EXIT_SECONDS = 4
CURVES = ("loss", "valid_", "learning_rate")
# A run is undertrained if it had less than this share of its epochs, unless its error rate is low.
ENOUGH_EPOCHS_SHARE, LOW_ERROR_RATE = 0.5, 0.05
# A model that gets this share of the characters wrong has not learned to follow the speech.
UNLEARNED_CER = 0.6


@dataclass
class EpochTotals:
    """Sums over the epoch under way."""

    loss: float = 0.0
    tokens: int = 0
    audio_seconds: float = 0.0
    train_seconds: float = 0.0
    skipped_steps: int = 0


@dataclass
class Progress:
    """All that resuming needs, apart from the optimizer's tensors."""

    metric: str  # What makes one epoch better than another
    epoch: int = 1
    step_in_epoch: int = 0  # Of the next step, from 0
    steps: int = 0
    seconds: float = 0.0  # Of wall time, with that before the run was resumed
    setup_seconds: float = 0.0  # The part of that before the first step
    finished: bool = False
    totals: EpochTotals = field(default_factory=EpochTotals)
    log: list[dict[str, Any]] = field(default_factory=list)  # A row for each epoch so far
    lost_epochs: int = 0  # So many of the first cannot be the best, as their weights were deleted
    # The best checkpoint's search: what it was tuned for, its weights and its validation scores
    search: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "Progress":
        names_in_0_1 = {"place": "step_in_epoch", "tally": "totals"}
        fields = {names_in_0_1.get(name, name): value for name, value in saved.items()}
        return cls(**{**fields, "totals": EpochTotals(**fields["totals"])})

    @property
    def best(self) -> dict[str, Any]:
        """The row with the best score. Of equals, the later has seen more."""
        rows = reversed(self.log[self.lost_epochs :])
        return min(rows, key=lambda row: as_loss(row, self.metric))

    @property
    def loss(self) -> float:
        """The finished checkpoint's validation score, with the sign that makes lower better."""
        return as_loss(self.search or self.best, self.metric)


def as_loss(row: Mapping[str, Any], metric: str) -> float:
    return float(row[f"valid_{metric}"] * (-1 if metric in TRANSLATION_METRICS else 1))


class Schedule:
    """A run ends with its last epoch or its time limit, whichever comes first."""

    def __init__(self, config: TrainingConfig, started: float, spare_share: float = 0.0) -> None:
        """`started` is when the run began by `time.monotonic`, had it never been stopped."""
        self.config = config
        self.started = started
        self.limit_seconds = 60 * (config.max_minutes or 0) * (1 - spare_share)
        self.setup_seconds = 0.0  # Before the run's very first step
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
            usable = self.limit_seconds - self.setup_seconds - self.closing_seconds
            by_time = (self.elapsed_seconds - self.setup_seconds) / max(usable, 1e-3)
        return min(1.0, max(by_epochs, by_time))


class Display:
    def __init__(self, bar: rich.progress.Progress, board: Any) -> None:
        self.bar = bar
        self.board = board
        self.task = bar.add_task("starting", total=1)

    def show_step(self, progress: Progress, fraction: float) -> None:
        totals = progress.totals
        status = (
            f"epoch {progress.epoch}  loss {totals.loss / max(1, totals.tokens):.3f}  "
            f"{totals.audio_seconds / max(totals.train_seconds, 1e-3):.0f}x real time  "
            f"{_time_left(progress, fraction)}"
        )
        self.bar.update(self.task, completed=fraction, description=status)

    def show_epoch(self, progress: Progress, fraction: float, example: tuple[str, str]) -> None:
        row = progress.log[-1]
        skipped = row["skipped_steps"]
        logger.info(
            f"epoch {row['epoch']}  loss {row['loss']:.3f}  "
            f"valid {describe_scores(row)}  "
            f"{_time_left(progress, fraction)}"
            + ("  (best)" if row is progress.best else "")
            + (f"  ({skipped} steps skipped)" if skipped else "")
            + f"\n   reference: {example[0][:86]}\n  hypothesis: {example[1][:86]}"
        )
        if self.board is not None:
            for name, value in row.items():
                if name.startswith(CURVES):
                    self.board.add_scalar(name, value, row["epoch"])
            self.board.flush()


@contextmanager
def open_display(folder: Path, first_epoch: int, *, visible: bool) -> Iterator[Display]:
    console = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(
        rich.progress.BarColumn(bar_width=24),
        rich.progress.TextColumn("{task.description}"),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not (visible and console.is_terminal),
    )
    with ExitStack() as stack:
        board = None
        if visible and find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            writer = SummaryWriter(folder / "tensorboard", purge_step=first_epoch)
            board = stack.enter_context(writer)
        yield Display(stack.enter_context(bar), board)


def report_end(progress: Progress, config: TrainingConfig, usual_epochs: int | None) -> None:
    """Name the best epoch and, if the model is not ready for use, say why and what to try.

    A cascade's translator has no `usual_epochs`, and the flags that would be named are not its own.
    """
    best, epochs = progress.best, len(progress.log)
    logger.info(f"Finished. Epoch {best['epoch']} was best: {describe_scores(best)}")
    cer = best.get("valid_cer")
    if usual_epochs is None or (cer is not None and cer < LOW_ERROR_RATE):
        return
    can_start_from = not (config.start_from or config.model.streaming)
    if epochs < ENOUGH_EPOCHS_SHARE * usual_epochs:
        limit, remedy = "--epochs", f"--epochs {usual_epochs}"
        if config.max_minutes and epochs != config.epochs:
            limit, remedy = "the time limit", "a higher --max-minutes"
        logger.warning(
            f"The model is undertrained: {limit} allowed {epochs} of the {usual_epochs} or so "
            f"epochs that a corpus of this size needs. Run the command again with {remedy} to "
            "carry on"
            + (", or start from a trained model with --from small." if can_start_from else ".")
        )
    elif cer is not None and cer > UNLEARNED_CER:
        logger.warning(
            f"The model is undertrained: it gets {cer:.0%} of the characters wrong. Check that "
            "each text matches its audio, and try more speech, more --epochs, "
            + ("a trained model to start --from, " if can_start_from else "")
            + "or another optimizer.learning_rate."
        )


def describe_scores(row: dict[str, Any]) -> str:
    """The validation scores in a row of the log, such as `CER 9.10%  WER 30.00%`."""
    scores = {key.removeprefix("valid_"): row[key] for key in row if key.startswith("valid_")}
    return "  ".join(
        f"{TRANSLATION_METRICS[metric]} {value:.1f}"
        if metric in TRANSLATION_METRICS
        else f"{metric.upper()} {value:.2%}"
        for metric, value in scores.items()
    )


def _time_left(progress: Progress, fraction: float) -> str:
    seconds = (progress.seconds - progress.setup_seconds) * (1 - fraction) / max(fraction, 1e-9)
    return f"{timedelta(seconds=round(seconds))} left"
