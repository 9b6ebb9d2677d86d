"""The flags that say what is written where, and the printing or writing that follows from them."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from asr.cli.flags import Decorator, flag_group
from asr.cli.inputs import Input
from asr.cli.ledger import Job
from asr.cli.model_options import as_typed
from asr.cli.output_plan import Place, Places
from asr.errors import AsrError
from asr.formats import FORMATS, Format, find_format, render
from asr.formats.timeline import from_to
from asr.transcription.transcript import Transcript


def _formats(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[Format]:
    names = [name for value in values for name in re.findall(r"[^,\s]+", value.lower())] or [""]
    try:
        formats = [find_format(name) for name in names if name != "all"]
    except AsrError as error:
        raise click.BadParameter(f"{error}, and all") from error
    return list(FORMATS.values() if "all" in names else dict.fromkeys(formats))


def output_options(default: str) -> Decorator:
    return flag_group(
        click.option(
            "--output-format",
            "-f",
            "formats",
            multiple=True,
            default=[default],
            callback=_formats,
            metavar="FORMATS",
            help=f"Any of {', '.join(FORMATS)}, with commas between them, or all. One is printed; "
            "several go to files in the current folder.",
        ),
        click.option(
            "--output-dir",
            "-o",
            type=click.Path(file_okay=False, path_type=Path),
            help="Write DIR/<stem>.<format> instead. Finished files are skipped.",
        ),
        click.option("--overwrite", is_flag=True, help="Replace output files that are there."),
    )


@dataclass(frozen=True)
class Target:
    """What is still to be written for one input."""

    source: Input
    extensions: Sequence[str]
    place: Place | None = None  # None is standard output.

    @property
    def needs_words(self) -> bool:
        return any(find_format(extension).needs_words for extension in self.extensions)

    @property
    def folder(self) -> Path | None:
        return self.place.ledger.folder if self.place else None


class Outputs:
    """One run's results and messages."""

    def __init__(self, flags: dict[str, Any], model: str, purpose: str) -> None:
        """Removes its own flags from a command's keywords."""
        self.formats: list[Format] = flags.pop("formats")
        self.folder: Path | None = flags.pop("output_dir")
        self.overwrite: bool = flags.pop("overwrite")
        self.job = Job(purpose, as_typed(model, flags))
        self.failed = False
        self._kept: Counter[str] = Counter()  # Finished files, by the flags that made them
        if self.folder is None and len(self.formats) > 1:
            self.folder = Path()
            self.note("Several formats cannot be printed, so they go to the current folder")

    def plan(
        self, inputs: Iterable[Input], extension: Callable[[Input], str] | None = None
    ) -> list[Target]:
        """The work that is left. `extension` gives an input one file in place of the formats."""

        def extensions(source: Input) -> list[str]:
            return [extension(source)] if extension else [each.extension for each in self.formats]

        if self.folder is None:
            return [Target(source, extensions(source)) for source in inputs]
        places = self._places(inputs, self.folder)
        targets, finished = [], 0
        for place in places:
            with self.attempt(place.source):
                if needed := [
                    each for each in extensions(place.source) if self._needs(place, each)
                ]:
                    self._prepare(place, needed[0])
                    targets.append(Target(place.source, needed, place))
                else:
                    finished += 1
        if finished:
            self.note(
                f"Skipped {finished} of {len(places)}, already in {self.folder}; "
                "--overwrite does them again"
            )
        for flags, count in self._kept.items():
            if flags != self.job.flags:
                self.note(
                    f"Warning: {count} of the files kept in {self.folder} came from `{flags}`, "
                    f"not `{self.job.flags}`; use another --output-dir, or --overwrite"
                )
        return targets

    def write(self, target: Target, transcript: Transcript, *, complete: bool = True) -> None:
        """An incomplete transcript is written too, and the next run tries its input again."""
        media = None if target.source.pipe else target.source.path
        for extension in target.extensions:
            with self.attempt(target.source):
                text = render(transcript, extension, media=media, folder=target.folder)
                self.write_text(target, extension, text, complete=complete)

    def write_text(self, target: Target, extension: str, text: str, *, complete: bool) -> None:
        if target.place:
            target.place.write(extension, text, self.job, complete=complete)
        else:
            self.print(text)

    @contextmanager
    def attempt(self, source: Input) -> Iterator[None]:
        """A mistake in this block is reported, and the run goes on."""
        try:
            yield
        except AsrError as error:
            self.fail(source.describe(error))

    def print(self, text: str) -> None:
        print(text, end="", flush=True)

    def note(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def note_missing(self, source: Input, transcript: Transcript, offset: float = 0) -> None:
        for span in transcript.missing:
            when = from_to(offset + span.start, offset + span.end)
            self.note(f"Warning: {source}: no text for the speech {when}")

    def fail(self, message: str) -> None:
        self.failed = True
        self.note(f"Error: {message}")

    def _places(self, inputs: Iterable[Input], folder: Path) -> list[Place]:
        naming = Places(folder)
        places: dict[tuple[str, Path], Place] = {}
        for source in inputs:
            with self.attempt(source):
                place = naming.of(source)
                places.setdefault((place.origin.path, place.ledger.folder), place)
        naming.name(list(places.values()))
        return list(places.values())

    def _needs(self, place: Place, extension: str) -> bool:
        if place.needs(extension, self.job.purpose, overwrite=self.overwrite):
            return True
        if entry := place.entry(extension):
            self._kept[entry.job.flags] += 1
        else:
            self.note(f"{place.source}: {place.path(extension)} is already there, and is kept")
        return False

    def _prepare(self, place: Place, extension: str) -> None:
        """A folder that cannot be written should not come to light after hours of decoding."""
        folder = place.ledger.folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise AsrError(f"{folder}: cannot be made: {error.strerror}") from error
        if not os.access(folder, os.W_OK):
            raise AsrError(f"{folder}: cannot be written to")
        if place.stem != place.source.name.stem:
            self.note(f"{place.source}: its name is taken, so it goes to {place.path(extension)}")
