"""A progress bar on standard error, when that is a terminal."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from asr.batch.run import Progress, ProgressCallback

if TYPE_CHECKING:
    import rich.progress


@contextmanager
def progress_bar() -> Iterator[ProgressCallback]:
    """It appears with the first report: after any download's own bar, and only if there is work."""
    with ExitStack() as stack:
        started = cache(lambda: stack.enter_context(_new_bar()))

        def show(progress: Progress) -> None:
            if not sys.stderr.isatty():
                return
            share = progress.seconds and min(progress.seconds / _stated_seconds(progress.path), 1)
            bar = started()
            bar.update(
                bar.task_ids[0],
                completed=progress.done + share,
                total=progress.total,
                description=progress.path.name,
            )

        yield show


def _new_bar() -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=600,  # Reports can be minutes apart.
        redirect_stdout=sys.stdout.isatty(),
    )
    bar.add_task("")
    return bar


@cache
def _stated_seconds(path: Path) -> float:
    from asr.audio import stated_duration

    return stated_duration(path) or math.inf
