"""Transcribing the segments of ELAN and TextGrid files into new tiers."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asr.batch.inputs import Inputs
from asr.batch.run import (
    FileResult,
    Model,
    Progress,
    ProgressCallback,
    Run,
    StrPath,
    Target,
    warn_of_missing,
)
from asr.errors import AsrError
from asr.transcription.transcript import Transcript, Update

if TYPE_CHECKING:
    from asr.formats.filling import Filling

logger = logging.getLogger("asr")


def fill_tiers(
    model: Model,
    inputs: StrPath | Iterable[StrPath],
    output_dir: StrPath | None,
    *,
    tiers: str | Iterable[str] = (),
    new_tier: str | None = None,
    redo_unchecked: bool = False,
    tier_channels: Mapping[str, str] | None = None,
    audio_dir: StrPath | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = lambda _: None,
    **options: Any,
) -> list[FileResult]:
    """Copy ELAN and TextGrid files, with a new tier of text over the segments of each chosen one.

    tiers: Names, or patterns such as "tx@*". Not needed if only one tier is in use.
    new_tier: "asr" by default, or "asr-translation". A speaker's name is added, as in "asr@Ann".
    redo_unchecked: Add no tier, but replace the machine text that nobody has checked.
    tier_channels: As in {"*@Ann": "left"}. A tier that is named for a channel needs none.
    audio_dir: Where the recordings are, if they are neither linked nor beside the files.

    The other arguments, and the results, are those of `transcribe_files`.
    """
    from asr.corpus.readers.recordings import Recordings
    from asr.formats.filling import Filling, Refilling

    if options.get("speakers"):
        raise AsrError("a tier says who speaks, so --speakers does not apply to filling one")
    patterns = [tiers] if isinstance(tiers, str) else list(tiers)
    if redo_unchecked and new_tier:
        raise AsrError("--redo-unchecked writes in the tiers that are there; omit --new-tier")
    translates = options.get("task") == "translate"
    name = new_tier or ("asr-translation" if translates else "asr")
    job = f"tier {name} over {', '.join(patterns) or 'the only one'}"
    if redo_unchecked:
        job = (
            f"unchecked {'translations' if translates else 'text'} of {', '.join(patterns) or '*'}"
        )
    channels = tier_channels or {}
    job += "".join(f", {tier} on channel {side}" for tier, side in sorted(channels.items()))
    run = Run(job, model, options, output_dir, overwrite)
    recordings = Recordings(Path(audio_dir)) if audio_dir else None
    with Inputs("ELAN or TextGrid", is_annotated) as found:
        fillings: dict[Target, Filling] = {}
        for target in run.gather(found, inputs):
            with run.attempt(target):
                source = target.source
                if not is_annotated(source.path):
                    raise AsrError(f"{source}: has no tiers, not being an ELAN or TextGrid file")
                where = recordings, channels, translates
                if redo_unchecked:
                    fillings[target] = Refilling.of_unchecked(source.path, patterns, *where)
                else:
                    fillings[target] = Filling.of(source.path, patterns, name, *where)
                target.source = replace(source, recording=fillings[target].media.path)
                target.extensions = [source.path.suffix[1:]]
        if targets := run.unfinished(list(fillings)):
            recognizer, options = run.load_model()
            for target in targets:
                filling = fillings[target]
                if (options.get("task") or recognizer.model.task) == "translate":
                    if redo_unchecked and not translates:
                        raise AsrError("this model translates; give --task translate")
                    filling = replace(filling, is_translation=True)
                _fill(run, target, filling, recognizer.stream(filling.clips, **options), progress)
    return run.results


def is_annotated(path: Path) -> bool:
    return path.suffix.lower() in (".eaf", ".textgrid")


def _fill(
    run: Run,
    target: Target,
    filling: "Filling",
    updates: Iterable[Update],
    progress: ProgressCallback,
) -> None:
    source, segments = target.source, filling.segments
    transcripts: list[Transcript | None] = []
    errors: list[AsrError] = []
    progress(Progress(source.path, 0, len(segments)))
    for update in updates:
        if update.error:
            errors.append(update.error)
        if update.transcript:
            warn_of_missing(source, update.transcript, offset=segments[len(transcripts)][1].start)
        if update.transcript or update.error:
            transcripts.append(update.transcript)
            progress(Progress(source.path, len(transcripts), len(segments)))
    texts = [transcript.text if transcript else "" for transcript in transcripts]
    if untimed := sum(len(tier.untimed) for tier in filling.parents.values()):
        logger.warning(f"{source}: annotations that have no times get no text ({untimed})")
    if errors:
        unread = f"{len(errors)} of {len(segments)} segments could not be read"
        run.fail(target, AsrError(f"{source}: {unread}; {errors[0]}"))
    elif empty := texts.count(""):
        logger.warning(f"{source}: no speech was found in {empty} of {len(texts)} segments")
    if any(texts) or not errors:
        with run.attempt(target):
            copy = filling.copy(transcripts, target.folder)
            run.write_text(target, target.extensions[0], copy, complete=not errors)
