"""Draw error rate against speed, from the transcription benchmark's row for choosing a model.

python -m scripts.benchmarks.transcription CORPORA --only choosing --json rows.json ...
python -m scripts.benchmarks.plot_models rows.json docs/models.svg
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from scripts.benchmarks.transcription import CHOOSING

# The page shows through, so every colour has to stand out from both white and black.
INK = "#787f87"
MARKS = {
    "asr": ("o", "#2f81f7"),
    "openvino": ("s", "#d9730d"),
    "onnx-asr": ("D", "#2da44e"),
    "faster-whisper": ("^", "#bf5af2"),
    "transformers": ("v", INK),
}
STYLE = {
    "svg.fonttype": "none",  # Text stays text, which keeps the file small.
    "svg.hashsalt": "",
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(
        ["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], INK
    ),
}
WHISPERS = "tiny", "base", "small"


def draw(rows: list[dict]) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    by_contender, by_model = defaultdict(list), defaultdict(list)
    for row in rows:
        point = row["times_real_time"], 100 * row["error_rate"]
        by_contender[row["contender"]].append(point)
        by_model[row["model"]].append(point)
    for model, points in by_model.items():
        axes.plot(*zip(*sorted(points), strict=True), color=INK, linewidth=0.6)
        name = f"whisper-{model}" if model in WHISPERS else model
        axes.annotate(name, max(points), xytext=(8, 0), textcoords="offset points", va="center")
    for contender, points in by_contender.items():
        marker, color = MARKS[contender]
        axes.plot(*zip(*points, strict=True), marker, color=color, label=contender)
    slowest, fastest = axes.get_xlim()
    axes.set(xlim=(slowest, 1.7 * fastest), ylim=(0, None))  # With room for the last name
    axes.set_xlabel(f"Times real time on {rows[0]['threads']} CPU threads (right is faster)")
    axes.set_ylabel("Word error rate on LibriSpeech, %")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper left", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=Path, help="from the benchmark's --json")
    parser.add_argument("output", type=Path, help="an SVG file")
    options = parser.parse_args()
    rows = [row for row in json.loads(options.rows.read_bytes()) if row["work"] == CHOOSING]
    if not rows:
        sys.exit(f"{options.rows}: has no row named {CHOOSING!r}")
    with matplotlib.rc_context(STYLE):
        draw(rows).savefig(options.output, transparent=True, metadata={"Date": None})


if __name__ == "__main__":
    main()
