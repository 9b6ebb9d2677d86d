"""From a request's body to its checked fields, and to a file that lasts only as long as it does."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from asr.errors import AudioError
from asr.server.errors import ApiError
from asr.server.settings import Limits
from asr.text.languages import language_code
from asr.transcription.dynamic_batching import TooLongError

DETECT = "auto"  # As a request's language, it sets aside the server's default.
MAX_FIELDS, MAX_FIELD_BYTES = 256, 16 * 1024
# An upload that stalls for this long gives up its place in the queue.
STALL_SECONDS = 60


class Form(BaseModel, frozen=True):
    """The fields, under OpenAI's names. Others, `model` among them, are ignored."""

    language: str | None = None
    languages: list[str] = []
    prompt: str | None = None
    keywords: list[str] = []
    temperature: float | None = Field(None, ge=0, le=1)
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = []
    stream: bool = False

    # These are not OpenAI's.
    audio_track: str | None = Field(None, max_length=200)
    # To put in a JSON response, so that one decoding gives them all
    files: list[Literal["txt", "srt", "vtt", "json"]] = []
    progress: bool = False  # Events of a type that OpenAI's clients do not expect

    @classmethod
    def of(cls, data: FormData) -> "Form":
        fields: dict[str, Any] = {}
        for name, field in cls.model_fields.items():
            if values := list(filter(None, data.getlist(name) + data.getlist(f"{name}[]"))):
                fields[name] = values if field.default == [] else values[-1]
        try:
            form = cls(**fields)
        except ValidationError as error:
            fault = error.errors()[0]
            raise invalid(str(fault["loc"][0]), fault["msg"]) from error
        if "word" in form.timestamp_granularities and form.response_format != "verbose_json":
            raise invalid("timestamp_granularities", "needs the response_format verbose_json")
        if form.stream and form.response_format in ("srt", "vtt"):
            raise invalid(
                "stream", f"cannot be used with the response_format {form.response_format}"
            )
        return form

    def options(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords of `transcribe`: what this request asks for, over the server's own."""
        asked: dict[str, Any] = {
            "prompt": self.prompt,
            "hotwords": self.keywords or None,
            "temperature": self.temperature,
            "audio_track": self.audio_track and language_code(self.audio_track),
            "word_timestamps": self.response_format not in ("json", "text") or bool(self.files),
        }
        options = {**defaults, **{key: value for key, value in asked.items() if value is not None}}
        if self.language or self.languages:
            language = None if self.language == DETECT else self.language
            options["language"] = language and language_code(language)
            options["languages"] = [language_code(name) for name in self.languages]
        return options


@dataclass(frozen=True)
class Upload:
    form: Form
    path: Path
    name: str  # The client's name for the file, which appears in messages and nowhere else

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except AudioError as error:
            is_long = isinstance(error, TooLongError)
            status, code = (413, "audio_too_long") if is_long else (400, "invalid_audio")
            message = str(error).replace(str(self.path), self.name)
            raise ApiError(status, code, message, param="file") from error


class UploadQueue:
    """Takes in as many requests at a time as the limits allow."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._slots = asyncio.Semaphore(limits.requests)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """A live stream holds one too, for as long as it is open."""
        if self._slots.locked():
            message = f"the queue is full at {self.limits.requests} requests; try again shortly"
            raise ApiError(429, "queue_full", message, headers={"Retry-After": "2"})
        async with self._slots:
            yield

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
        self._check_size(int(request.headers.get("content-length", 0)))
        async with self.slot():
            with _temporary_file() as path:
                data = await self._parse(request)
                try:
                    upload = await _store(data, path)
                finally:
                    await data.close()
                yield upload

    async def _parse(self, request: Request) -> FormData:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise ApiError(400, "invalid_body", "the body must be multipart/form-data")
        parser = MultiPartParser(
            request.headers,
            self._chunks(request),
            max_files=1,
            max_fields=MAX_FIELDS,
            max_part_size=MAX_FIELD_BYTES,
        )
        try:
            return await parser.parse()
        except MultiPartException as error:
            raise ApiError(400, "invalid_body", error.message) from error

    async def _chunks(self, request: Request) -> AsyncGenerator[bytes, None]:
        """A chunked body states no size, so it is counted as it comes."""
        chunks, size = request.stream(), 0
        while True:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    chunk = await anext(chunks, b"")
            except TimeoutError as error:
                raise ApiError(408, None, f"the upload stalled for {STALL_SECONDS} s") from error
            if not chunk:
                return
            size += len(chunk)
            self._check_size(size)
            yield chunk

    def _check_size(self, size: int) -> None:
        if size > self.limits.megabytes * 1e6:
            message = f"the request is over this server's limit of {self.limits.megabytes:g} MB"
            raise ApiError(413, "file_too_large", message, param="file")


async def _store(data: FormData, path: Path) -> Upload:
    file = data.get("file")
    if not isinstance(file, UploadFile):
        message = "file: must be an uploaded recording; this server opens no path or URL"
        raise ApiError(400, "missing_file", message, param="file")
    form = Form.of(data)
    file.file.seek(0)
    with path.open("wb") as copy:
        await asyncio.to_thread(shutil.copyfileobj, file.file, copy)
    return Upload(form, path, (file.filename or "file")[-200:])


@contextmanager
def _temporary_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="asr-upload-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "recording")
        path.touch()
        try:
            yield path
        finally:
            # A job that was dropped may still have it open. This frees the disk and ends the job.
            os.truncate(path, 0)


def invalid(field: str, cause: str) -> ApiError:
    return ApiError(400, "invalid_value", f"{field}: {cause}", param=field)
