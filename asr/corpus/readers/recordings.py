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
    stem, _, extension = name.rpartition(".")
    return caseless((stem if stem and "/" not in extension else name).replace("\\", "/"))


class Recordings:
    """The audio below one folder. It is listed only if a name is not right as it stands."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._probed: dict[str, bool] = {}

    @cached_property
    def files(self) -> list[str]:
        """Every recording, with every copy of it."""
        return list(filter(self._is_recording, self._listing))

    @cached_property
    def by_key(self) -> dict[str, str]:
        """The copy to use of each recording, by its `recording_key`."""
        return {key: name for key in self._copies if (name := self._best_copy(key))}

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
            if found := self._best_copy("/".join(parts[start:])):
                return self._absolute(found)
        # ...or leave some out. A file in a different folder is a different recording.
        keys = [other for other in self._by_stem.get(parts[-1], []) if other.endswith(f"/{key}")]
        matches = list(filter(None, map(self._best_copy, keys)))
        if len(matches) > 1:
            raise ValueError(f"{name} could be {matches[0]} or {matches[1]}; give its folder too")
        return self._absolute(matches[0]) if matches else path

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

    def _best_copy(self, key: str) -> str | None:
        """Only namesakes are opened, since a corpus may hold thousands of unknown files."""
        copies = sorted(self._copies.get(key, []), key=format_rank)
        return next(filter(self._is_recording, copies), None)

    def _is_recording(self, name: str) -> bool:
        if has_media_suffix(name):
            return True
        if name not in self._probed:
            self._probed[name] = is_media(self.folder / name)
        return self._probed[name]

    @cached_property
    def _listing(self) -> list[str]:
        return list(walk(self.folder))

    @cached_property
    def _copies(self) -> dict[str, list[str]]:
        copies = defaultdict(list)
        for name in self._listing:
            copies[recording_key(name)].append(name)
        return copies

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for key in self._copies:
            by_stem[key.rpartition("/")[2]].append(key)
        return by_stem
