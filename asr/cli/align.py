"""`asr align`"""

import sys
from pathlib import Path
from typing import Any

import click

from asr.batch.aligning import align_file
from asr.batch.run import LazyModel
from asr.cli.flags import encoding_option, given
from asr.cli.model_options import (
    audio_track_option,
    load_model,
    model_option,
    model_options,
    speakers_option,
)
from asr.cli.outputs import output_folder, output_options
from asr.cli.progress import progress_bar


@click.command()
@click.argument("audio", type=click.Path(dir_okay=False, allow_dash=True))
@click.argument("text", type=Path)
@model_option
@output_options(default="json")
@encoding_option
@click.option(
    "--trust-text", is_flag=True, help="Take TEXT to be all that is said, whatever the model hears."
)
@audio_track_option
@speakers_option
@model_options
def align(
    audio: str, text: Path, model: str, output_dir: Path | None, formats: list[str], **flags: Any
) -> None:
    """Find when each word of a known text is spoken.

    AUDIO is a file, or - for standard input. TEXT is a plain text file. Lines that do not match
    the speech are listed on standard error.
    """
    lazy, folder = LazyModel(model, load_model), output_folder(output_dir, formats)
    with progress_bar() as progress:
        result = align_file(
            lazy, audio, text, folder, formats=formats, progress=progress, **given(flags)
        )
    sys.exit(1 if result.error else 0)
