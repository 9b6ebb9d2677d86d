"""Writing a file so that it is either whole or untouched, whenever the process dies."""

import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from asr.errors import AsrError

DRAFT_SUFFIX = ".partial"
_NAME_BYTES = 230  # File systems allow 255, and a draft's name is longer than its file's.


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` when the block ends well.

    A symlink, a pipe or a device is written through. A durable file is flushed to the disk first,
    so that it also survives a power cut.
    """
    try:
        with _copying(path) if is_stream(path) else _renaming(real_path(path), durable) as draft:
            yield draft
    except OSError as error:
        raise unwritable(path, error) from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def unwritable(path: Path, error: OSError) -> AsrError:
    return AsrError(f"{path}: cannot be written: {error.strerror or error}")


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `resolve`, alike in every Python on a link loop


def is_stream(path: Path) -> bool:
    """Whether this is a pipe, a device, or the file that standard output or error goes to."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    is_special = not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
    return is_special or _standard_descriptor(status) is not None


def draft_prefix(name: str) -> str:
    """How the names of a file's drafts begin. A process id and `DRAFT_SUFFIX` follow."""
    encoded = os.fsencode(name)
    return f".{name if len(encoded) <= _NAME_BYTES else hashlib.sha256(encoded).hexdigest()}"


@contextmanager
def _renaming(path: Path, durable: bool) -> Iterator[Path]:
    draft = path.with_name(f"{draft_prefix(path.name)}.{os.getpid()}{DRAFT_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        with suppress(OSError):  # A private file stays private, where there are permissions.
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _copying(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="asr-") as folder:
        draft = Path(folder, path.name)
        yield draft
        # Opened anew, /dev/stdout would start again at the top of a file that it is sent to.
        descriptor = _standard_descriptor(path.stat())
        if descriptor and sys.stdout:
            sys.stdout.flush()
        with draft.open("rb") as file, open(descriptor or path, "wb", closefd=not descriptor) as to:
            shutil.copyfileobj(file, to)


def _standard_descriptor(status: os.stat_result) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):
            if status.st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None
