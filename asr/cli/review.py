"""`asr review`"""

import json
from dataclasses import asdict
from pathlib import Path

import click

from asr.formats.plain import cell
from asr.formats.timeline import clock, milliseconds


@click.command(short_help="List machine text to check, the least sure first.")
@click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option(
    "--minutes",
    type=click.FloatRange(0, min_open=True),
    help="List only this much speech.  [default: all]",
)
@click.option("--json", "as_json", is_flag=True, help="Print an object a line, not a table.")
def review(sources: tuple[Path, ...], minutes: float | None, as_json: bool) -> None:
    """List the segments that a model wrote and nobody has checked, the least sure first.

    Each SOURCE is an ELAN or TextGrid file from `asr transcribe`, or a folder of them. A segment
    leaves the list when its text is corrected, or when its status is changed to ok.
    """
    from asr.corpus.review import review

    found = review(sources, minutes=minutes)
    if not as_json:
        click.echo("confidence\tfile\tstart\tend\ttier\ttext")
    for segment in found.segments:
        if as_json:
            click.echo(json.dumps(asdict(segment), ensure_ascii=False, default=str))
        else:
            confidence = "" if segment.confidence is None else f"{segment.confidence:.3f}"
            times = (clock(milliseconds(time)) for time in (segment.start, segment.end))
            cells = [confidence, str(segment.path), *times, segment.tier, segment.text]
            click.echo("\t".join(map(cell, cells)))
    click.echo(found, err=True)
    if found.problems:
        raise SystemExit(1)
