"""`asr plot`"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asr.cli.flags import flag_group
from asr.cli.model_options import audio_track_option, load_model, model_option, model_options
from asr.extras import require_extra
from asr.output_files import OutputFiles

if TYPE_CHECKING:
    from asr.plotting.attention_maps import Kind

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


@contextmanager
def _drawing(
    output: Path, overwrite: bool, inputs: Sequence[Path], model: str = ""
) -> Iterator[None]:
    """A plot may replace one of its own kind and subject, whatever their other flags."""
    kind = click.get_current_context().info_name
    subjects = [str(path.resolve()) for path in inputs]
    if model:
        subjects.append(str(Path(model).resolve()) if Path(model).exists() else model)
    files = OutputFiles(f"plot {kind} of {', '.join(subjects)}", overwrite)
    files.claim([output], inputs)
    yield
    files.record(output)


picture_options = flag_group(
    click.option(
        "--output",
        "-o",
        required=True,
        type=Path,
        callback=_picture,
        help="A PNG, SVG or PDF file.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace it, whatever it holds."),
)
recording_options = flag_group(
    click.argument("audio", type=Path),
    picture_options,
    model_option,
    click.option("--offset", default=0.0, callback=_seconds, help="Where to start, in seconds."),
    click.option(
        "--duration", type=float, callback=_seconds, help="Seconds to show.  [default: up to 30]"
    ),
    audio_track_option,
    model_options,
)


@click.group()
def plot() -> None:
    """Draw a recording, a model's insides or a training run."""


@plot.command()
@recording_options
def spectrogram(
    audio: Path,
    output: Path,
    overwrite: bool,
    model: str,
    offset: float,
    duration: float | None,
    audio_track: int | str | None,
    **flags: Any,
) -> None:
    """The log-mel spectrogram, under the words that the model hears."""
    from asr.audio import Clip
    from asr.plotting.spectrogram import plot_spectrogram

    clip = Clip(audio, offset, duration, track=audio_track)
    with _drawing(output, overwrite, [audio], model):
        recognizer, options = load_model(model, flags)
        plot_spectrogram(recognizer, clip, options, output)


@plot.command()
@click.option("--kind", type=click.Choice(["cross", "encoder", "decoder"]), default="cross")
@click.option("--layer", type=click.IntRange(0), multiple=True, help="From 0; repeat for more.")
@click.option("--head", type=click.IntRange(0), multiple=True, help="From 0; repeat for more.")
@recording_options
def attention(
    audio: Path,
    output: Path,
    overwrite: bool,
    model: str,
    kind: "Kind",
    layer: tuple[int, ...],
    head: tuple[int, ...],
    offset: float,
    duration: float | None,
    audio_track: int | str | None,
    **flags: Any,
) -> None:
    """Where each head of each layer looks."""
    from asr.audio import Clip
    from asr.plotting.attention import Selection, plot_attention

    clip = Clip(audio, offset, duration, track=audio_track)
    with _drawing(output, overwrite, [audio], model):
        recognizer, options = load_model(model, flags | {"exact": True})
        plot_attention(recognizer, clip, options, Selection(kind, layer, head), output)


@plot.command()
@picture_options
@model_option
def positions(output: Path, overwrite: bool, model: str) -> None:
    """The positional encoding of the encoder and the decoder."""
    from asr.plotting.positions import plot_positions

    with _drawing(output, overwrite, [], model):
        recognizer, _ = load_model(model, {"device": "cpu", "exact": True})
        plot_positions(recognizer.writer(), output)


@plot.command()
@click.argument("runs", nargs=-1, required=True, type=Path)
@picture_options
def curves(runs: tuple[Path, ...], output: Path, overwrite: bool) -> None:
    """Loss, validation scores and learning rate, from the folders of `asr train`."""
    from asr.plotting.curves import plot_curves

    logs = [run / "log.jsonl" if run.is_dir() else run for run in runs]
    with _drawing(output, overwrite, logs):
        plot_curves(runs, output)
