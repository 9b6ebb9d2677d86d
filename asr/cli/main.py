"""The `asr` command. Each subcommand's module keeps its heavy imports inside the function."""

import errno
import io
import logging
import sys
from collections import Counter
from typing import Any

import click

from asr.cli.align import align
from asr.cli.evaluate import evaluate
from asr.cli.export import export
from asr.cli.listen import listen
from asr.cli.plot import plot
from asr.cli.prepare import prepare
from asr.cli.review import review
from asr.cli.score import score
from asr.cli.serve import serve
from asr.cli.train import train
from asr.cli.transcribe import transcribe, without_whisper_spellings
from asr.errors import AsrError


class Commands(click.Group):
    def main(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super().main(*arguments, **keywords)
        except OSError as error:
            # Trouble with a named file is an AsrError by now, which leaves standard output.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            where = error.filename or "the output"
            click.echo(f"Error: {where} cannot be written: {error.strerror}", err=True)
            sys.stdout = None  # Python would try what is left in it again, and print a traceback.
            sys.exit(1)

    def resolve_command(
        self, context: click.Context, words: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(context, words)
        if command is transcribe:
            words = without_whisper_spellings(words)
        if command and not context.resilient_parsing:
            _refuse_repeats(click.Context(command, context, name, resilient_parsing=True), words)
        return name, command, words

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except AsrError as error:
            raise click.ClickException(str(error)) from error
        finally:
            if sys.stdout:
                sys.stdout.flush()  # While a failure can still be reported


def _refuse_repeats(context: click.Context, words: list[str]) -> None:
    """Left to click, all but the last value of a flag would be dropped without a word."""
    command = context.command
    _, rest, order = command.make_parser(context).parse_args(list(words))
    for flag, count in Counter(order).items():
        if count > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
            name = flag.opts[0]
            raise click.UsageError(f"{name} was given {count} times, and takes one value", context)
    if isinstance(command, click.Group) and rest and (inner := command.commands.get(rest[0])):
        _refuse_repeats(click.Context(inner, context, rest[0], resilient_parsing=True), rest[1:])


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
main.add_command(listen)
main.add_command(plot)
main.add_command(prepare)
main.add_command(review)
main.add_command(score)
main.add_command(serve)
main.add_command(train)
main.add_command(transcribe)
