"""Every failure, in the shape of OpenAI's errors."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from asr.errors import AsrError

EVENT_STREAM = "text/event-stream"


def event_line(event: Mapping[str, Any]) -> str:
    return f"data: {json.dumps(event)}\n\n"


class ApiError(HTTPException):
    """Why a request is turned away. `param` is the form field at fault."""

    def __init__(
        self,
        status: int,
        code: str | None,
        message: str,
        *,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, message, headers)
        self.code, self.param = code, param

    @classmethod
    def of(cls, error: Exception) -> "ApiError":
        match error:
            case ApiError():
                return error
            case HTTPException():
                return cls(error.status_code, None, error.detail, headers=error.headers)
            case AsrError():
                return cls(400, "invalid_value", str(error))
            case ClientDisconnect():
                return cls(499, None, "the client has gone")
        # The text of any other error is for the log alone: it may hold the server's paths.
        return cls(500, None, "the server failed on this request, and its log says why")

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status_code >= 500 else "invalid_request_error"
        if self.status_code == 429:
            kind = "rate_limit_error"
        error = {"message": self.detail, "type": kind, "param": self.param, "code": self.code}
        return {"error": error}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status_code, self.headers)


async def error_response(_: Request, error: Exception) -> JSONResponse:
    return ApiError.of(error).response()


class AnswerWhenStopped:
    """A stopping server cancels what is unfinished. That is no fault, and clients are told so."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        media_type: str | None = None  # Of the response, once it has begun

        async def sending(message: Message) -> None:
            nonlocal media_type
            if message["type"] == "http.response.start":
                media_type = Headers(raw=message["headers"]).get("content-type", "")
            await send(message)

        try:
            await self.app(scope, receive, sending)
        except asyncio.CancelledError:
            if scope["type"] != "http":
                return  # A WebSocket has been closed with a code that says so.
            error = ApiError(503, None, "the server is stopping")
            if media_type is None:
                await error.response()(scope, receive, send)
            elif media_type.startswith(EVENT_STREAM):
                body = event_line(error.body()).encode()
                await send({"type": "http.response.body", "body": body})


# Only errors that fall through to the last are also logged with a traceback.
HANDLERS: dict[Any, Any] = dict.fromkeys(
    [HTTPException, AsrError, ClientDisconnect, Exception], error_response
)
