"""Transcribing files and folders into an output folder."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from asr.batch.inputs import Inputs
from asr.batch.run import (
    FileResult,
    Model,
    Progress,
    ProgressCallback,
    Run,
    StrPath,
    Target,
    extensions_of,
    warn_of_missing,
)
from asr.errors import AsrError
from asr.formats.plain import paragraphs
from asr.transcription.transcript import Segment, Update


def transcribe_files(
    model: Model,
    inputs: StrPath | Iterable[StrPath],
    output_dir: StrPath | None,
    *,
    formats: str | Iterable[str] = "txt",
    overwrite: bool = False,
    distributed: bool = False,
    progress: ProgressCallback = lambda _: None,
    **options: Any,
) -> list[FileResult]:
    """Write `output_dir/<stem>.<format>` for each recording, as `asr transcribe` does.

    model: A `Recognizer`, or a name for `asr.load`, which is loaded only if there is work left.
    inputs: Files, folders to search, or "-" for standard input.
    output_dir: None prints to standard output.
    formats: Names as for `asr.render`, or "all".
    overwrite: Do finished files again, and replace files that were edited or are not ours.
    distributed: Share the inputs among the processes of `torchrun`, which must all make this call.
    options: Those of `Recognizer.transcribe` and, with a model's name, those of `asr.load`.

    An input that fails does not stop the others: its error is logged, and is in its result.
    """
    extensions = extensions_of(formats)
    run = Run(options.get("task") or "transcribe", model, options, output_dir, overwrite)
    with Inputs() as found:

        def plan() -> list[Target]:
            return run.unfinished(run.gather(found, inputs, extensions))

        if distributed:
            _transcribe_shard(run, plan, progress)
        elif targets := plan():
            _transcribe(run, targets, progress)
    return run.results


def _transcribe_shard(
    run: Run, plan: Callable[[], list[Target]], progress: ProgressCallback
) -> None:
    """No rank writes until all have found the same work, or returns until all have done it."""
    from asr.distributed import process_group

    if run.folder is None:
        raise AsrError("several processes cannot share standard output; give --output-dir")
    with process_group(run.options.get("device")) as group:
        with group.main_logs(logging.CRITICAL):
            targets = plan()
        work = [(str(target.source), target.extensions) for target in targets]
        if any(other != work for other in group.all_gather(work)):
            raise AsrError(
                f"{run.folder.path}: the processes found different work to do; the inputs and this "
                "folder must be the same on all of their machines"
            )
        if own := targets[group.shard]:
            _transcribe(run, own, progress if group.is_main else lambda _: None)
        for rank, results in enumerate(group.all_gather([target.result for target in own])):
            for target, result in zip(targets[rank :: group.world_size], results, strict=True):
                target.result.written, target.result.error = result.written, result.error


def _transcribe(run: Run, targets: Sequence[Target], progress: ProgressCallback) -> None:
    recognizer, options = run.load_model()
    if any(target.needs_words for target in targets):
        options["word_timestamps"] = True
    paths = [target.source.path for target in targets]
    # A lone recording may take speaker turns that bear another name. The last one left may not.
    is_last_left = len(paths) == 1 < len(run.results)
    updates = recognizer.stream(iter(paths) if is_last_left else paths, **options)

    def of_one_input(index: int) -> Iterator[Update]:
        """And no more: the next input's may be minutes in coming."""
        path = paths[index]
        progress(Progress(path, index, len(targets)))
        for update in updates:
            yield update
            if update.transcript or update.error:
                progress(Progress(path, index + 1, len(targets)))
                return
            progress(Progress(path, index, len(targets), update.seconds))

    for index, target in enumerate(targets):
        _deliver(run, target, of_one_input(index))


def _deliver(run: Run, target: Target, updates: Iterable[Update]) -> None:
    last = Update(0, 0)
    is_live = target.destination is None and target.extensions == ["txt"]

    def segments() -> Iterator[Segment]:
        nonlocal last
        for last in updates:
            yield from last.segments
            if is_live:
                sys.stdout.flush()

    for piece in paragraphs(segments()):
        if is_live:
            print(piece, end="", flush=piece == "\n")
    if transcript := last.transcript:
        if not (is_live and transcript.segments):
            run.write(target, transcript, complete=not last.error)
        warn_of_missing(target.source, transcript)
    if last.error:
        run.fail(target, last.error)
