"""Which files each input writes in an output folder, so that none is lost or made twice."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path

from asr import atomic
from asr.cli.inputs import Input
from asr.cli.ledger import Entry, Job, Ledger, Origin, digest, fingerprint
from asr.errors import AsrError
from asr.text.normalize import caseless


@dataclass
class Place:
    """The stem that is one input's own, in its folder."""

    source: Input
    origin: Origin
    ledger: Ledger
    stem: str = ""
    replaceable: set[Path] = field(default_factory=set)

    def path(self, extension: str) -> Path:
        return self.ledger.folder / f"{self.stem}.{extension}"

    def entry(self, extension: str) -> Entry | None:
        return self.ledger.entry(self.path(extension).name)

    def needs(self, extension: str, purpose: str, *, overwrite: bool) -> bool:
        """Whether this file is to be written. Raises if it should be, and may not."""
        path = self.path(extension)
        if not os.path.lexists(path):
            return True
        if path.exists() and path.samefile(self.source.path):
            raise AsrError(f"{path}: would be replaced by its own output; use another --output-dir")
        entry = self.entry(extension)
        if overwrite or (
            entry and entry.job.purpose == purpose and self._is_ours_to_finish(path, entry)
        ):
            self.replaceable.add(path)
            return True
        if entry and (fault := self._fault(entry, purpose)):
            raise AsrError(
                f"{self.source}: {path} {fault}; use another --output-dir, or --overwrite"
            )
        return False

    def write(self, extension: str, text: str, job: Job, *, complete: bool) -> None:
        path = self.path(extension)
        if path not in self.replaceable and os.path.lexists(path):
            raise AsrError(f"{self.source}: {path} has appeared in the meantime, and is kept")
        self.ledger.discard_drafts(path.name)
        with atomic.replacing(path) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")
            self.ledger.add(path.name, Entry(self.origin, job, None if complete else digest(draft)))

    def _is_ours_to_finish(self, path: Path, entry: Entry) -> bool:
        return entry.incomplete is not None and entry.incomplete == digest(path)

    def _fault(self, entry: Entry, purpose: str) -> str | None:
        if entry.job.purpose != purpose:
            return f"is from another job ({entry.job.purpose})"
        if entry.incomplete:
            return "was made from a damaged input and has been edited since"
        if entry.origin.fingerprint != self.origin.fingerprint:
            return "was made before this input changed"
        return None


class Places:
    """Gives each input a stem that no other has, in this run or an earlier one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._ledger = cache(Ledger)
        self._taken: set[str] = set()

    def of(self, source: Input) -> Place:
        """Without a stem as yet."""
        where = source.pipe or str(source.path.parent.resolve() / source.path.name)
        origin = Origin(where, fingerprint(source.path))
        folder = self.folder / source.name.parent
        try:
            return Place(source, origin, self._ledger(folder))
        except OSError as error:
            raise AsrError(f"{folder}: {error.strerror}") from error

    def name(self, places: Sequence[Place]) -> None:
        # Plain names go first, to whoever had them, so that a newcomer changes no other's name.
        for place in places:
            owners = place.ledger.origins(place.source.name.stem)
            if any(owner.path == place.origin.path for owner in owners):
                self._take(place, place.source.name.stem)
        for place in places:
            if not place.stem and not self._has_longer_name(place):
                self._take(place, place.source.name.stem)
        for place in places:
            stems = _longer_stems(place)
            while not place.stem:
                self._take(place, next(stems))

    def _has_longer_name(self, place: Place) -> bool:
        owners = place.ledger.origins(next(_longer_stems(place)))
        return any(owner.path == place.origin.path for owner in owners)

    def _take(self, place: Place, stem: str) -> None:
        key = caseless(str(place.ledger.folder / stem))
        if key not in self._taken and all(map(place.origin.is_like, place.ledger.origins(stem))):
            self._taken.add(key)
            place.stem = stem


def _longer_stems(place: Place) -> Iterator[str]:
    """For `b/talk.wav`: `talk-b-wav`, `talk-b-wav-2` and so on."""
    name = place.source.name
    stem = "-".join(filter(None, [name.stem, Path(place.origin.path).parent.name, name.suffix[1:]]))
    yield stem
    yield from (f"{stem}-{number}" for number in count(2))
