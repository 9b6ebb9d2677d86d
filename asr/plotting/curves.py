"""The loss, validation scores and learning rate of training runs, by epoch."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from asr.errors import AsrError
from asr.plotting.canvas import canvas

Log = list[dict[str, Any]]

PANEL_INCHES = 5.5, 3.4
ERROR_RATES = ("cer", "wer", "mer")
SPELLINGS = {"chrf": "chrF", "bleu": "BLEU"} | {rate: rate.upper() for rate in ERROR_RATES}


def plot_curves(runs: Sequence[Path], output: Path) -> None:
    logs = {str(run): read_log(run) for run in runs}
    found = dict.fromkeys(key for log in logs.values() for row in log for key in row)
    keys = ["loss", *(key for key in found if key.startswith("valid_")), "learning_rate"]
    keys = [key for key in keys if any(_points(log, key) for log in logs.values())]
    if not keys:
        raise AsrError(f"{runs[0]}: its log has no loss or validation score")
    columns = len(keys) if len(keys) <= 3 else 2
    rows = math.ceil(len(keys) / columns)
    inches = PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows + 0.5
    with canvas(output, inches, [*logs, *keys]) as figure:
        for place, key in enumerate(keys, start=1):
            _draw_panel(figure.add_subplot(rows, columns, place), logs, key)
        lines = [Line2D([], [], color=f"C{number}") for number in range(len(logs))]
        figure.legend(lines, logs, loc="outside upper center", ncols=3, frameon=False)


def read_log(run: Path) -> Log:
    path = run / "log.jsonl" if run.is_dir() else run
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise AsrError(
            f"{path}: {error.strerror}; give the folder of an `asr train` run"
        ) from error
    log = []
    for number, line in enumerate(lines, start=1):
        try:
            row = json.loads(line)
            log.append(row | {"epoch": float(row["epoch"])})
        except (ValueError, TypeError, KeyError) as error:
            if line.strip():
                raise AsrError(f"{path}:{number}: not a row of a training log") from error
    if not log:
        raise AsrError(f"{path}: no epoch has finished yet")
    return log


def _draw_panel(axes: Axes, logs: Mapping[str, Log], key: str) -> None:
    for number, log in enumerate(logs.values()):
        if points := _points(log, key):
            axes.plot(*zip(*points, strict=True), ".-", color=f"C{number}", markersize=4)
    words = [SPELLINGS.get(word, word) for word in key.split("_")]
    axes.set(title=" ".join(words).replace("valid ", "validation "), xlabel="epoch")
    axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
    if key.endswith(ERROR_RATES):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if axes.dataLim.ymin < 1 < axes.dataLim.ymax:  # A babbling first epoch can score anything.
            axes.set_ylim(top=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)


def _points(log: Log, key: str) -> list[tuple[float, float]]:
    return [(row["epoch"], row[key]) for row in log if isinstance(row.get(key), int | float)]
