"""A figure in the house style, and the file that it becomes."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from asr import atomic
from asr.plotting.fonts import families_for

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A dollar sign in a transcript is money.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.linewidth": 0.5,
    "figure.titlesize": 12,
    "savefig.dpi": 130,
}


@contextmanager
def canvas(path: Path, inches: tuple[float, float], texts: Iterable[str] = ()) -> Iterator[Figure]:
    """A figure that can show these texts, and that is saved when the block ends."""
    with matplotlib.rc_context(STYLE | {"font.family": families_for("".join(texts))}):
        figure = Figure(inches, layout="constrained")
        yield figure
        with atomic.replacing(path) as draft, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # Already said, with the cure
            figure.savefig(draft, format=path.suffix[1:].lower())
