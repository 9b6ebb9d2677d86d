"""`asr.serve`. It imports the server's packages only when it is called, since they are an extra."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asr.extras import require_extra
from asr.families.hub import DEFAULT_MODEL
from asr.server.settings import DEFAULT_HOST, DEFAULT_PORT, Limits, Settings

if TYPE_CHECKING:
    from asr.server.running import Server
    from asr.transcription.recognizer import Recognizer


def serve(
    model: "str | os.PathLike[str] | Recognizer" = DEFAULT_MODEL,
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    api_key: str | None = None,
    max_megabytes: float = Limits.megabytes,
    max_minutes: float = Limits.minutes,
    max_requests: int = Limits.requests,
    name: str | None = None,
    on_ready: "Callable[[Server], object] | None" = None,
    **options: Any,
) -> None:
    """Serve a model with OpenAI's audio API, and a page for it at /, until it is stopped.

    `model` is what `asr.load` takes or returns, and `name` is what clients see it called. Any but
    a loopback `host` needs an `api_key`, and `port` 0 takes a free one. The `options` are those of
    `asr.load`, and those of `Recognizer.transcribe` as defaults for what a request leaves open.

    `on_ready` is called with the server once it accepts connections. The server has a `url`, and a
    `stop()` that any thread may call. KeyboardInterrupt stops it too, and is raised again.
    """
    require_extra("server")
    from asr.server.access import listen

    limits = Limits(max_megabytes, max_minutes, max_requests)
    with listen(host, port, api_key) as listener:  # A taken port shows before a model is loaded.
        from asr.server.running import Server
        from asr.transcription.options import resolve_options
        from asr.transcription.recognizer import load

        if isinstance(model, str | os.PathLike):
            keywords = inspect.signature(load).parameters.keys() & options.keys()
            name = name or _public_name(model)
            model = load(model, **{key: options.pop(key) for key in keywords})
        with model.running():
            defaults = resolve_options(model.model, options)
        # The n-gram as it was read, so that no request opens its file or is told the file's name
        options |= {"lm": defaults.lm, "task": defaults.task}
        server = Server(model, Settings(name or "asr", api_key, limits, options), listener)
        model.preload(defaults)
        if on_ready:
            on_ready(server)
        server.run()


def _public_name(model: str | os.PathLike[str]) -> str:
    """Clients are not told where a model's folder is."""
    folder = Path(model).expanduser()
    if not folder.exists():
        return str(model)
    folder = folder.resolve()
    return folder.parent.name if folder.name == "model" else folder.name
