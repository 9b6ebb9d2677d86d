"""What the jobs from files to files share: finding the work that is left, and its outcome."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asr.batch.inputs import Input, Inputs
from asr.batch.output_folder import Destination, OutputFolder
from asr.errors import AsrError
from asr.formats import find_format, find_formats, render
from asr.formats.timeline import from_to
from asr.output_files import OutputFiles, digest, files_among
from asr.transcription.transcript import Transcript

if TYPE_CHECKING:
    from asr.transcription.recognizer import Recognizer

logger = logging.getLogger("asr")

type StrPath = str | os.PathLike[str]
type Model = "Recognizer | StrPath | LazyModel"
type Loaded = tuple["Recognizer", dict[str, Any]]  # With the keywords for its methods

LOAD_OPTIONS = ("device", "threads", "exact", "precision")
# The first two cannot change the text, and the others are part of the job's name.
_NOT_SETTINGS = ("device", "threads", "task", "audio_track")


def load_model(name: StrPath, options: Mapping[str, Any]) -> Loaded:
    """A model loaded with the options that are for `asr.load`, and the other options."""
    from asr.transcription.recognizer import load

    given = {key: value for key, value in options.items() if value is not None}
    loading = {key: given.pop(key) for key in LOAD_OPTIONS if key in given}
    return load(name, **loading), given


@dataclass(frozen=True)
class LazyModel:
    """A model that is loaded only if there is work left. The commands have their own `load`."""

    name: StrPath
    load: Callable[[StrPath, Mapping[str, Any]], Loaded] = load_model


@dataclass
class FileResult:
    """What became of one input. A damaged recording has both `written` files and an `error`."""

    input: str
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # Those that were there already
    error: AsrError | None = None


@dataclass(frozen=True)
class Progress:
    path: Path  # The file being worked on
    done: int  # Recordings, or a tier's segments
    total: int
    seconds: float = 0.0  # Of the next one after those


type ProgressCallback = Callable[[Progress], object]


@dataclass(eq=False)
class Target:
    """What is still to be written for one input."""

    source: Input
    result: FileResult
    extensions: Sequence[str] = ()
    destination: Destination | None = None  # None is standard output.

    @property
    def needs_words(self) -> bool:
        return any(find_format(extension).needs_words for extension in self.extensions)

    @property
    def folder(self) -> Path | None:
        return self.destination.folder if self.destination else None


class Run:
    """One call of a job. An input's error goes to its result and the log, and the rest go on."""

    def __init__(
        self,
        job: str,
        model: Model,
        options: Mapping[str, Any],
        output_dir: StrPath | None,
        overwrite: bool,
    ) -> None:
        self.model = LazyModel(model) if isinstance(model, str | os.PathLike) else model
        self.options = {key: value for key, value in options.items() if value is not None}
        self.results: list[FileResult] = []
        if "audio_track" in self.options:
            job += f" of audio track {self.options['audio_track']}"
        self.files = OutputFiles(job, overwrite)
        self.folder: OutputFolder | None = None
        if output_dir is not None:
            name = self.model.name if isinstance(self.model, LazyModel) else self.model.folder
            self.folder = OutputFolder(Path(output_dir), self.files, _settings(name, self.options))
        self.files.claim([], inputs=list(files_among(self.options).values()))

    def gather(
        self, inputs: Inputs, names: StrPath | Iterable[StrPath], extensions: Sequence[str] = ()
    ) -> list[Target]:
        targets: list[Target] = []
        for path in [names] if isinstance(names, str | os.PathLike) else names:
            name = os.fspath(path)
            try:
                sources = inputs.expand(name)
            except (OSError, AsrError) as error:
                self.refuse(name, _named(name, error))
            else:
                targets += (self.add(source, extensions) for source in sources)
        return targets

    def add(self, source: Input, extensions: Sequence[str]) -> Target:
        self.results.append(FileResult(str(source)))
        return Target(source, self.results[-1], extensions)

    def refuse(self, name: str, error: AsrError) -> None:
        self.results.append(FileResult(name))
        _fail(self.results[-1], error)

    def unfinished(self, targets: list[Target]) -> list[Target]:
        """Those that have files still to be written, each of which can and may be."""
        if self.folder is None:
            return targets
        self.files.claim([], inputs=[path for target in targets for path in target.source.paths])
        named = self._with_destinations(targets, self.folder)
        left, finished = [], 0
        for target, destination in named:
            with self.attempt(target):
                needed = [e for e in target.extensions if self.folder.needs(destination, e)]
                kept = [destination.path(e) for e in target.extensions if e not in needed]
                target.extensions, target.result.kept = needed, kept
                if not needed:
                    finished += 1
                    continue
                left.append(target)
                if destination.stem != target.source.name.stem:
                    path = destination.path(needed[0])
                    logger.warning(f"{target.source}: its name is taken, so it goes to {path}")
        if finished:
            logger.info(
                f"Skipped {finished} of {len(named)}, already in {self.folder.path}; "
                "--overwrite does them again"
            )
        self.folder.warn_of_other_settings()
        return left

    def load_model(self) -> Loaded:
        if isinstance(self.model, LazyModel):
            return self.model.load(self.model.name, self.options)
        return self.model, dict(self.options)

    def write(self, target: Target, transcript: Transcript, *, complete: bool = True) -> None:
        media = None if target.source.pipe else target.source.path
        for extension in target.extensions:
            with self.attempt(target):
                text = render(transcript, extension, media=media, folder=target.folder)
                self.write_text(target, extension, text, complete=complete)

    def write_text(self, target: Target, extension: str, text: str, *, complete: bool) -> None:
        if self.folder and target.destination:
            target.result.written.append(
                self.folder.write(target.destination, extension, text, complete)
            )
        else:
            print(text, end="", flush=True)

    @contextmanager
    def attempt(self, target: Target) -> Iterator[None]:
        try:
            yield
        except AsrError as error:
            self.fail(target, error)

    def fail(self, target: Target, error: AsrError) -> None:
        if target.source.pipe:  # Its temporary name would mean nothing.
            error = AsrError(str(error).replace(str(target.source.path), target.source.pipe))
        _fail(target.result, error)

    def _with_destinations(
        self, targets: Sequence[Target], folder: OutputFolder
    ) -> list[tuple[Target, Destination]]:
        """A file that was named twice is done once."""
        unique: dict[tuple[str, str, Path], tuple[Target, Destination]] = {}
        for target in targets:
            try:
                destination = target.destination = folder.destination(target.source)
            except (OSError, AsrError) as error:
                self.fail(target, _named(target.source, error))
            else:
                key = destination.origin.path, target.source.rows, destination.folder
                unique.setdefault(key, (target, destination))
        folder.choose_stems([destination for _, destination in unique.values()])
        return list(unique.values())


