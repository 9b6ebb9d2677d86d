"""Finding the recording that a row names, in a corpus that may have been moved or re-encoded."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from asr.audio.media import MEDIA_SUFFIXES, is_media
from asr.text.normalize import caseless

# Of two copies of one recording, the earlier format is used: lossless, then lossy, then video.
PREFERRED_EXTENSIONS = (
    *("wav", "flac", "sph", "aiff", "aif", "caf", "au", "w64", "wv"),
    *("opus", "ogg", "oga", "m4a", "mp3", "aac", "wma", "amr", "3gp", "mka"),
    *("mp4", "m4v", "mov", "mkv", "webm", "avi", "wmv", "flv", "mpg", "mpeg", "mts", "ts"),
)


def walk(folder: Path) -> Iterator[str]:
    """The files below a folder, in order, as relative paths with forward slashes."""
    visited = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            children.clear()
            continue
        visited.add(real)
        # macOS leaves a hidden twin of every file in archives and on shared disks.
        children[:] = sorted(child for child in children if not child.startswith("."))
        prefix = Path(parent, "_").relative_to(folder).as_posix()[:-1]
        yield from (prefix + name for name in sorted(names) if not name.startswith("."))


def has_media_suffix(name: str) -> bool:
    """For a name that may be no file's. `is_media` also knows recordings by their content."""
    stem, _, extension = name.rpartition(".")
    return bool(stem) and f".{extension.lower()}" in MEDIA_SUFFIXES


is_audio = has_media_suffix


def format_rank(name: str) -> int:
    """Lower for the copy that is to be used."""
    extension = name.rpartition(".")[2].lower()
    if extension in PREFERRED_EXTENSIONS:
        return PREFERRED_EXTENSIONS.index(extension)
    return len(PREFERRED_EXTENSIONS)


def without_extension(name: str) -> str:
    return name.rpartition(".")[0] if has_media_suffix(name) else name


def comparable(name: str) -> str:
    """A recording's name, less what differs between systems and between copies."""
    return caseless(without_extension(name).replace("\\", "/").removeprefix("./"))


def recording_key(name: str) -> str:
    """As `comparable`, for a file that is known to be a recording whatever its extension."""
    return caseless(os.path.splitext(name)[0].replace("\\", "/"))  # noqa: PTH122


class Recordings:
    """The audio below one folder. It is listed only if a name is not right as it stands."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    @cached_property
    def files(self) -> list[str]:
        """Every recording, with every copy of it."""
        names = walk(self.folder)
        return [name for name in names if has_media_suffix(name) or is_media(self.folder / name)]

    @cached_property
    def by_name(self) -> dict[str, str]:
        """The copy to use of each recording, by its comparable name."""
        by_name: dict[str, str] = {}
        for name in self.files:
            key = recording_key(name)
            by_name[key] = min(by_name.get(key, name), name, key=format_rank)
        return by_name

    def find(self, name: str) -> str:
        """The absolute path for a name, with or without its extension and its folders.

        A name that matches nothing is returned as a path too, for the checks to report.
        """
        path = self._absolute(name)
        if os.path.isfile(path):  # noqa: PTH113 (pathlib is far slower)
            return path
        key = comparable(name)
        # The name may start with folders from another machine...
        parts = key.split("/")
        for start in range(len(parts)):
            if found := self.by_name.get("/".join(parts[start:])):
                return self._absolute(found)
        # ...or leave some out. A file in a different folder is a different recording.
        matches = [other for other in self._by_stem.get(parts[-1], []) if other.endswith(f"/{key}")]
        if len(matches) > 1:
            first, second = (self.by_name[match] for match in matches[:2])
            raise ValueError(f"{name} could be {first} or {second}; give its folder too")
        return self._absolute(self.by_name[matches[0]]) if matches else path

    def namesake(self, source: Path, names: Sequence[str]) -> Path | None:
        """The recording with one of these names that a file is about, beside it if possible."""
        folder = source.parent.resolve()
        beside = [f"{folder.as_posix()}/{name}" for name in names]
        for name in [*beside, *names]:
            with suppress(ValueError, OSError):
                path = Path(self.find(name))
                # In another folder, a recording with such a file of its own is another recording.
                is_taken = path.parent != folder and path.with_name(source.name).exists()
                if path.is_file() and is_media(path) and not is_taken:
                    return path
        return None

    def _absolute(self, name: str) -> str:
        return os.path.join(self.folder, name)  # noqa: PTH118

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for key in self.by_name:
            by_stem[key.rpartition("/")[2]].append(key)
        return by_stem
