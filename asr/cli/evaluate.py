"""`asr evaluate`"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from asr.batch.run import load_model
from asr.cli.model_options import model_options
from asr.cli.score_options import ScoreOptions, score_options


@click.command(short_help="Score a model on a manifest.")
@click.argument("manifest", type=click.Path(path_type=Path))
@click.option("--model", required=True, help="A checkpoint folder, or a Whisper model's name.")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for hypotheses.jsonl and report.html.",
)
@score_options
@model_options
def evaluate(manifest: Path, model: str, output: Path | None, **flags: Any) -> None:
    """Transcribe or translate a manifest, as the model was trained to, and score the result.

    Without --language, a row is decoded in its own `language` if the model knows it.
    """
    from rich.console import Console
    from rich.progress import track

    from asr.evaluation.predictions import Predictions

    options = ScoreOptions.take(flags)
    # Where the task is given, a manifest that does not suit it is refused without the wait.
    predictions = Predictions(manifest, flags["task"]) if flags["task"] else None
    recognizer, search = load_model(model, flags)
    task = flags["task"] or recognizer.model.task
    predictions = predictions or Predictions(manifest, task)
    options = options.for_task(task)
    finished = predictions.transcribe(recognizer, **search)
    total = len(predictions.utterances)
    for _ in track(finished, "Transcribing", total, console=Console(stderr=True)):
        pass
    for problem in predictions.problems:
        click.echo(problem, err=True)
    if output:
        predictions.write(output / "hypotheses.jsonl")
        options = replace(options, report=options.report or output / "report.html")
    options.present(f"{model} on {manifest.name}", predictions.pairs(), flags["device"])
    if predictions.problems:
        sys.exit(1)
