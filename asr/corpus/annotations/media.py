"""Finding the recording of an annotation file whose links may be from another computer."""

import os
from pathlib import Path

from asr.corpus.annotations.document import Document, Media
from asr.corpus.readers.recordings import Recordings, comparable, format_rank
from asr.errors import AsrError


def find_media(document: Document, recordings: Recordings | None = None) -> Media:
    """A linked recording, or else one named like a link or like the file. Sound precedes video.

    `recordings` is where else to look; by default, in and below the file's folder.
    """
    links = sorted(document.links, key=lambda link: format_rank(link.path.name))
    for link in links:
        if os.path.isfile(link.path):  # noqa: PTH113 (pathlib raises on a name that is too long)
            return Media(Path(os.path.abspath(link.path)), link.origin)  # noqa: PTH100
    names = list(dict.fromkeys([*(link.path.name for link in links), document.path.stem]))
    if path := (recordings or Recordings(document.path.parent)).namesake(document.path, names):
        return Media(path, _origin(document, path))
    raise AsrError(
        f"{document.path}: found no recording called {' or '.join(names)}; "
        "put it beside this file, or name its folder with --audio-dir"
    )


def _origin(document: Document, path: Path) -> float:
    """A video and its sound may start at different times, so it matters which link this is."""
    links = list(document.links)
    links = [link for link in links if comparable(link.path.name) == comparable(path.name)] or links
    links = [link for link in links if link.path.suffix.lower() == path.suffix.lower()] or links
    origins = {link.origin for link in links} or {0.0}
    if len(origins) > 1:
        raise AsrError(
            f"{document.path}: its recordings start at different times, and {path} could be "
            "either; link it in ELAN under Edit > Linked Files"
        )
    return origins.pop()
