"""From the names of files, folders and pipes to files that can be read."""

import logging
import os
import shutil
import stat
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import BinaryIO

from asr.errors import AsrError

logger = logging.getLogger("asr")

STANDARD_INPUT = "-"
LISTED_EXTENSIONS = 5


@dataclass(frozen=True)
class Input:
    path: Path
    name: PurePath  # With the folders that its outputs are to be in
    pipe: str | None = None  # What it came through, if `path` is a temporary copy
    recording: Path | None = None  # That of an ELAN or TextGrid file
    rows: str = ""  # If only some rows of a corpus are meant, a digest of their times and texts

    @property
    def paths(self) -> list[Path]:
        return [self.path, self.recording] if self.recording else [self.path]

    def __str__(self) -> str:
        return self.pipe or str(self.path)


def is_recording(path: Path) -> bool:
    from asr.audio import is_media  # Only a folder needs the decoders this early.

    return is_media(path)


class Inputs(ExitStack):
    """Within this context, what came through a pipe is kept as a file.

    Many containers, MP4 among them, cannot be read without seeking.
    """

    def __init__(self, kind: str = "audio or video", wanted: Callable[[Path], bool] = is_recording):
        super().__init__()
        self.kind, self.wanted = kind, wanted

    def expand(self, argument: str) -> list[Input]:
        """A file, whatever it is called, or the wanted files in and below a folder."""
        if argument == STANDARD_INPUT:
            if sys.stdin is None or sys.stdin.isatty():
                raise AsrError("standard input is not a recording; pipe one in, or name a file")
            return [self._spooled(sys.stdin.buffer, "standard input", "stdin")]
        path = Path(argument)
        mode = os.stat(argument).st_mode  # noqa: PTH116 (to pathlib, "" is the current folder)
        if stat.S_ISFIFO(mode):
            with path.open("rb") as pipe:
                return [self._spooled(pipe, argument, path.name)]
        return self._search(path) if stat.S_ISDIR(mode) else [Input(path, PurePath(path.name))]

    def _search(self, folder: Path) -> list[Input]:
        from asr.corpus.readers.recordings import walk

        found = []
        others: Counter[str] = Counter()
        for name in map(PurePath, walk(folder)):
            if self.wanted(folder / name):
                found.append(Input(folder / name, name))
            else:
                others[name.suffix.lower() or "with no extension"] += 1
        if others:
            counts = [f"{count} {suffix}" for suffix, count in others.most_common()]
            counts[LISTED_EXTENSIONS:] = ["..."] * (len(counts) > LISTED_EXTENSIONS)
            logger.warning(
                f"{folder}: passed over {others.total()} of {others.total() + len(found)} files "
                f"as not {self.kind} ({', '.join(counts)})"
            )
        if not found:
            raise AsrError(f"{folder}: there are no {self.kind} files in this folder")
        return found

    def _spooled(self, stream: BinaryIO, pipe: str, name: str) -> Input:
        path = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="asr-")), name)
        with path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        return Input(path, PurePath(name), pipe)
