"""Opening a file that can only be UTF-8."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from asr.errors import AsrError


@contextmanager
def open_utf8(path: Path) -> Iterator[TextIO]:
    """With or without a byte order mark."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise AsrError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise AsrError(f"{path}: not UTF-8 text; save it as UTF-8") from error
