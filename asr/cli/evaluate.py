"""`asr evaluate`"""

import os
from pathlib import Path
from typing import Any

import click

from asr.cli.flags import given
from asr.cli.model_options import model_options
from asr.cli.score_options import score_options
from asr.cores import is_under_torchrun


@click.command(short_help="Score a model on a manifest.")
@click.argument("manifest", type=click.Path(path_type=Path))
@click.option("--model", required=True, help="A checkpoint, a model's name or a hub id.")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for hypotheses.jsonl and report.html.",
)
@score_options
@model_options
def evaluate(alignments: bool, as_json: bool, **flags: Any) -> None:
    """Transcribe or translate a manifest, as the model was trained to, and score the result.

    Without --language, a row is decoded in its own `language` if the model knows it.
    """
    from rich.console import Console
    from rich.progress import Progress

    from asr.cli.score_display import show
    from asr.evaluation.evaluate import evaluate
    from asr.hardware import tune_process

    tune_process(threads=flags["threads"])
    console = Console(stderr=True)
    is_main = not is_under_torchrun() or os.environ.get("RANK") == "0"
    with Progress(
        console=console, transient=True, disable=not (console.is_terminal and is_main)
    ) as bar:
        task = bar.add_task("Transcribing", total=None)
        evaluation = evaluate(
            progress=lambda done, total: bar.update(task, completed=done, total=total),
            distributed=is_under_torchrun(),
            **given(flags),
        )
    if is_main:
        show(evaluation, alignments=alignments, as_json=as_json)
