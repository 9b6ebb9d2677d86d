"""Reading a text file, with an error that says what to do if it cannot be read."""

import codecs
import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TextIO

from asr.errors import AsrError
from asr.limits import LINE_CHARACTERS

UTF8 = "utf-8-sig"  # With or without a byte order mark.
_OR_NAME_IT = ", or name its encoding with --encoding (cp1252, big5, gb18030, utf-16, ...)"


def read_lines(path: Path, encoding: str = UTF8) -> Iterator[tuple[int, str]]:
    """The number and the text of each line that is not blank."""
    with _opened(path, encoding, _OR_NAME_IT) as lines:
        for number, line in enumerate(lines, start=1):
            if not line.isspace():
                yield number, line.rstrip("\n")


def read_text(path: Path, encoding: str = UTF8) -> str:
    with _opened(path, encoding, _OR_NAME_IT) as file:
        return file.read()


def open_utf8(path: Path) -> AbstractContextManager[TextIO]:
    """For a file whose encoding the user has no way to choose."""
    return _opened(path, UTF8)


def line_too_long(path: Path | str, number: int) -> AsrError:
    return AsrError(
        f"{path}:{number}: is longer than the limit of {LINE_CHARACTERS:,} characters to a line; "
        "see whether this is the right file, or break the line up"
    )


class _LimitedLines(io.TextIOWrapper):
    """Refuses a line that is past the limit, before the rest of it is in memory."""

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        number = 0
        while line := self.readline(LINE_CHARACTERS + 1):
            number += 1
            if len(line) > LINE_CHARACTERS and not line.endswith("\n"):
                raise line_too_long(self.name, number)
            yield line

    def read(self, size: int | None = -1, /) -> str:
        return "".join(self) if size in (None, -1) else super().read(size)


@contextmanager
def _opened(path: Path, encoding: str, other_remedy: str = "") -> Iterator[TextIO]:
    try:
        "".encode(encoding)
    except LookupError as error:
        raise AsrError(f"{encoding} is not a text encoding") from error
    encoding = UTF8 if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with _LimitedLines(path.open("rb"), encoding) as file:
            yield file
    except OSError as error:
        raise AsrError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        name = "UTF-8" if encoding == UTF8 else encoding
        raise AsrError(f"{path}: not {name} text; save it as UTF-8{other_remedy}") from error
