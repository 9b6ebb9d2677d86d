"""The one rule for outputs: only what the same job wrote, and nobody has edited, is replaced.

A name alone cannot tell these apart, so each folder that is written to keeps a hidden output index,
a line a file. It holds names without folders, and so stays true when its folder is moved or copied.
"""

import hashlib
import json
import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from asr import atomic
from asr.errors import AsrError

INDEX_NAME = ".asr-outputs"
_SPARE_ROWS = 100  # So that a small index is not rewritten at every turn


@dataclass(frozen=True)
class Origin:
    """The one input that an output was made from."""

    path: str
    fingerprint: str  # Of its size and a few parts: quick, and enough to find it after a move
    digest: str | None = None  # Of all of it. Release 0.1.0 kept none.
    stamp: str | None = None  # While its size and times are these, it need not be read again


@dataclass(frozen=True)
class Entry:
    """What the index knows of one file."""

    job: str
    settings: str = ""  # How the job was done, for a person to compare
    origin: Origin | None = None
    complete: bool = True  # Not so if it is from the part of a damaged input that could be read
    digest: str | None = None  # Shows later edits. Release 0.1.0 kept it only if not complete.

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Entry":
        job, incomplete = row["job"], row["incomplete"]
        origin = Origin(**row["origin"]) if row["origin"] else None
        return cls(
            job["purpose"], job["flags"], origin, not incomplete, row.get("digest", incomplete)
        )

    def to_row(self) -> dict[str, Any]:
        return {
            "origin": asdict(self.origin) if self.origin else None,
            "job": {"purpose": self.job, "flags": self.settings},
            "incomplete": None if self.complete else self.digest,
            "digest": self.digest,
        }


