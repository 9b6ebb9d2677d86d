"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response, WebSocket
from starlette.requests import ClientDisconnect, HTTPConnection

from asr.server import errors
from asr.server.access import check_access
from asr.server.card import model_card
from asr.server.realtime import RealtimeSession
from asr.server.requests import Upload, UploadQueue
from asr.server.responses import Responder, describe_tracks
from asr.server.settings import Settings
from asr.text.tokenizer import Task
from asr.transcription.dynamic_batching import Engine
from asr.transcription.options import resolve_options

PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/record.js": ("record.js", "text/javascript"),
    "/capture.js": ("capture.js", "text/javascript"),
    "/result.js": ("result.js", "text/javascript"),
}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def create_app(engine: Engine, settings: Settings) -> FastAPI:
    # FastAPI's own documentation pages would load scripts from another site.
    app = FastAPI(openapi_url=None, exception_handlers=errors.HANDLERS)
    app.add_middleware(errors.AnswerWhenStopped)
    app.include_router(_api(engine, settings))
    app.include_router(_page())
    return app


def _api(engine: Engine, settings: Settings) -> APIRouter:
    model, uploads = engine.recognizer.model, UploadQueue(settings.limits)
    card = model_card(model, settings)

    async def allowed(connection: HTTPConnection) -> None:
        check_access(connection.headers, settings.api_key)

    async def received(request: Request) -> AsyncIterator[Upload]:
        async with uploads.receive(request) as upload:
            yield upload

    async def respond(upload: Upload, task: Task) -> Response:
        options = resolve_options(model, upload.form.options(settings.options_for(task)))
        with upload.named_in_errors():
            duration, updates = await engine.start(upload.path, options)
            tracks = await asyncio.to_thread(describe_tracks, upload.path, options.audio_track)
            responder = Responder(upload, options, model, tracks)
            if upload.form.stream:
                return responder.streamed(updates, duration)
            [transcript] = [update.transcript async for update in updates if update.transcript]
        return await asyncio.to_thread(responder.whole, transcript)

    router = APIRouter(prefix="/v1", dependencies=[Depends(allowed)])

    @router.post("/audio/transcriptions")
    async def transcribe(
        request: Request, upload: Annotated[Upload, Depends(received)]
    ) -> Response:
        return await _while_connected(request, respond(upload, "transcribe"))

    @router.post("/audio/translations")
    async def translate(request: Request, upload: Annotated[Upload, Depends(received)]) -> Response:
        return await _while_connected(request, respond(upload, "translate"))

    @router.websocket("/realtime")
    async def transcribe_live(socket: WebSocket, task: str = "transcribe") -> None:
        async with uploads.slot():
            await RealtimeSession(socket, engine, settings, task).run()

    @router.get("/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @router.get("/models/{any_name:path}")
    async def describe_model() -> dict[str, Any]:
        return card

    return router


def _page() -> APIRouter:
    router = APIRouter()

    def add(route: str, name: str, media_type: str) -> None:
        content = files("asr.server").joinpath("page", name).read_bytes()
        router.get(route)(lambda: Response(content, headers=PAGE_HEADERS, media_type=media_type))

    for route, (name, media_type) in PAGE_FILES.items():
        add(route, name, media_type)
    return router


async def _while_connected[Result](request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    """Give the work up if the client hangs up, which is all that can follow a request's body."""
    working, hanging_up = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        hanging_up.cancel()
