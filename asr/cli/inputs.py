"""From files, folders and pipes on the command line to files that can be read."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import BinaryIO

from asr.corpus.readers.recordings import is_audio, walk
from asr.errors import AsrError

STANDARD_INPUT = "-"


@dataclass(frozen=True)
class Input:
    path: Path
    name: PurePath  # With the folders that its outputs are to be in
    pipe: str | None = None  # What it came through, if `path` is a temporary copy

    def __str__(self) -> str:
        return self.pipe or str(self.path)

    def describe(self, error: AsrError) -> str:
        """The error's message, with no temporary name in it."""
        return str(error).replace(str(self.path), str(self))


class Inputs(ExitStack):
    """Within this context, what came through a pipe is kept as a file.

    Many containers, MP4 among them, cannot be read without seeking.
    """

    def __init__(self, kind: str = "audio or video", wanted: Callable[[str], bool] = is_audio):
        super().__init__()
        self.kind, self.wanted = kind, wanted

    def gather(self, arguments: Iterable[str], fail: Callable[[str], None]) -> list[Input]:
        """Every file in order, and a call to `fail` for each argument that gives none."""
        inputs: list[Input] = []
        for argument in arguments:
            try:
                inputs += self._expand(argument)
            except OSError as error:
                fail(f"{argument}: {error.strerror}")
            except AsrError as error:
                fail(str(error))
        return inputs

    def _expand(self, argument: str) -> list[Input]:
        if argument == STANDARD_INPUT:
            if sys.stdin is None or sys.stdin.isatty():
                raise AsrError("standard input is not a recording; pipe one in, or name a file")
            return [self._spooled(sys.stdin.buffer, "standard input", "stdin")]
        path = Path(argument)
        mode = os.stat(argument).st_mode  # noqa: PTH116 (to pathlib, "" is the current folder)
        if stat.S_ISFIFO(mode):
            with path.open("rb") as pipe:
                return [self._spooled(pipe, argument, path.name)]
        if not stat.S_ISDIR(mode):
            return [Input(path, PurePath(path.name))]
        if names := list(filter(self.wanted, walk(path))):
            return [Input(path / name, PurePath(name)) for name in names]
        raise AsrError(f"{path}: there are no {self.kind} files in this folder")

    def _spooled(self, stream: BinaryIO, pipe: str, name: str) -> Input:
        path = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="asr-")), name)
        with path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        return Input(path, PurePath(name), pipe)
