"""From the body of a request to a file that lasts only as long as the request."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from asr.errors import AsrError
from asr.server.errors import Refusal
from asr.server.form import Form
from asr.server.settings import Limits

MOST_FIELDS, MOST_FIELD_BYTES = 256, 16 * 1024
# An upload that stalls for this long gives up its place in the queue.
STALL_SECONDS = 60


@dataclass(frozen=True)
class Upload:
    form: Form
    path: Path
    name: str  # The client's name for the file, which appears in messages and nowhere else

    def refusal(self, error: AsrError) -> Refusal:
        message = str(error).replace(str(self.path), self.name)
        return Refusal(400, "invalid_audio", message, param="file")


class Reception:
    """Takes in as many requests at a time as the limits allow."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.places = asyncio.Semaphore(limits.requests)

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
        self._check_size(int(request.headers.get("content-length", 0)))
        if self.places.locked():
            message = f"the queue is full at {self.limits.requests} requests; try again shortly"
            raise Refusal(429, "queue_full", message, headers={"Retry-After": "2"})
        async with self.places:
            with _passing_file() as path:
                data = await self._parse(request)
                try:
                    upload = await _store(data, path)
                finally:
                    await data.close()
                yield upload

    async def _parse(self, request: Request) -> FormData:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise Refusal(400, "invalid_body", "the body must be multipart/form-data")
        parser = MultiPartParser(
            request.headers,
            self._chunks(request),
            max_files=1,
            max_fields=MOST_FIELDS,
            max_part_size=MOST_FIELD_BYTES,
        )
        try:
            return await parser.parse()
        except MultiPartException as error:
            raise Refusal(400, "invalid_body", error.message) from error

    async def _chunks(self, request: Request) -> AsyncGenerator[bytes, None]:
        """A chunked body states no size, so it is counted as it comes."""
        chunks, size = request.stream(), 0
        while True:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    chunk = await anext(chunks, b"")
            except TimeoutError as error:
                raise Refusal(408, None, f"the upload stalled for {STALL_SECONDS} s") from error
            if not chunk:
                return
            size += len(chunk)
            self._check_size(size)
            yield chunk

    def _check_size(self, size: int) -> None:
        if size > self.limits.megabytes * 1e6:
            message = f"the request is over this server's limit of {self.limits.megabytes:g} MB"
            raise Refusal(413, "file_too_large", message, param="file")


async def _store(data: FormData, path: Path) -> Upload:
    file = data.get("file")
    if not isinstance(file, UploadFile):
        message = "file: must be an uploaded recording; this server opens no path or URL"
        raise Refusal(400, "missing_file", message, param="file")
    form = Form.of(data)
    file.file.seek(0)
    with path.open("wb") as copy:
        await asyncio.to_thread(shutil.copyfileobj, file.file, copy)
    return Upload(form, path, (file.filename or "file")[-200:])


@contextmanager
def _passing_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="asr-upload-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "recording")
        path.touch()
        try:
            yield path
        finally:
            # A job that was dropped may still have it open. This frees the disk and ends the job.
            os.truncate(path, 0)
