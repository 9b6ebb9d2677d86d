"""`asr plot`"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asr.cli.flags import flag_group
from asr.cli.model_options import load_model, model_option, model_options
from asr.extras import require_extra

if TYPE_CHECKING:
    from asr.plotting.watching import Kind

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


def _picture(_: click.Context, __: click.Parameter, path: Path) -> Path:
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise click.BadParameter(f"{path} must end in one of {', '.join(PICTURE_SUFFIXES)}")
    require_extra("plot")
    return path


def _seconds(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter(f"must be 0 or more seconds, not {value}")
    return value


output_option = click.option(
    "--output", "-o", required=True, type=Path, callback=_picture, help="A PNG, SVG or PDF file."
)
recording_options = flag_group(
    click.argument("audio", type=Path),
    output_option,
    model_option,
    click.option("--offset", default=0.0, callback=_seconds, help="Where to start, in seconds."),
    click.option(
        "--duration", type=float, callback=_seconds, help="Seconds to show.  [default: up to 30]"
    ),
    model_options,
)


@click.group()
def plot() -> None:
    """Draw a recording, a model's insides or a training run."""


@plot.command()
@recording_options
def spectrogram(
    audio: Path, output: Path, model: str, offset: float, duration: float | None, **flags: Any
) -> None:
    """The log-mel spectrogram, under the words that the model hears."""
    from asr.audio import Clip
    from asr.plotting.spectrogram import plot_spectrogram

    recognizer, options = load_model(model, flags)
    plot_spectrogram(recognizer, Clip(audio, offset, duration), options, output)


@plot.command()
@click.option("--kind", type=click.Choice(["cross", "encoder", "decoder"]), default="cross")
@click.option("--layer", type=click.IntRange(0), multiple=True, help="From 0; repeat for more.")
@click.option("--head", type=click.IntRange(0), multiple=True, help="From 0; repeat for more.")
@recording_options
def attention(
    audio: Path,
    output: Path,
    model: str,
    kind: "Kind",
    layer: tuple[int, ...],
    head: tuple[int, ...],
    offset: float,
    duration: float | None,
    **flags: Any,
) -> None:
    """Where each head of each layer looks."""
    from asr.audio import Clip
    from asr.plotting.attention import Selection, plot_attention

    recognizer, options = load_model(model, flags | {"exact": True})
    clip = Clip(audio, offset, duration)
    plot_attention(recognizer, clip, options, Selection(kind, layer, head), output)


@plot.command()
@output_option
@model_option
def positions(output: Path, model: str) -> None:
    """The positional encoding of the encoder and the decoder."""
    from asr.plotting.positions import plot_positions

    recognizer, _ = load_model(model, {"device": "cpu", "exact": True})
    plot_positions(recognizer.model, output)


@plot.command()
@click.argument("runs", nargs=-1, required=True, type=Path)
@output_option
def curves(runs: tuple[Path, ...], output: Path) -> None:
    """Loss, validation scores and learning rate, from the folders of `asr train`."""
    from asr.plotting.curves import plot_curves

    plot_curves(runs, output)
