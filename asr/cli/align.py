"""`asr align`"""

import hashlib
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from asr.cli.flags import encoding_option
from asr.cli.inputs import Inputs
from asr.cli.model_options import load_model, model_option, model_options
from asr.cli.outputs import Outputs, Target, output_options
from asr.cli.progress import progress_bar
from asr.errors import AsrError
from asr.formats.timeline import from_to
from asr.text.files import read_text
from asr.transcription.transcript import Segment, Transcript, Update

QUOTED_CHARACTERS = 60


@click.command()
@click.argument("audio", type=click.Path(dir_okay=False, allow_dash=True))
@click.argument("text", type=Path)
@model_option
@output_options(default="json")
@encoding_option
@click.option(
    "--trust-text", is_flag=True, help="Take TEXT to be all that is said, whatever the model hears."
)
@model_options
def align(audio: str, text: Path, model: str, encoding: str, **flags: Any) -> None:
    """Find when each word of a known text is spoken.

    AUDIO is a file, or - for standard input. TEXT is a plain text file. Lines that do not match
    the speech are listed on standard error.
    """
    given = read_text(text, encoding)
    # What was made from an earlier draft of the text is not a finished file.
    outputs = Outputs(flags, model, f"align text {hashlib.sha256(given.encode()).hexdigest()[:8]}")
    with Inputs() as inputs:
        for target in outputs.plan(inputs.gather([audio], outputs.fail)):
            with outputs.attempt(target.source):
                _protect(text, target)
                transcript = _align(target, text, given, model, flags)
                outputs.write(target, transcript)
                for warning in _warnings(transcript, text):
                    outputs.note(f"Warning: {warning}")
    sys.exit(int(outputs.failed))


def _protect(text: Path, target: Target) -> None:
    paths = map(target.place.path, target.extensions) if target.place else ()
    if any(path.exists() and path.samefile(text) for path in paths):
        raise AsrError(f"{text}: would be replaced by its own output; use another --output-dir")


def _align(target: Target, text: Path, given: str, model: str, flags: dict[str, Any]) -> Transcript:
    from asr.alignment import aligner

    recognizer, options = load_model(model, flags)
    audio = target.source.path
    with progress_bar([audio]) as watch:
        options["progress"] = lambda seconds: watch(Update(0, seconds))
        try:
            return aligner.align(recognizer, audio, given, **options)
        except aligner.MismatchError as error:
            raise AsrError(f"{audio} and {text}: {error}") from error


def _warnings(transcript: Transcript, text: Path) -> Iterator[str]:
    """Lines that were skipped together share a warning."""
    for verdict, run in groupby(transcript.segments, key=lambda segment: segment.match):
        segments = list(run)
        if verdict == "skipped":
            first, last = segments[0].line, segments[-1].line
            lines = first if first == last else f"{first}-{last}"
            yield f"{text}:{lines}: not spoken: {_quoted(segments[0])}"
        elif verdict == "differs":
            for own in segments:
                yield f"{text}:{own.line}: differs from the speech {_when(own)}: {_quoted(own)}"
    for segment in transcript.added:
        yield f"{text}: lacks the speech {_when(segment)}: {_quoted(segment)}"


def _when(segment: Segment) -> str:
    return from_to(segment.start, segment.end)


def _quoted(segment: Segment) -> str:
    return f'"{segment.text[:QUOTED_CHARACTERS]}{"..." * (len(segment.text) > QUOTED_CHARACTERS)}"'
