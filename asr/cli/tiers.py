"""`asr transcribe` on ELAN and TextGrid files: a new tier over their segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asr.cli.flags import flag_group, was_given
from asr.cli.inputs import Inputs
from asr.cli.model_options import load_model
from asr.cli.outputs import Outputs, Target
from asr.cli.progress import progress_bar
from asr.corpus.annotations import SUFFIXES
from asr.corpus.readers.recordings import Recordings
from asr.errors import AsrError

if TYPE_CHECKING:
    from asr.formats.filling import Filling
    from asr.transcription.recognizer import Recognizer

tier_options = flag_group(
    click.option(
        "--tier",
        "tiers",
        multiple=True,
        help="The ELAN or TextGrid tiers whose segments get text, by name or as in 'tx@*'.",
    ),
    click.option("--new-tier", help="The new tier's name.  [default: asr, or asr-translation]"),
    click.option(
        "--audio-dir",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Where their recordings are, if neither linked nor beside them.",
    ),
)


def is_annotated(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@dataclass(frozen=True)
class TierOptions:
    patterns: tuple[str, ...]
    name: str
    audio_dir: Path | None

    @classmethod
    def take(cls, flags: dict[str, Any], arguments: Sequence[str]) -> "TierOptions | None":
        """Remove these flags from a command's keywords. None means that no tier is to be filled."""
        patterns, name, audio_dir = (flags.pop(key) for key in ("tiers", "new_tier", "audio_dir"))
        if not (patterns or name or audio_dir or all(map(is_annotated, arguments))):
            return None
        if was_given("formats"):
            raise click.UsageError("a copy with a new tier keeps its format; omit --output-format")
        default = "asr-translation" if flags["task"] == "translate" else "asr"
        return cls(patterns, name or default, audio_dir)

    @property
    def purpose(self) -> str:
        return f"tier {self.name} over {', '.join(self.patterns) or 'the only one'}"


def fill_tiers(
    arguments: Sequence[str],
    tiers: TierOptions,
    outputs: Outputs,
    model: str,
    flags: dict[str, Any],
) -> None:
    from asr.formats.filling import Filling

    with Inputs("ELAN or TextGrid", is_annotated) as inputs:
        sources = []
        for source in inputs.gather(arguments, outputs.fail):
            if is_annotated(source.path.name):
                sources.append(source)
            else:
                outputs.fail(f"{source}: has no tiers, not being an ELAN or TextGrid file")
        recordings = Recordings(tiers.audio_dir) if tiers.audio_dir else None
        work = []
        for target in outputs.plan(sources, lambda source: source.path.suffix[1:]):
            with outputs.attempt(target.source):
                filling = Filling.of(target.source.path, tiers.patterns, tiers.name, recordings)
                work.append((target, filling))
        if work:
            recognizer, options = load_model(model, flags)
            for target, filling in work:
                _fill(target, filling, outputs, recognizer, options)


def _fill(
    target: Target,
    filling: "Filling",
    outputs: Outputs,
    recognizer: "Recognizer",
    options: dict[str, Any],
) -> None:
    segments = [segment for _, segment in filling.segments]
    updates = recognizer.stream(map(filling.clip, segments), **options)
    texts = [""] * len(segments)
    errors: list[AsrError] = []
    with progress_bar([target.source.path] * len(segments)) as watch:
        for update in map(watch, updates):
            if update.error:
                errors.append(update.error)
            if update.transcript:
                texts[update.place] = update.transcript.text
                offset = segments[update.place].start
                outputs.note_missing(target.source, update.transcript, offset)
    if untimed := sum(len(tier.untimed) for tier in filling.parents.values()):
        outputs.note(f"{target.source}: annotations that have no times get no text ({untimed})")
    if errors:
        outputs.fail(
            f"{target.source}: {len(errors)} of {len(segments)} segments could not be read; "
            f"{errors[0]}"
        )
    elif empty := texts.count(""):
        outputs.note(f"{target.source}: no speech was heard in {empty} of {len(texts)} segments")
    if any(texts) or not errors:
        with outputs.attempt(target.source):
            copy = filling.copy(texts, target.folder)
            outputs.write_text(target, target.extensions[0], copy, complete=not errors)
