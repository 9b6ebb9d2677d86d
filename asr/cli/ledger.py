"""What each file in an output folder was made from.

A name alone cannot tell a finished file from one for another recording of that name, or from the
part of a damaged recording that could be read. So a folder keeps a hidden list, a line a file.
"""

import hashlib
import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from asr.errors import AsrError
from asr.text.normalize import caseless

NAME = ".asr-outputs"
_SAMPLES, _SAMPLE_BYTES = 16, 4096


@dataclass(frozen=True)
class Origin:
    path: str
    fingerprint: str  # By which a recording is known after it has been moved

    def is_like(self, other: "Origin") -> bool:
        return self.path == other.path or self.fingerprint == other.fingerprint


@dataclass(frozen=True)
class Job:
    purpose: str  # In a word or two. A file from another purpose is not taken for a finished one.
    flags: str  # The model and how it searched. A file made otherwise is finished all the same.


@dataclass(frozen=True)
class Entry:
    origin: Origin
    job: Job
    incomplete: str | None = None  # If it is, the file's digest, which shows later edits


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: dict[str, Entry] = {}
        self.stems: dict[str, list[str]] = defaultdict(list)  # The files that are there
        self.drafts: dict[str, list[Path]] = defaultdict(list)  # Left by a process that was killed
        with suppress(FileNotFoundError, NotADirectoryError):
            self._read()

    def origins(self, stem: str) -> set[Origin]:
        """The inputs that the files with this stem were made from, where that is known."""
        names = self.stems.get(caseless(stem), [])
        return {self.entries[name].origin for name in names if name in self.entries}

    def entry(self, name: str) -> Entry | None:
        return self.entries.get(caseless(name))

    def discard_drafts(self, name: str) -> None:
        for draft in self.drafts.pop(name, []):
            with suppress(OSError):
                draft.unlink()

    def add(self, name: str, entry: Entry) -> None:
        # The newline comes first, to end any line that was cut off.
        with (self.folder / NAME).open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps({"file": name, **asdict(entry)}))

    def _read(self) -> None:
        for path in self.folder.iterdir():
            self.stems[caseless(path.stem)].append(caseless(path.name))
            if path.name.startswith(".") and path.suffix == ".partial":
                self.drafts[path.stem[1:].rpartition(".")[0]].append(path)
        for line in (self.folder / NAME).read_bytes().splitlines():
            with suppress(ValueError, LookupError, TypeError):
                row = json.loads(line)
                entry = Entry(Origin(**row["origin"]), Job(**row["job"]), row["incomplete"])
                self.entries[caseless(row["file"])] = entry


def fingerprint(path: Path) -> str:
    """A digest of all of a small file, or of a large one's size and evenly spread parts of it."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            sampled = hashlib.sha256(str(size).encode())
            for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                file.seek(offset)
                sampled.update(file.read(_SAMPLE_BYTES))
    except OSError as error:
        raise AsrError(f"{path}: {error.strerror}") from error
    return sampled.hexdigest()[:24]


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:24]
