"""`asr serve`"""

import logging
import signal
from pathlib import Path
from typing import Any

import click

from asr.cli.extras import require_extra
from asr.cli.model_options import load_model, model_option, model_options
from asr.server.settings import Limits, Settings

logger = logging.getLogger(__name__)

POSITIVE = click.FloatRange(0, min_open=True)


@click.command()
@model_option
@click.option("--host", default="127.0.0.1", help="Any but a loopback address needs an API key.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes a free one.")
@click.option("--api-key", envvar="ASR_API_KEY", show_envvar=True, help="What clients must send.")
@click.option("--max-megabytes", type=POSITIVE, default=Limits.megabytes, help="Of one request.")
@click.option("--max-minutes", type=POSITIVE, default=Limits.minutes, help="Of one recording.")
@click.option("--max-requests", type=click.IntRange(1), default=Limits.requests, help="At a time.")
@model_options
def serve(
    model: str,
    host: str,
    port: int,
    api_key: str | None,
    max_megabytes: float,
    max_minutes: float,
    max_requests: int,
    **flags: Any,
) -> None:
    """Serve a model with OpenAI's audio API, and a page for it at /.

    The flags from --language on are defaults for whatever a request leaves open.
    """
    require_extra("server")
    from asr.server.access import listen

    with listen(host, port, api_key) as listener:
        from asr.server.running import Server

        recognizer, options = load_model(model, flags)
        limits = Limits(max_megabytes, max_minutes, max_requests)
        settings = Settings(_public_name(model), api_key, limits, options)
        server = Server(recognizer, settings, listener)

        def stop(number: int, _: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # A second one does not wait.
            server.stop()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        logger.info(f"Serving {settings.model_name} at {server.url}")
        server.run()


def _public_name(model: str) -> str:
    """Clients are not told where a model's folder is."""
    folder = Path(model).expanduser()
    if not folder.exists():
        return model
    folder = folder.resolve()
    return folder.parent.name if folder.name == "model" else folder.name
