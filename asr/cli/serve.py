"""`asr serve`"""

import logging
import signal
from typing import TYPE_CHECKING, Any

import click

from asr.cli.model_options import model_option, model_options
from asr.server import serving
from asr.server.settings import DEFAULT_HOST, DEFAULT_PORT, Limits

if TYPE_CHECKING:
    from asr.server.running import Server

logger = logging.getLogger(__name__)

POSITIVE = click.FloatRange(0, min_open=True)


@click.command()
@model_option
@click.option("--host", default=DEFAULT_HOST, help="Any but a loopback address needs an API key.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, help="0 takes a free one."
)
@click.option("--api-key", envvar="ASR_API_KEY", show_envvar=True, help="What clients must send.")
@click.option("--max-megabytes", type=POSITIVE, default=Limits.megabytes, help="Of one request.")
@click.option(
    "--max-minutes", type=POSITIVE, default=Limits.minutes, help="Of one recording or live stream."
)
@click.option("--max-requests", type=click.IntRange(1), default=Limits.requests, help="At a time.")
@model_options
def serve(model: str, **flags: Any) -> None:
    """Serve a model with OpenAI's audio API, and a page for it at /.

    The flags from --language on are defaults for whatever a request leaves open. A request's route
    decides its task, so --task only sets the page's first choice, and which task --lm is for.
    """
    from asr.hardware import tune_process

    tune_process(threads=flags["threads"])
    given = {key: value for key, value in flags.items() if value is not None}
    serving.serve(model, on_ready=_take_over_signals, **given)


def _take_over_signals(server: "Server") -> None:
    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one does not wait.
        server.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    logger.info(f"Serving {server.model_name} at {server.url}")
