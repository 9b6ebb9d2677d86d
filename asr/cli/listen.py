"""`asr listen`"""

import json
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from asr import limits
from asr.batch.run import warn_of_missing
from asr.cli.flags import was_given
from asr.cli.model_options import load_model, model_option, model_options

if TYPE_CHECKING:
    from asr.transcription.live import LiveUpdate

logger = logging.getLogger(__name__)

Show = Callable[["LiveUpdate"], None]


@click.command()
@click.argument("source", required=False, type=click.Choice(["-"]), metavar="[-]")
@model_option
@click.option("--json", "as_json", is_flag=True, help="An object a line, partial text included.")
@click.option("--microphone", metavar="N|NAME", help="Which input.  [default: the system's]")
@click.option(
    "--sample-rate",
    type=click.IntRange(limits.LOWEST_SAMPLE_RATE, limits.HIGHEST_SAMPLE_RATE),
    default=16_000,
    help="That of standard input.",
)
@model_options
def listen(
    source: str | None,
    model: str,
    as_json: bool,
    microphone: str | None,
    sample_rate: int,
    **flags: Any,
) -> None:
    """Write down speech while it is spoken, until Ctrl-C.

    It comes from the microphone or, with -, from standard input as mono 16-bit PCM. A pause of
    --vad-min-silence, which is here 0.7 by default, ends an utterance and makes its text final.
    """
    from asr.audio import capture
    from asr.transcription.transcript import Transcript

    if (microphone is not None) if source else was_given("sample_rate"):
        raise click.UsageError("--sample-rate goes with -, and --microphone without it")
    if source and sys.stdin.isatty():
        raise click.UsageError("standard input is a terminal; pipe PCM into it, or leave out -")
    if source:
        opened = capture.from_pipe(sys.stdin.buffer, sample_rate)
    else:
        opened = capture.from_microphone(
            int(microphone) if microphone and microphone.isdecimal() else microphone
        )
    with opened as (backlog, start):
        recognizer, options = load_model(model, flags)
        # Nobody would see partial text in a file or a pipe.
        quiet = {} if as_json or sys.stdout.isatty() else {"partial_seconds": None}
        live = recognizer.listen(sample_rate=backlog.rate, **quiet, **options)
        with _ended_by_signals(backlog.end), _printer(as_json) as show:

            def report(updates: list["LiveUpdate"]) -> None:
                while backlog.overflows:
                    when = backlog.overflows.popleft()
                    logger.warning(f"Warning: the microphone dropped some audio at {when:.1f} s")
                for update in updates:
                    show(update)
                    faults = Transcript(
                        (), None, update.end, update.missing, doubtful=update.doubtful
                    )
                    warn_of_missing("the stream", faults)

            start()
            if not source:
                logger.info("Listening. Ctrl-C stops.")
            for block in backlog.blocks():
                report(live.feed(block))
            report(live.finish())
        if backlog.error:
            raise backlog.error


@contextmanager
def _ended_by_signals(end: Callable[[], None]) -> Iterator[None]:
    """The first lets the text catch up, and a second one does not wait."""

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        end()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _printer(as_json: bool) -> Iterator[Show]:
    if as_json or not sys.stdout.isatty():
        yield _print_json if as_json else _print_text
        return
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False, transient=True) as display:

        def show(update: "LiveUpdate") -> None:
            display.update(Text("" if update.is_final else update.text, "dim"), refresh=True)
            if update.is_final and update.text:
                display.console.print(Text(update.text), soft_wrap=True)

        yield show


def _print_json(update: "LiveUpdate") -> None:
    fields = {name: getattr(update, name) for name in ("text", "start", "end", "is_final")}
    click.echo(json.dumps(fields, ensure_ascii=False))


def _print_text(update: "LiveUpdate") -> None:
    if update.is_final and update.text:
        click.echo(update.text)
