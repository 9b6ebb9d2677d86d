"""`asr train`"""

from pathlib import Path
from typing import Any

import click

from asr.cli.model_options import device_option, threads_option


@click.command()
@click.argument("config", required=False, type=Path)
@click.option("--train", "manifest", required=True, type=Path, help="The manifest to learn from.")
@click.option("--valid", type=Path, help="The manifest to judge by.  [default: a part of --train]")
@click.option("--output", required=True, type=Path, help="The run's folder.")
@click.option(
    "--task",
    type=click.Choice(["transcribe", "translate"]),
    help="Learn each row's `text` or its `translation`.  [default: transcribe]",
)
@click.option(
    "--from",
    "start_from",
    metavar="MODEL",
    help="Start from a checkpoint, or from the encoder of a Whisper such as base.",
)
@click.option(
    "--keep-decoder", is_flag=True, default=None, help="Fine-tune all of Whisper, with --from."
)
@click.option(
    "--frozen-layers", type=int, help="Leave this many of the encoder's first layers as they are."
)
@click.option("--language", help="The spoken language, such as nan.  [default: that of the rows]")
@click.option("--epochs", type=int, help="Passes over the corpus.  [default: by its size]")
@click.option("--max-minutes", type=float, help="Fit the whole schedule into this time.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, such as size=medium or model.dropout=0.2.",
)
@device_option
@threads_option
def train(
    config: Path | None,
    manifest: Path,
    valid: Path | None,
    output: Path,
    assignments: tuple[str, ...],
    device: str | None,
    threads: int | None,
    **flags: Any,
) -> None:
    """Train a model. The same command, run again, resumes.

    CONFIG is an optional TOML file. The best checkpoint is left in OUTPUT/model.
    """
    from asr.training import train as training
    from asr.training.config import read_settings

    settings = read_settings(config, assignments)
    settings |= {key: value for key, value in flags.items() if value is not None}
    model = training.train(
        manifest, output, valid=valid, settings=settings, device=device, threads=threads
    )
    click.echo(model)
