"""How a file refers to its recording."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Link:
    media: Path | None = None
    folder: Path | None = None  # Where the file is kept, if not beside the recording


def relative_url(target: Path, folder: Path) -> str:
    """The way from a folder to a file. Like ELAN's own URLs, it is not percent-encoded."""
    try:
        way = Path(os.path.relpath(target.parent.resolve() / target.name, folder.resolve()))
    except ValueError:  # They are on different drives.
        way = Path(target.name)
    return way.as_posix() if way.parts[0] == ".." else f"./{way.as_posix()}"
