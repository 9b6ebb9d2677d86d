"""The flags of every command that decodes: which model, where it runs and how it searches."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from asr import limits
from asr.batch import run
from asr.cli.flags import flag_group
from asr.families.hub import DEFAULT_MODEL
from asr.text.languages import language_code

model_option = click.option(
    "--model",
    default=DEFAULT_MODEL,
    help="A checkpoint, a name such as small or parakeet, or a hub id. auto follows the language.",
)
device_option = click.option(
    "--device", help="cpu, cuda, cuda:N or mps.  [default: CUDA if present]"
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, limits.THREADS),
    help="CPU threads.  [default: one for each core]",
)


def _comma_separated(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    items = (item.strip() for value in values for item in re.split("[,，、]", value))
    return [item for item in items if item]


model_options = flag_group(
    click.option(
        "--language",
        type=language_code,
        metavar="TEXT",
        help="The spoken language, such as en, zh-TW or German.  [default: detected]",
    ),
    click.option(
        "--languages",
        multiple=True,
        callback=_comma_separated,
        help="Detect only among these, such as de,en.",
    ),
    click.option(
        "--hotwords",
        multiple=True,
        callback=_comma_separated,
        help="Names and terms to spell this way, with commas between them.",
    ),
    click.option("--prompt", "--initial-prompt", help="Text whose words and style to follow."),
    click.option("--vad/--no-vad", default=True, help="Leave out what does not sound like speech."),
    click.option(
        "--vad-threshold",
        type=float,
        help="The probability from which a sound is speech. Lower keeps more.  [default: 0.5]",
    ),
    click.option(
        "--vad-min-silence",
        type=float,
        metavar="SECONDS",
        help="The shortest pause that is left out.  [default: 1]",
    ),
    click.option(
        "--vad-speech-pad",
        type=float,
        metavar="SECONDS",
        help="How much is kept around speech.  [default: 0.5, or 2 in a short clip]",
    ),
    click.option(
        "--task",
        type=click.Choice(["transcribe", "translate"]),
        help="Whisper translates into English.  [default: the model's own]",
    ),
    click.option(
        "--beam-size",
        type=click.IntRange(1, limits.BEAM_SIZE),
        help="1 is greedy search.  [default: 1 for Whisper, 10 for character models]",
    ),
    click.option(
        "--ctc-weight",
        type=click.FloatRange(0, 1),
        help="The CTC head's share of the score; 0 is the decoder alone.",
    ),
    click.option("--length-penalty", type=float, help="Higher values favour longer text."),
    click.option(
        "--lm",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        metavar="FILE.arpa[.gz]",
        help="A word or character n-gram, in place of the model's own. It implies a beam.",
    ),
    click.option(
        "--lm-weight",
        type=click.FloatRange(min=0),
        help="The n-gram's weight in the score; 0 leaves it out.",
    ),
    click.option(
        "--insertion-bonus",
        type=float,
        help="Added to the score for each of the n-gram's words or characters.",
    ),
    click.option("--temperature", type=click.FloatRange(min=0), help="Above 0, sample the text."),
    click.option("--seed", type=int, help="The seed for sampling.  [default: 0]"),
    click.option("--exact", is_flag=True, help="The reference path: float32 and full windows."),
    click.option(
        "--precision",
        type=click.Choice(["auto", "float32"]),
        help="float32 changes the arithmetic alone.  [default: auto, the fastest that is sound]",
    ),
    device_option,
    threads_option,
)


def load_model(name: run.StrPath, flags: Mapping[str, Any]) -> run.Loaded:
    """Unlike a call from Python, a command has its process to itself."""
    from asr.hardware import tune_process

    tune_process(threads=flags.get("threads"))
    return run.load_model(name, flags)


def _track(value: str) -> int | str:
    return int(value) if value.isdecimal() else language_code(value)


audio_track_option = click.option(
    "--audio-track",
    type=_track,
    metavar="N|LANGUAGE",
    help="Which of a file's audio tracks, from 1.  [default: the one that a player plays]",
)
speakers_option = click.option(
    "--speakers",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE.rttm",
    help="Who speaks when, from any diarizer.",
)
