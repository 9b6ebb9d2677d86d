"""The lines of a corpus's text file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from asr.errors import AsrError

UTF8 = "utf-8-sig"  # With or without a byte order mark.


def read_lines(path: Path, encoding: str = UTF8) -> Iterator[tuple[int, str]]:
    """The number and the text of each line that is not blank."""
    with _opened(path, encoding) as lines:
        for number, line in enumerate(lines, start=1):
            if not line.isspace():
                yield number, line.rstrip("\n")


def read_text(path: Path, encoding: str = UTF8) -> str:
    with _opened(path, encoding) as file:
        return file.read()


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding) as file:
            yield file
    except OSError as error:
        raise AsrError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise AsrError(
            f"{path}: not {'UTF-8' if encoding == UTF8 else encoding} text; save it as UTF-8, or "
            "name its encoding with --encoding (cp1252, big5, gb18030, utf-16, ...)"
        ) from error