def extensions_of(formats: str | Iterable[str]) -> list[str]:
    return [each.extension for each in find_formats(formats)]


def warn_of_missing(source: Input | str, transcript: Transcript, offset: float = 0) -> None:
    for span in transcript.missing:
        when = from_to(offset + span.start, offset + span.end)
        logger.warning(f"Warning: {source}: no text for the speech {when}")
    for span in transcript.doubtful:
        when = from_to(offset + span.start, offset + span.end)
        logger.warning(
            f"Warning: {source}: check the text {when}, for a repeat or another language"
        )


def _fail(result: FileResult, error: AsrError) -> None:
    result.error = result.error or error
    logger.error(f"Error: {error}")


def _named(name: object, error: OSError | AsrError) -> AsrError:
    return AsrError(f"{name}: {error.strerror}") if isinstance(error, OSError) else error


def _settings(model: StrPath | None, options: Mapping[str, Any]) -> str:
    """The model and the options that can change its text, as flags, for a person to compare."""
    words = [f"--model {model}"]
    for key, value in sorted(options.items()):
        if key in _NOT_SETTINGS:
            continue
        name = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif isinstance(value, list | tuple):
            words.append(f"--{name} {','.join(value)}")
        elif key in files_among(options) and os.access(value, os.R_OK) and Path(value).is_file():
            words.append(f"--{name} {Path(value).name} (digest {digest(Path(value))[:8]})")
        else:
            words.append(f"--{name} {value}")
    return " ".join(words)