class OutputIndex:
    """One folder's index. Rows are appended, so several processes can share a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read()

    def entry(self, name: str) -> Entry | None:
        """That of the file as it is now or, if it was edited, as it was last written."""
        entries = self._entries.get(name)
        if not entries:
            return None
        if len(entries) > 1:
            with suppress(OSError):
                if entries[0].digest == digest(self.folder / name) != entries[1].digest:
                    return entries[0]
        return entries[-1]

    def add(self, name: str, entry: Entry) -> None:
        if entry == self.entry(name):
            return
        # In a folder that users share, the index may be another's. A file that it lacks is kept.
        with suppress(PermissionError):
            if self._rows > 4 * len(self.names) + _SPARE_ROWS:
                self._compact()
            with (self.folder / INDEX_NAME).open("a", encoding="ascii") as file:
                file.write(_line(name, entry))
        self._entries[name].append(entry)
        self._rows += 1
        self.names.add(name)

    def discard_drafts(self, name: str) -> None:
        """Those of this file that a killed process left."""
        for draft in self._drafts.pop(atomic.draft_prefix(name), []):
            with suppress(OSError):
                (self.folder / draft).unlink()

    @cached_property
    def names(self) -> set[str]:
        """Of everything in the folder."""
        try:
            return {path.name for path in self.folder.iterdir()}
        except (FileNotFoundError, NotADirectoryError):
            return set()

    @cached_property
    def _drafts(self) -> dict[str, list[str]]:
        drafts = defaultdict(list)
        for name in self.names:
            if name.endswith(atomic.DRAFT_SUFFIX):
                drafts[name.rsplit(".", 2)[0]].append(name)
        return drafts

    def _read(self) -> None:
        # A row is added just before its file is replaced, so after a kill the one before is true.
        self._entries: dict[str, deque[Entry]] = defaultdict(lambda: deque(maxlen=2))
        self._rows = 0
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for line in (self.folder / INDEX_NAME).read_bytes().splitlines():
                self._rows += 1
                with suppress(ValueError, LookupError, TypeError, RecursionError):
                    row = json.loads(line)
                    entry = Entry.from_row(row)
                    self._entries[row["file"]].append(entry)

    def _compact(self) -> None:
        self._read()  # Another process may have added to it.
        lines = [
            _line(name, entry)
            for name, entries in self._entries.items()
            if (self.folder / name).exists()
            for entry in entries
        ]
        with suppress(AsrError):  # A long index is no reason to lose an output.
            atomic.write_text(self.folder / INDEX_NAME, "".join(lines))
        self._rows = len(lines)


class OutputFiles:
    """The files that one job writes.

    `job` tells it from other work, as in "evaluate with tiny", and is quoted to whoever meets its
    files later. Any paths in it should be absolute, so that the working folder does not matter.
    """

    def __init__(self, job: str, overwrite: bool = False) -> None:
        self.job = job
        self.overwrite = overwrite
        self._indexes: dict[Path, OutputIndex] = {}
        self._real_folder = cache(atomic.real_path)
        self._writable: set[Path] = set()
        self._claimed: set[Path] = set()
        self._inputs: dict[tuple[int, int], Path] = {}  # By device and inode
        self._unseen_inputs: list[Path] = []

    def claim(
        self, paths: Iterable[Path], inputs: Iterable[Path] = (), *, allow_identical: bool = False
    ) -> None:
        """Before any work, raise unless all of these can and may be written. Nothing is made.

        It may be called again as more inputs are found. With `allow_identical`, a file that no
        index knows is refused only when it is written, and only if its bytes would change. That
        lets a quick job be repeated over its output from release 0.1.0.
        """
        self._unseen_inputs += inputs
        claimed: set[Path] = set()
        for path in paths:
            try:
                self.refuse_input(path)
                if atomic.is_stream(path):
                    continue
                real = self._real(path)
                if real in claimed:
                    raise AsrError(f"{path}: two outputs would go to this one file")
                claimed.add(real)
                self._check_writable(path, real)
                if not (allow_identical and self.entry(path) is None):
                    self._refuse_loss(path)
            except OSError as error:
                raise atomic.unwritable(path, error) from error
        self._claimed.update(claimed)

    @contextmanager
    def replacing(self, path: Path, entry: Entry | None = None) -> Iterator[Path]:
        """Yield a draft, which becomes `path` when the block ends well. `entry` is its index row.

        The rule is applied again then, since the file may have been edited during the work.
        """
        with atomic.replacing(path) as draft:
            if atomic.is_stream(path):
                yield draft
                return
            real = self._real(path)
            index = self.index(real.parent)
            index.discard_drafts(real.name)
            yield draft
            self.refuse_input(path)
            written = digest(draft)
            if not (real.is_file() and digest(real) == written):
                self._refuse_loss(path)
            index.add(real.name, replace(entry or Entry(self.job), digest=written))

    def write_text(self, path: Path, text: str, entry: Entry | None = None) -> None:
        with self.replacing(path, entry) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")

    def record(self, path: Path) -> None:
        """Enter a claimed file in the index, after other code has written it."""
        try:
            if not atomic.is_stream(path):
                real = self._real(path)
                self.index(real.parent).add(real.name, Entry(self.job, digest=digest(real)))
        except OSError as error:
            raise atomic.unwritable(path, error) from error

    def remove(self, path: Path) -> bool:
        """Delete a file that this job wrote and nobody has edited. Says whether it is gone.

        Under `overwrite`, any claimed file is deleted too. An input never is.
        """
        real = self._real(path)
        try:
            if not real.is_file() or atomic.is_stream(path):
                return not real.exists()
            is_forced = self.overwrite and real in self._claimed
            if self._input_at(path) or not (is_forced or self.objection(path) is None):
                return False
            real.unlink()
        except OSError as error:
            raise AsrError(f"{path}: cannot be removed: {error.strerror}") from error
        return True

    def objection(self, path: Path) -> str | None:
        """Why it would take `overwrite` to replace this file, if it would."""
        if not path.is_file():
            return None
        entry = self.entry(path)
        if entry is None:
            # An empty file, as `mktemp` leaves, has nothing to lose.
            is_empty = path.stat().st_size == 0
            return None if is_empty else "is already there, with no record that asr wrote it"
        if entry.job != self.job:
            return f"is from another job ({entry.job})"
        if entry.digest is None:
            return "may have been edited since it was written"
        return None if entry.digest == digest(path) else "has been edited since it was written"

    def entry(self, path: Path) -> Entry | None:
        real = self._real(path)
        return self.index(real.parent).entry(real.name)

    def index(self, folder: Path) -> OutputIndex:
        folder = self._real_folder(folder)
        if folder not in self._indexes:
            self._indexes[folder] = OutputIndex(folder)
        return self._indexes[folder]

    def _real(self, path: Path) -> Path:
        """A folder is resolved once, not for each of its thousands of files."""
        if path.name == ".." or os.path.islink(path):  # noqa: PTH114 (pathlib can raise)
            return atomic.real_path(path)
        return self._real_folder(path.parent) / path.name

    def _refuse_loss(self, path: Path) -> None:
        if not self.overwrite and (objection := self.objection(path)):
            raise AsrError(f"{path}: {objection}, so it is kept; write elsewhere, or --overwrite")

    def refuse_input(self, path: Path) -> None:
        if source := self._input_at(path):
            alias = "" if source == path else f" ({source})"
            raise AsrError(
                f"{path}: is an input{alias} and would be replaced by its own output; "
                "write elsewhere"
            )

    def _input_at(self, path: Path) -> Path | None:
        """Inputs can be many, so they are looked at only once an output is found to exist."""
        if not path.is_file():
            return None
        while self._unseen_inputs:
            source = self._unseen_inputs.pop()
            with suppress(OSError, ValueError):
                self._inputs[_identity(source)] = source
        return self._inputs.get(_identity(path))

    def _check_writable(self, path: Path, real: Path) -> None:
        if real.is_dir():
            raise AsrError(f"{path}: cannot be written: it is a folder")
        if real.exists() and not os.access(real, os.W_OK):
            raise AsrError(f"{path}: cannot be written: it is read-only")
        folder = next(parent for parent in real.parents if parent.exists())
        if folder not in self._writable:
            # Permissions say nothing of a full disk, a read-only mount or what root may do.
            with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
                probe.write(b"\0")
            self._writable.add(folder)


def files_among(options: Mapping[str, Any]) -> dict[str, Path]:
    """The transcription options that name a file, which is then one of the job's inputs."""
    named = ((key, options.get(key)) for key in ("speakers", "lm"))
    return {key: Path(value) for key, value in named if isinstance(value, str | os.PathLike)}


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _identity(path: Path) -> tuple[int, int]:
    status = Path(path).stat()
    return status.st_dev, status.st_ino or hash(atomic.real_path(path))  # Some shares have none.


def _line(name: str, entry: Entry) -> str:
    # The newline comes first, to end any line that was cut off.
    return "\n" + json.dumps({"file": name, **entry.to_row()})
