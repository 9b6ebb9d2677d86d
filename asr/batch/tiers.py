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
from asr.transcription.transcript import Update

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
    tier_channels: Mapping[str, str] | None = None,
    audio_dir: StrPath | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = lambda _: None,
    **options: Any,
) -> list[FileResult]:
    """Copy ELAN and TextGrid files, with a new tier of text over the segments of each chosen one.

    tiers: Names, or patterns such as "tx@*". Not needed if only one tier is in use.
    new_tier: "asr" by default, or "asr-translation". A speaker's name is added, as in "asr@Ann".
    tier_channels: As in {"*@Ann": "left"}. A tier that is named for a channel needs none.
    audio_dir: Where the recordings are, if they are neither linked nor beside the files.

    The other arguments, and the results, are those of `transcribe_files`.
    """
    from asr.corpus.readers.recordings import Recordings
    from asr.formats.filling import Filling

    if options.get("speakers"):
        raise AsrError("a tier says who speaks, so --speakers does not apply to filling one")
    patterns = [tiers] if isinstance(tiers, str) else list(tiers)
    name = new_tier or ("asr-translation" if options.get("task") == "translate" else "asr")
    job = f"tier {name} over {', '.join(patterns) or 'the only one'}"
    channels = tier_channels or {}
    job += "".join(f", {tier} on channel {side}" for tier, side in sorted(channels.items()))
    run = Run(job, model, options, output_dir, overwrite)
    recordings = Recordings(Path(audio_dir)) if audio_dir else None
    with Inputs("ELAN or TextGrid", is_annotated) as found:
        fillings = {}
        for target in run.gather(found, inputs):
            with run.attempt(target):
                source = target.source
                if not is_annotated(source.path):
                    raise AsrError(f"{source}: has no tiers, not being an ELAN or TextGrid file")
                filling = Filling.of(source.path, patterns, name, recordings, channels)
                fillings[target] = filling
                target.source = replace(source, recording=filling.media.path)
                target.extensions = [source.path.suffix[1:]]
        if targets := run.unfinished(list(fillings)):
            recognizer, options = run.load_model()
            for target in targets:
                updates = recognizer.stream(fillings[target].clips, **options)
                _fill(run, target, fillings[target], updates, progress)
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
    texts: list[str] = []
    errors: list[AsrError] = []
    progress(Progress(source.path, 0, len(segments)))
    for update in updates:
        if update.error:
            errors.append(update.error)
        if update.transcript:
            warn_of_missing(source, update.transcript, offset=segments[len(texts)][1].start)
        if update.transcript or update.error:
            texts.append(update.transcript.text if update.transcript else "")
            progress(Progress(source.path, len(texts), len(segments)))
    if untimed := sum(len(tier.untimed) for tier in filling.parents.values()):
        logger.warning(f"{source}: annotations that have no times get no text ({untimed})")
    if errors:
        unread = f"{len(errors)} of {len(segments)} segments could not be read"
        run.fail(target, AsrError(f"{source}: {unread}; {errors[0]}"))
    elif empty := texts.count(""):
        logger.warning(f"{source}: no speech was found in {empty} of {len(texts)} segments")
    if any(texts) or not errors:
        with run.attempt(target):
            copy = filling.copy(texts, target.folder)
            run.write_text(target, target.extensions[0], copy, complete=not errors)
