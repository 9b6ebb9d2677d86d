"""`asr score`"""

import sys
from pathlib import Path
from typing import Any

import click

from asr.cli.score_options import ScoreOptions, score_options

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("reference", type=FILE)
@click.argument("hypothesis", type=FILE, required=False)
@score_options
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["lines", "kaldi", "trn", "manifest", "stm"]),
    help="stm is STM against CTM.  [default: by extension, or else lines]",
)
@click.option(
    "--task",
    type=click.Choice(["transcribe", "translate"]),
    default="transcribe",
    help="To translate, a manifest's reference is its `translation`.",
)
@click.option("--baseline", type=FILE, help="Another system's hypotheses, for a paired test.")
@click.option("--device", help="cpu, cuda or cuda:N.  [default: the quicker for this input]")
def score(
    reference: Path,
    hypothesis: Path | None,
    file_format: str | None,
    baseline: Path | None,
    device: str | None,
    **flags: Any,
) -> None:
    """Score any system's output against references.

    A manifest that holds both `text` and `pred_text` needs no HYPOTHESIS.
    """
    from asr.evaluation.files import read_pairs
    from asr.evaluation.pairs import reference_field

    options = ScoreOptions.take(flags).for_task(flags["task"])
    field = reference_field(flags["task"])
    pairs, problems = read_pairs(reference, hypothesis, file_format, field)
    baseline_pairs = None
    if baseline:
        baseline_pairs, more_problems = read_pairs(reference, baseline, file_format, field)
        problems += more_problems
    for problem in dict.fromkeys(problems):
        click.echo(problem, err=True)
    title = f"{hypothesis.name} against {reference.name}" if hypothesis else reference.name
    options.present(title, pairs, device, baseline_pairs)
    if problems:
        sys.exit(1)
