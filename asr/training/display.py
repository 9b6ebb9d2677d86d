"""What a run shows: a progress bar, a line for each epoch, and TensorBoard's curves."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import rich.console
import rich.progress

from asr.training.progress import Progress, describe_scores

logger = logging.getLogger(__name__)

CURVES = ("loss", "valid_", "learning_rate")


class Display:
    def __init__(self, bar: rich.progress.Progress, board: Any) -> None:
        self.bar = bar
        self.board = board
        self.task = bar.add_task("starting", total=1)

    def show_step(self, progress: Progress, fraction: float) -> None:
        tally = progress.tally
        status = (
            f"epoch {progress.epoch}  loss {tally.loss / max(1, tally.tokens):.3f}  "
            f"{tally.audio_seconds / max(tally.train_seconds, 1e-3):.0f}x real time  "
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
            + f"\n  wanted: {example[0][:90]}\n   wrote: {example[1][:90]}"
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


def _time_left(progress: Progress, fraction: float) -> str:
    seconds = progress.seconds * (1 - fraction) / max(fraction, 1e-9)
    return f"{timedelta(seconds=round(seconds))} left"
