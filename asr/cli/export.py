"""`asr export`"""

from pathlib import Path

import click

import asr


@click.command(short_help="Write a fine-tuned Whisper for other runtimes.")
@click.argument("model")
@click.option("--output", required=True, type=Path, help="The folder to write.")
@click.option("--half", is_flag=True, help="Store float16, which takes half the space.")
@click.option("--overwrite", is_flag=True, help="Replace another model or edited files there.")
def export(model: str, output: Path, half: bool, overwrite: bool) -> None:
    """Write a fine-tuned Whisper in the Hugging Face layout, for other runtimes.

    MODEL is a run of `asr train --keep-decoder`, a checkpoint from it, or any other Whisper.
    """
    click.echo(asr.export(model, output, half, overwrite=overwrite))
