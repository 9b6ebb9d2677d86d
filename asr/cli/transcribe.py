"""`asr transcribe`"""

import re
import sys
from pathlib import Path
from typing import Any

import click

from asr import limits
from asr.batch.run import LazyModel
from asr.batch.tiers import fill_tiers, is_annotated
from asr.batch.transcribing import transcribe_files
from asr.cli.flags import given, tier_channel_option, was_given
from asr.cli.model_options import (
    audio_track_option,
    load_model,
    model_option,
    model_options,
    speakers_option,
)
from asr.cli.outputs import output_folder, output_options
from asr.cli.progress import progress_bar
from asr.cores import is_under_torchrun

_WORD_TIMESTAMPS = re.compile(r"--word[-_]timestamps(?:=(?i:(true)|(false)))?")


def without_whisper_spellings(words: list[str]) -> list[str]:
    """Takes `--word_timestamps True`. As an optional value, it would swallow a file's name."""
    joined: list[str] = []
    for word in words:
        if joined and _WORD_TIMESTAMPS.fullmatch(pair := f"{joined[-1]}={word}"):
            joined[-1] = pair
        else:
            joined.append(word)
    plain = []
    for word in joined:
        if not (flag := _WORD_TIMESTAMPS.fullmatch(word)):
            plain.append(word)
        elif not flag[2]:
            plain.append(word.partition("=")[0])
    return plain


@click.command()
@click.argument("audio", nargs=-1, required=True)
@model_option
@output_options(default="txt")
@click.option("--word-timestamps", is_flag=True, help="Put each word and its times in the JSON.")
@click.option(
    "--n-best",
    type=click.IntRange(1, limits.BEAM_SIZE),
    help="Put this many hypotheses for each window in the JSON.",
)
@audio_track_option
@click.option("--mix-channels", is_flag=True, help="Even if each holds its own speaker.")
@speakers_option
@model_options
@click.option(
    "--tier",
    "tiers",
    multiple=True,
    help="The ELAN or TextGrid tiers whose segments get text, by name or as in 'tx@*'.",
)
@click.option("--new-tier", help="The new tier's name.  [default: asr, or asr-translation]")
@click.option(
    "--redo-unchecked",
    is_flag=True,
    help="In copies of ELAN or TextGrid files, replace the machine text that nobody has checked.",
)
@tier_channel_option
@click.option(
    "--audio-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where their recordings are, if neither linked nor beside them.",
)
def transcribe(
    audio: tuple[str, ...], model: str, output_dir: Path | None, formats: list[str], **flags: Any
) -> None:
    """Write down what is said in audio or video files.

    AUDIO is a file, a folder, or - for standard input. An ELAN or TextGrid file is copied with a
    new tier over its segments.
    """
    lazy, options = LazyModel(model, load_model), given(flags)
    names_tiers = options.keys() & {
        "tiers",
        "new_tier",
        "redo_unchecked",
        "tier_channels",
        "audio_dir",
    }
    with progress_bar() as progress:
        if names_tiers or all(is_annotated(Path(name)) for name in audio):
            if was_given("formats"):
                raise click.UsageError(
                    "a copy with a new tier keeps its format; omit --output-format"
                )
            if is_under_torchrun():
                raise click.UsageError("tiers are filled by one process; run this without torchrun")
            results = fill_tiers(lazy, audio, output_dir, progress=progress, **options)
        else:
            folder = output_folder(output_dir, formats)
            options["distributed"] = is_under_torchrun()
            results = transcribe_files(
                lazy, audio, folder, formats=formats, progress=progress, **options
            )
    sys.exit(1 if any(result.error for result in results) else 0)
