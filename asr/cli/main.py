"""The `asr` command. Each subcommand's module keeps its heavy imports inside the function."""

import io
import logging
import sys
from typing import Any

import click

from asr.cli.align import align
from asr.cli.evaluate import evaluate
from asr.cli.export import export
from asr.cli.plot import plot
from asr.cli.prepare import prepare
from asr.cli.score import score
from asr.cli.serve import serve
from asr.cli.train import train
from asr.cli.transcribe import transcribe
from asr.errors import AsrError


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except AsrError as error:
            raise click.ClickException(str(error)) from error


class StandardError(logging.Handler):
    """Looks the stream up at each message, so that a progress display can print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), err=True)


@click.group(
    cls=Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
        "token_normalize_func": lambda name: name.replace("_", "-"),
    },
)
@click.version_option(package_name="asr-toolkit")
def main() -> None:
    """Train speech recognition, transcribe recordings and score the result."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows is not UTF-8 by default.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("asr")
    logger.handlers = [StandardError()]
    logger.setLevel(logging.INFO)


main.add_command(align)
main.add_command(evaluate)
main.add_command(export)
main.add_command(plot)
main.add_command(prepare)
main.add_command(score)
main.add_command(serve)
main.add_command(train)
main.add_command(transcribe)
