"""Putting the app on a socket."""

import socket
import threading

import uvicorn

from asr.server.app import create_app
from asr.server.realtime_events import MAX_MESSAGE_BYTES
from asr.server.settings import Settings
from asr.transcription.dynamic_batching import Engine
from asr.transcription.recognizer import Recognizer

# Requests that are under way when the server is stopped have this long to finish.
GRACE_SECONDS = 5


class _Config(uvicorn.Config):
    def configure_logging(self) -> None:
        """Levels and handlers are the host's to set."""


class Server:
    def __init__(self, recognizer: Recognizer, settings: Settings, listener: socket.socket) -> None:
        self.model_name = settings.model_name
        self.engine = Engine(recognizer, settings.limits.minutes * 60)
        self._listener = listener
        config = _Config(
            create_app(self.engine, settings),
            lifespan="off",
            ws="websockets-sansio",
            ws_max_size=int(min(MAX_MESSAGE_BYTES, settings.limits.megabytes * 1e6)),
            ws_per_message_deflate=False,
            # A pong can wait behind much audio. A session ends when it is idle instead.
            ws_ping_timeout=None,
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        self._http = uvicorn.Server(config)

    @property
    def url(self) -> str:
        host, port = self._listener.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self) -> None:
        """Serve until stopped. The model runs on this thread, which has torch's thread pool."""
        # Off the main thread, uvicorn installs no signal handlers.
        http = threading.Thread(target=self._serve_http, name="http")
        http.start()
        try:
            self.engine.run()
        finally:
            self.stop()
            http.join()
            self.engine.close()

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self._http.should_exit = True

    def _serve_http(self) -> None:
        try:
            self._http.run([self._listener])
        finally:
            self.engine.batcher.stop()
