"""`asr score`"""

from pathlib import Path
from typing import Any

import click

from asr.cli.score_options import score_options

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("reference", type=FILE)
@click.argument("hypothesis", type=FILE, required=False)
@score_options
@click.option(
    "--format",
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
def score(alignments: bool, as_json: bool, **flags: Any) -> None:
    """Score any system's output against references.

    A manifest that holds both `text` and `pred_text` needs no HYPOTHESIS.
    """
    from asr.cli.score_display import show
    from asr.evaluation.score_files import score_files

    show(score_files(**flags), alignments=alignments, as_json=as_json)
