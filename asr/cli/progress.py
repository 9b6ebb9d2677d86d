"""A progress bar on standard error, when that is a terminal."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from asr.errors import AudioError
from asr.transcription.transcript import Update

Watcher = Callable[[Update], Update]


@contextmanager
def progress_bar(paths: Sequence[Path]) -> Iterator[Watcher]:
    """Yields a function that passes on each update. There is a path for each source."""
    if not sys.stderr.isatty():
        yield lambda update: update
        return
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
        speed_estimate_period=600,  # Updates can be minutes apart.
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task(paths[0].name, total=len(paths))
    length = cache(_stated_seconds)

    def watch(update: Update) -> Update:
        path = paths[update.place]
        is_last = update.transcript or update.error
        share = 1 if is_last else min(update.seconds / length(path), 1)
        bar.update(task, completed=update.place + share, description=path.name)
        return update

    with bar:
        yield watch


def _stated_seconds(path: Path) -> float:
    import av

    from asr.audio.ffmpeg import open_file

    try:
        with open_file(path) as container:
            return (container.duration or float("inf")) / av.time_base
    except AudioError:
        return float("inf")
