"""Which files each input writes in an output folder, so that none is lost or made twice."""

import hashlib
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import count
from pathlib import Path

from asr import atomic
from asr.batch.inputs import Input
from asr.errors import AsrError
from asr.output_files import Entry, Origin, OutputFiles, digest
from asr.text.normalize import caseless

logger = logging.getLogger("asr")

_FINGERPRINT_PARTS, _PART_BYTES = 16, 4096


class Destination:
    """Where one input's files go, and what is needed to know that input again."""

    def __init__(
        self, source: Input, where: str, folder: Path, digest_of: Callable[[Path, str], str]
    ) -> None:
        self.source, self.folder, self._digest_of = source, folder, digest_of
        self.stem = ""  # Until `OutputFolder.choose_stems` has run
        self.origin = Origin(where, _fingerprint(source.path) + source.rows, stamp=_stamp(source))

    def path(self, extension: str) -> Path:
        return self.folder / f"{self.stem}.{extension}"

    def has_content_of(self, other: Origin) -> bool:
        """The whole input is read only when nothing cheaper settles it."""
        if other.fingerprint != self.origin.fingerprint:
            return False
        return (
            other.stamp == self.origin.stamp or other.digest is None or other.digest == self.digest
        )

    @cached_property
    def digest(self) -> str:
        """Empty if the input is gone, or has changed since this run found it."""
        with suppress(OSError):
            stamp = self.origin.stamp or ""
            whole = " ".join(self._digest_of(path, stamp) for path in self.source.paths)
            if _stamp(self.source) == stamp:
                return whole
        return ""

    def longer_stems(self) -> Iterator[str]:
        """For `b/talk.wav`: `talk-b-wav`, `talk-b-wav-2` and so on."""
        name, parent = self.source.name, Path(self.origin.path).parent
        stem = "-".join(filter(None, [name.stem, parent.name, name.suffix[1:]]))
        yield stem
        yield from (f"{stem}-{number}" for number in count(2))


class OutputFolder:
    """One job's view of the folder. A file that the job has finished is kept, edited or not."""

    def __init__(self, path: Path, files: OutputFiles, settings: str) -> None:
        self.path, self.files, self.settings = path, files, settings
        self._kept: Counter[str] = Counter()  # Finished files, by the settings that made them
        self._taken: set[str] = set()
        self._names_by_stem = cache(self._list)
        self._origins = cache(self._find_origins)
        self._real_folder = cache(atomic.real_path)
        self._digest = cache(lambda path, stamp: digest(path))  # Many rows share a recording.

    def destination(self, source: Input) -> Destination:
        folder = self.path / source.name.parent
        try:
            self._names_by_stem(folder)
        except OSError as error:
            raise atomic.unwritable(folder, error) from error
        where = source.pipe or str(self._real_folder(source.path.parent) / source.path.name)
        return Destination(source, where, folder, self._digest)

    def choose_stems(self, destinations: Sequence[Destination]) -> None:
        """Give each input a stem that no other has, in this run or an earlier one."""
        # Plain names go first, to whoever had them, so that a newcomer changes no other's name.
        for each in destinations:
            if self._had(each, each.source.name.stem):
                self._take(each, each.source.name.stem)
        for each in destinations:
            if not each.stem and not self._had(each, next(each.longer_stems())):
                self._take(each, each.source.name.stem)
        for each in destinations:
            stems = each.longer_stems()
            while not each.stem:
                self._take(each, next(stems))

    def needs(self, destination: Destination, extension: str) -> bool:
        """Whether this file is to be written. Raises if it should be, and may not or cannot."""
        path = destination.path(extension)
        try:
            self.files.refuse_input(path)
            if self._is_kept(destination, path):
                return False
        except OSError as error:
            raise atomic.unwritable(path, error) from error
        self.files.claim([path])
        return True

    def write(self, destination: Destination, extension: str, text: str, complete: bool) -> Path:
        """The next run does an incomplete file again, as it does one whose input was growing."""
        origin = replace(destination.origin, digest=destination.digest)
        entry = Entry(self.files.job, self.settings, origin, complete and bool(origin.digest))
        self.files.write_text(destination.path(extension), text, entry)
        return destination.path(extension)

    def warn_of_other_settings(self) -> None:
        for settings, number in self._kept.items():
            if settings != self.settings:
                logger.warning(
                    f"Warning: {number} of the files kept in {self.path} came from `{settings}`, "
                    f"not `{self.settings}`; use another --output-dir, or --overwrite"
                )

    def _is_kept(self, destination: Destination, path: Path) -> bool:
        if self.files.overwrite or not path.is_file() or atomic.is_stream(path):
            return False
        entry = self.files.entry(path)
        if not (entry and entry.complete) and self.files.objection(path) is None:
            return False
        if entry is None:
            logger.warning(f"{destination.source}: {path} is already there, and is kept")
            return True
        if entry.job != self.files.job or entry.origin is None:
            fault = f"is from another job ({entry.job})"
        elif not entry.complete:
            fault = "was made from a damaged input and has been edited since"
        elif not destination.has_content_of(entry.origin):
            fault = "was made before this input changed"
        else:
            self._restamp(path, entry, entry.origin, destination.origin.stamp)
            self._kept[entry.settings] += 1
            return True
        raise AsrError(
            f"{destination.source}: {path} {fault}; use another --output-dir, or --overwrite"
        )

    def _restamp(self, path: Path, entry: Entry, origin: Origin, stamp: str | None) -> None:
        """So that an input that was copied or touched is read whole once, not at every run."""
        if origin.digest and origin.stamp != stamp:
            real = atomic.real_path(path)
            with suppress(OSError):
                restamped = replace(entry, origin=replace(origin, stamp=stamp))
                self.files.index(real.parent).add(real.name, restamped)

    def _had(self, destination: Destination, stem: str) -> bool:
        origins = self._origins(destination.folder, stem)
        return any(origin.path == destination.origin.path for origin in origins)

    def _take(self, destination: Destination, stem: str) -> None:
        key = caseless(str(destination.folder / stem))
        if key not in self._taken and all(
            origin.path == destination.origin.path or destination.has_content_of(origin)
            for origin in self._origins(destination.folder, stem)
        ):
            self._taken.add(key)
            destination.stem = stem

    def _find_origins(self, folder: Path, stem: str) -> list[Origin]:
        """The inputs that the files with this stem were made from, where that is known."""
        names = self._names_by_stem(folder).get(caseless(stem), [])
        entries = (self.files.entry(folder / name) for name in names)
        return [entry.origin for entry in entries if entry and entry.origin]

    def _list(self, folder: Path) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for name in self.files.index(folder).names:
            by_stem[caseless(name.rpartition(".")[0])].append(name)
        return by_stem


def _fingerprint(path: Path) -> str:
    """A digest of a file's size and of evenly spread parts of it."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        sampled = hashlib.sha256(str(size).encode())
        for offset in range(0, size, max(_PART_BYTES, size // _FINGERPRINT_PARTS)):
            file.seek(offset)
            sampled.update(file.read(_PART_BYTES))
    return sampled.hexdigest()[:24]


def _stamp(source: Input) -> str:
    """An editor can put a file's modification time back, but not the time of its last change."""
    statuses = (path.stat() for path in source.paths)
    return " ".join(f"{each.st_ino}:{each.st_mtime_ns}:{each.st_ctime_ns}" for each in statuses)
