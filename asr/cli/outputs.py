"""The flags that say what is written where."""

from pathlib import Path

import click

from asr.cli.flags import Decorator, flag_group
from asr.errors import AsrError
from asr.formats import FORMATS, find_formats


def _formats(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    try:
        return [each.extension for each in find_formats(values)]
    except AsrError as error:
        raise click.BadParameter(f"{error}, and all") from error


def output_options(default: str) -> Decorator:
    return flag_group(
        click.option(
            "--output-format",
            "-f",
            "formats",
            multiple=True,
            default=[default],
            callback=_formats,
            metavar="FORMATS",
            help=f"Any of {', '.join(FORMATS)}, with commas between them, or all. One is printed; "
            "several go to files in the current folder.",
        ),
        click.option(
            "--output-dir",
            "-o",
            type=click.Path(file_okay=False, path_type=Path),
            help="Write DIR/<stem>.<format> instead. Finished files are skipped.",
        ),
        click.option("--overwrite", is_flag=True, help="Replace output files that are there."),
    )


def output_folder(output_dir: Path | None, formats: list[str]) -> Path | None:
    """None is standard output."""
    if output_dir is None and len(formats) > 1:
        click.echo("Several formats cannot be printed, so they go to the current folder", err=True)
        return Path()
    return output_dir
