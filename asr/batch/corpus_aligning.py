"""Forced alignment of manifests, folders and ELAN or TextGrid files, into an output folder."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, count, groupby
from operator import attrgetter
from pathlib import Path, PurePath
from typing import Any

from asr.batch.fit_list import FitList
from asr.batch.inputs import Input
from asr.batch.run import (
    FileResult,
    Loaded,
    Model,
    Progress,
    ProgressCallback,
    Run,
    StrPath,
    Target,
    extensions_of,
)
from asr.batch.tiers import is_annotated
from asr.corpus.annotations import group_copies, read_drafts
from asr.corpus.checks import check
from asr.corpus.manifest import Problem, Utterance
from asr.corpus.readers.detection import Source, find_corpus
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings
from asr.corpus.subtitles.cues import Episode
from asr.errors import AsrError
from asr.formats.word_tiers import WordTiers
from asr.text.files import UTF8
from asr.transcription.transcript import Transcript

# The rows of about this much speech are aligned together, and are a unit of work for a resumed run.
SHARD_SECONDS = 600

# If one of these changes in a row, its files are no longer finished.
_CONTENT = attrgetter(
    "id", "offset", "duration", "channel", "audio_track", "speaker", "text", "translation"
)
_NOT_IN_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]|^\.*$')


@dataclass(frozen=True)
class _Item:
    """The rows that go into one file of each format."""

    target: Target
    rows: Sequence[Utterance]
    tiers: WordTiers | None = None  # If that file is a copy

    @property
    def seconds(self) -> float:
        return sum(row.duration or 0 for row in self.rows)


def align_corpus(
    model: Model,
    sources: StrPath | Iterable[StrPath],
    output_dir: StrPath,
    *,
    formats: str | Iterable[str] = "json",
    tiers: str | Iterable[str] = (),
    tier_channels: Mapping[str, str] | None = None,
    transcripts: StrPath | None = None,
    audio_dir: StrPath | None = None,
    encoding: str = UTF8,
    overwrite: bool = False,
    progress: ProgressCallback = lambda _: None,
    **options: Any,
) -> list[FileResult]:
    """Write the times of a corpus's words and letters, and a list of its worst-fitting segments.

    sources: Manifests, folders or tables as `asr.prepare` reads them, or ELAN and TextGrid files.
        Those two are copied with new tiers, whatever the `formats`.
    tiers, tier_channels, transcripts, audio_dir, encoding: As for `asr.prepare`.

    The options are those of `asr.align`. The other arguments, and the results, are those of
    `transcribe_files`, with a result for each row that has an id and for each other recording.
    """
    if options.get("speakers"):
        raise AsrError("a corpus's rows say who speaks, so --speakers does not apply to it")
    reading = ReadOptions(
        encoding=encoding,
        audio_dir=Path(audio_dir) if audio_dir else None,
        transcripts=os.fspath(transcripts) if transcripts else None,
        tiers=[tiers] if isinstance(tiers, str) else list(tiers),
        tier_channels=tier_channels or {},
    )
    chosen = "".join(f", tier {name}" for name in reading.tiers)
    chosen += "".join(f", {t} on channel {c}" for t, c in sorted(reading.tier_channels.items()))
    run = Run(f"align a corpus{chosen}", model, options, output_dir, overwrite)
    folder, items = Path(output_dir), []
    for source in map(Path, [sources] if isinstance(sources, str | os.PathLike) else sources):
        try:
            items += _read(run, source, reading, extensions_of(formats), folder)
        except AsrError as error:
            run.refuse(str(source), error)
    unfinished = set(run.unfinished([item.target for item in items]))
    items = [item for item in items if item.target in unfinished or item.target.result.kept]
    if items:
        _align(run, items, unfinished, FitList(folder, run.files), progress)
    return run.results


def _read(
    run: Run, path: Path, reading: ReadOptions, extensions: Sequence[str], output_dir: Path
) -> list[_Item]:
    source = find_corpus(path, reading)
    if not (annotated := list(filter(is_annotated, source.files))):
        run.files.claim([], inputs=source.files)
        return list(_rows_by_name(run, path, source, extensions))
    if path.resolve() in (inner := output_dir.resolve()).parents:  # An earlier run's copies
        annotated = [file for file in annotated if inner not in file.resolve().parents]
    run.files.claim([], inputs=annotated)
    folder = path if path.is_dir() else path.parent
    recordings, items = Recordings(reading.audio_dir or folder), []
    for copies in group_copies(annotated):
        try:
            tiers = WordTiers.of(read_drafts(copies, reading.encoding), reading, recordings)
        except AsrError as error:
            run.refuse(str(copies[0]), error)
        else:
            file = tiers.document.path
            given = Input(file, file.relative_to(folder), recording=tiers.media.path)
            items.append(_Item(run.add(given, [file.suffix[1:]]), tiers.rows, tiers))
    return items


def _rows_by_name(
    run: Run, path: Path, source: Source, extensions: Sequence[str]
) -> Iterator[_Item]:
    """A row with an id gets files of its own. Other rows share those of their recording."""
    rows, problems = [], []
    for entry in source.entries:
        match entry:
            case Utterance():
                rows.append(entry)
            case Episode():
                rows += (replace(cue, id=None) for cue in entry.cues)
            case Problem():
                problems.append(entry)
    if not (rows or problems):
        raise AsrError(f"{path}: has no rows")
    rows, unusable = check(rows, target=None)
    for problem in problems + unusable:
        run.refuse(problem.origin, AsrError(str(problem)))
    groups = defaultdict(list)
    for row in rows:
        groups[row.id, Path(row.audio_filepath)].append(row)
    for (name, audio), group in groups.items():
        parts = [_NOT_IN_NAMES.sub("_", part) for part in (name or audio.stem).split("/")]
        parts[-1] += audio.suffix or ".audio"  # Or what follows a dot in the id would be cut off
        digest = hashlib.sha256(repr(list(map(_CONTENT, group))).encode()).hexdigest()[:16]
        yield _Item(run.add(Input(audio, PurePath(*parts), rows=digest), extensions), group)


def _align(
    run: Run,
    items: Sequence[_Item],
    unfinished: set[Target],
    ranking: FitList,
    progress: ProgressCallback,
) -> None:
    """A shard is aligned whole, finished files and all, since its rows train the HMM together."""
    load_model, total = cache(run.load_model), sum(len(item.rows) for item in items)
    done = count()

    def report(row: Utterance) -> None:
        progress(Progress(Path(row.audio_filepath), next(done), total))

    def output(item: _Item) -> str:
        assert item.target.destination
        return item.target.source.name.with_name(item.target.destination.stem).as_posix()

    for shard in _shards(items):
        wanted = [item.target in unfinished or ranking.lacks(output(item)) for item in shard]
        rows = [row for item in shard for row in item.rows]
        if not any(wanted):
            done = count(next(done) + len(rows))
            continue
        results = iter(_aligned(load_model(), rows, report))
        for item, is_wanted in zip(shard, wanted, strict=True):
            own = [next(results) for _ in item.rows]
            if is_wanted:
                ranking.enter(output(item), _write(run, item, own))
        ranking.write()
    ranking.report()


def _shards(items: Sequence[_Item]) -> Iterator[list[_Item]]:
    """Of about equal length, with the rows of a language together."""
    items = sorted(items, key=lambda item: item.rows[0].language or "")
    *starts, total = accumulate((item.seconds for item in items), initial=0.0)
    length = (total or 1) / max(1, round(total / SHARD_SECONDS))
    for _, group in groupby(zip(starts, items, strict=True), key=lambda pair: pair[0] // length):
        yield [item for _, item in group]


def _aligned(
    loaded: Loaded, rows: Sequence[Utterance], report: Callable[[Utterance], object]
) -> list[Transcript | AsrError]:
    from asr.alignment.corpus import align_rows  # It needs torch, which finished work does not.

    recognizer, options = loaded
    return align_rows(recognizer, rows, progress=report, **options)


def _write(
    run: Run, item: _Item, results: Sequence[Transcript | AsrError]
) -> list[tuple[str, Transcript]]:
    """Returns the rows that were aligned, each after its origin."""
    target, aligned = item.target, []
    for row, result in zip(item.rows, results, strict=True):
        if isinstance(result, AsrError):
            run.fail(target, AsrError(f"{row.origin}: {result}"))
        else:
            aligned.append((row.origin, result))
    is_complete = len(aligned) == len(results)
    if aligned and item.tiers:
        transcripts = [None if isinstance(each, AsrError) else each for each in results]
        for extension in target.extensions:
            with run.attempt(target):
                copy = item.tiers.copy(transcripts, target.folder)
                run.write_text(target, extension, copy, complete=is_complete)
    elif aligned:
        run.write(target, _joined([each for _, each in aligned]), complete=is_complete)
    return aligned


def _joined(parts: Sequence[Transcript]) -> Transcript:
    segments = sorted((s for part in parts for s in part.segments), key=lambda s: s.start)
    added = sorted((s for part in parts for s in part.added), key=lambda s: s.start)
    duration = max(part.duration for part in parts)
    return replace(parts[0], segments=tuple(segments), added=tuple(added), duration=duration)
