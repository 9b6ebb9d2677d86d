"""Forced alignment of a recording with a text file, into an output folder."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from asr.batch.inputs import Inputs
from asr.batch.run import (
    FileResult,
    Model,
    Progress,
    ProgressCallback,
    Run,
    StrPath,
    extensions_of,
)
from asr.errors import AsrError
from asr.formats.timeline import from_to
from asr.text.files import UTF8
from asr.transcription.transcript import Segment, Transcript

logger = logging.getLogger("asr")

QUOTED_CHARACTERS = 60


def align_file(
    model: Model,
    audio: StrPath,
    text: StrPath,
    output_dir: StrPath | None,
    *,
    formats: str | Iterable[str] = "json",
    encoding: str = UTF8,
    overwrite: bool = False,
    progress: ProgressCallback = lambda _: None,
    **options: Any,
) -> FileResult:
    """Write the times of the words in the file `text`, as `asr align` does.

    Lines that do not match the speech are logged. The options are those of `asr.align`, and the
    other arguments those of `transcribe_files`.
    """
    from asr.alignment.text_files import read_known_text  # It brings in the decoders.

    if os.path.isdir(audio):  # noqa: PTH112 (to pathlib, "" is the current folder)
        raise AsrError(f"{audio}: is a folder; give the one recording that {text} is the text of")
    text, extensions = Path(text), extensions_of(formats)
    words = read_known_text(text, encoding)
    # What was made from an earlier draft of the text is not a finished file.
    job = f"align text {hashlib.sha256(words.encode()).hexdigest()[:8]}"
    run = Run(job, model, options, output_dir, overwrite)
    run.files.claim([], inputs=[text])
    with Inputs() as found:
        for target in run.unfinished(run.gather(found, audio, extensions)):
            with run.attempt(target):
                transcript = _align(run, target.source.path, text, words, progress)
                run.write(target, transcript)
                for warning in _warnings(transcript, text):
                    logger.warning(f"Warning: {warning}")
    return run.results[0]


def _align(run: Run, audio: Path, text: Path, words: str, progress: ProgressCallback) -> Transcript:
    from asr.alignment import aligner

    recognizer, options = run.load_model()
    options["progress"] = lambda seconds: progress(Progress(audio, 0, 1, seconds))
    progress(Progress(audio, 0, 1))
    try:
        return aligner.align(recognizer, audio, words, **options)
    except aligner.MismatchError as error:
        raise AsrError(f"{audio} and {text}: {error}") from error


def _warnings(transcript: Transcript, text: Path) -> Iterator[str]:
    """Lines that were skipped together share a warning."""
    for verdict, run in groupby(transcript.segments, key=lambda segment: segment.match):
        segments = list(run)
        if verdict == "skipped":
            first, last = segments[0].line, segments[-1].line
            lines = first if first == last else f"{first}-{last}"
            yield f"{text}:{lines}: not spoken: {quoted(segments[0].text)}"
        elif verdict == "differs":
            for segment in segments:
                where = f"{text}:{segment.line}"
                yield f"{where}: differs from the speech {_when(segment)}: {quoted(segment.text)}"
    for segment in transcript.added:
        yield f"{text}: lacks the speech {_when(segment)}: {quoted(segment.text)}"


def _when(segment: Segment) -> str:
    return from_to(segment.start, segment.end)


def quoted(text: str) -> str:
    return f'"{text[:QUOTED_CHARACTERS]}{"..." * (len(text) > QUOTED_CHARACTERS)}"'
