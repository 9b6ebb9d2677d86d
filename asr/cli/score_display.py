"""A scorecard in the terminal."""

import json
import re
import shutil
import sys
from collections.abc import Iterator
from functools import lru_cache

import click
from rich.cells import cell_len

from asr.evaluation.scorecard import Scorecard, counted
from asr.metrics.alignment import Edit, Step

_COLOURS = {Edit.SUBSTITUTION: "yellow", Edit.DELETION: "red", Edit.INSERTION: "cyan"}
_FIGURE = re.compile(r"^\w+ +\S+")
_LABELS = ("REF  ", "HYP  ", "     ")


def show(scorecard: Scorecard, *, alignments: bool, as_json: bool) -> None:
    """Print it all, and exit with status 1 if some rows could not be used."""
    for problem in scorecard.problems:
        click.echo(_printable(str(problem)), err=True)
    if alignments:
        _print_alignments(scorecard, to_stderr=as_json)
    if as_json:
        click.echo(json.dumps(scorecard.to_json(), indent=2))
    else:
        *figures, conditions = str(scorecard).splitlines()
        for line in figures:
            click.echo(_FIGURE.sub(lambda figure: click.style(figure[0], bold=True), line))
        click.secho(conditions, dim=True)
    if scorecard.problems:
        sys.exit(1)


def _print_alignments(scorecard: Scorecard, to_stderr: bool) -> None:
    errors = scorecard.shown_errors
    gap = "" if errors.metric == "cer" else " "
    width = shutil.get_terminal_size().columns - len(_LABELS[0])
    for pair in sorted(scorecard.worst_first()):
        name = _printable(scorecard.pairs.references[pair].name)
        lines = [
            f"{click.style(name, bold=True)}  {counted(errors.counts_of(pair).errors, 'errors')}"
        ]
        for columns in _wrapped(errors.alignment(pair), len(gap), width):
            for label, cells in zip(_LABELS, zip(*columns, strict=True), strict=True):
                lines.append((label + gap.join(cells)).rstrip())
        click.echo("\n".join(lines) + "\n", err=to_stderr)


def _wrapped(steps: list[Step], gap: int, line_width: int) -> Iterator[list[list[str]]]:
    columns: list[list[str]] = []
    used = 0
    for step in steps:
        cells, width = _column(step)
        if columns and used + width > line_width:
            yield columns
            columns, used = [], 0
        columns.append(cells)
        used += width + gap
    yield columns


@lru_cache(maxsize=1 << 14)
def _column(step: Step) -> tuple[list[str], int]:
    """The two tokens and the edit's initial, padded to one width in terminal cells."""
    tokens = [_printable(token) for token in (step.reference, step.hypothesis)]
    # A combining mark on its own would sit on its neighbour.
    tokens = [f"◌{token}" if token and not cell_len(token) else token for token in tokens]
    width = max(map(cell_len, tokens))
    texts = [*(token or "*" * width for token in tokens), step.edit.name[0] if step.edit else ""]
    cells = [text + " " * (width - cell_len(text)) for text in texts]
    return [click.style(c, fg=_COLOURS[step.edit]) if step.edit else c for c in cells], width


def _printable(text: str) -> str:
    """A transcript must not be able to send the terminal a control sequence."""
    return "".join(character if character.isprintable() else "?" for character in text)
