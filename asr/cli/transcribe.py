"""`asr transcribe`"""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from asr.cli.inputs import Inputs
from asr.cli.model_options import load_model, model_option, model_options
from asr.cli.outputs import Outputs, Target, output_options
from asr.cli.progress import progress_bar
from asr.cli.tiers import TierOptions, fill_tiers, tier_options
from asr.formats.plain import paragraphs
from asr.transcription.transcript import Segment, Update

_WORD_TIMESTAMPS = re.compile(r"--word[-_]timestamps(?:=(?i:(true)|(false)))?")


class WhisperSpellings(click.Command):
    """Takes `--word_timestamps True`. As an optional value, it would swallow a file's name."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            if joined and _WORD_TIMESTAMPS.fullmatch(pair := f"{joined[-1]}={word}"):
                joined[-1] = pair
            else:
                joined.append(word)
        plain = []
        for word in joined:
            if not (flag := _WORD_TIMESTAMPS.fullmatch(word)):
                plain.append(word)
            elif not flag[2]:
                plain.append(word.partition("=")[0])
        return super().parse_args(context, plain)


@click.command(cls=WhisperSpellings)
@click.argument("audio", nargs=-1, required=True)
@model_option
@output_options(default="txt")
@click.option("--word-timestamps", is_flag=True, help="Put each word and its times in the JSON.")
@model_options
@tier_options
def transcribe(audio: tuple[str, ...], model: str, **flags: Any) -> None:
    """Write down what is said in audio or video files.

    AUDIO is a file, a folder, or - for standard input. An ELAN or TextGrid file is copied with a
    new tier over its segments.
    """
    tiers = TierOptions.take(flags, audio)
    outputs = Outputs(flags, model, tiers.purpose if tiers else flags["task"] or "transcribe")
    if tiers:
        fill_tiers(audio, tiers, outputs, model, flags)
    else:
        with Inputs() as inputs:
            if targets := outputs.plan(inputs.gather(audio, outputs.fail)):
                _transcribe(targets, outputs, model, flags)
    sys.exit(int(outputs.failed))


def _transcribe(
    targets: Sequence[Target], outputs: Outputs, model: str, flags: dict[str, Any]
) -> None:
    recognizer, options = load_model(model, flags)
    options["word_timestamps"] |= any(target.needs_words for target in targets)
    paths = [target.source.path for target in targets]
    updates = recognizer.stream(paths, **options)
    with progress_bar(paths) as watch:
        watched = map(watch, updates)
        for target in targets:
            _deliver(target, watched, outputs)


def _deliver(target: Target, updates: Iterator[Update], outputs: Outputs) -> None:
    """Take one input's updates, and no more: the next may be minutes in coming."""
    last: list[Update] = []

    def segments() -> Iterable[Segment]:
        for update in updates:
            yield from update.segments
            if update.transcript or update.error:
                last.append(update)
                return

    is_live = target.place is None and target.extensions == ["txt"]
    for paragraph in paragraphs(segments()):
        if is_live:
            outputs.print(paragraph)
    [update] = last
    if transcript := update.transcript:
        if not (is_live and transcript.segments):
            outputs.write(target, transcript, complete=not update.error)
        outputs.note_missing(target.source, transcript)
    if update.error:
        outputs.fail(target.source.describe(update.error))
