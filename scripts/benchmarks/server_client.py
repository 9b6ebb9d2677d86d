"""`asr serve` on a free loopback port, and requests to it, for the benchmarks."""

import http.client
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

ROUTE = "/v1/audio/transcriptions"
HEADERS = {"Content-Type": "multipart/form-data; boundary=benchmark-boundary"}


@dataclass(frozen=True)
class Server:
    address: str
    process: psutil.Process
    temporary: Path

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection(self.address))

    def post(self, body: bytes) -> tuple[int, str]:
        with self.connect() as connection:
            connection.request("POST", ROUTE, body, HEADERS)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def abandon(self, body: bytes, sent_bytes: int, patience_seconds: float) -> None:
        with self.connect() as connection:
            headers = HEADERS | {"Content-Length": str(len(body))}
            connection.request("POST", ROUTE, body[:sent_bytes], headers)
            time.sleep(patience_seconds)


@contextmanager
def serving(flags: Sequence[str], folder: Path) -> Iterator[Server]:
    command = [sys.executable, "-m", "asr", "serve", "--port=0", *flags]
    temporary, log = folder / "uploads", folder / "server.log"
    temporary.mkdir()
    environment = os.environ | {"TMPDIR": str(temporary), "ASR_API_KEY": ""}
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=environment) as child:
        try:
            while "http://" not in (printed := log.read_text()) and child.poll() is None:
                time.sleep(0.1)
            if child.poll() is not None:
                sys.exit("The server did not start.")
            address = printed.partition("http://")[2].split()[0]
            yield Server(address, psutil.Process(child.pid), temporary)
        finally:
            child.terminate()
            print(log.read_text(), end="", file=sys.stderr)


def form(content: bytes, format: str = "json") -> bytes:
    field = '"stream"\r\n\r\ntrue' if format == "stream" else f'"response_format"\r\n\r\n{format}'
    opening = "--benchmark-boundary\r\nContent-Disposition: form-data; name="
    head = f'{opening}{field}\r\n{opening}"file"; filename="clip"\r\n\r\n'
    return head.encode() + content + b"\r\n--benchmark-boundary--\r\n"
