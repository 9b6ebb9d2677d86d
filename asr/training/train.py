"""Setting up a run: from manifests and settings to a trained checkpoint."""

import gc
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from torch import Tensor

from asr import hardware
from asr.config import updated
from asr.corpus.feature_cache import FeatureCache, shared_recordings
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.hub import find_model
from asr.families.loading import read_model
from asr.training.config import TrainingConfig
from asr.training.data import Corpus, read_corpus
from asr.training.defaults import resolve_config, with_source
from asr.training.display import open_display
from asr.training.feed import Feed
from asr.training.loop import Trainer
from asr.training.noise import Noise, find_noise
from asr.training.progress import describe_scores
from asr.training.run_folder import RunFolder
from asr.training.schedule import Schedule
from asr.training.start import fit_statistics, starting_model
from asr.training.team import Team, join_team

logger = logging.getLogger(__name__)


def train(
    manifest: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    valid: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Path:
    """Train a model, or resume the run in `output`. Returns the best checkpoint.

    `settings` has the shape of a config file, such as `{"epochs": 20, "model": {"width": 256}}`.
    """
    started = time.monotonic()
    settings = settings or {}
    hardware.set_up_cpu(threads, training=True)
    start_from = updated(TrainingConfig(), settings).start_from
    source = read_model(find_model(start_from)) if start_from else None
    given = with_source(settings, source)
    with join_team(device) as team:
        if not team.leads:
            logging.getLogger("asr").setLevel(logging.ERROR)
        corpus = read_corpus(Path(manifest), Path(valid) if valid else None, given, source)
        config = resolve_config(
            settings,
            corpus.hours,
            on_cpu=team.device.type == "cpu",
            transcribed_share=corpus.transcribed_share,
            source=source,
        )
        folder = RunFolder(Path(output), config, corpus.digest())
        with folder.claimed() if team.leads else nullcontext():
            _run(corpus, source, folder, team, started)
    return folder.model


def _run(
    corpus: Corpus, source: SpeechModel | None, folder: RunFolder, team: Team, started: float
) -> None:
    progress, state = folder.load_state()
    if len(set(team.gather(progress.steps))) > 1:
        raise AsrError(f"{folder.path}: must be one folder that all of the machines share")
    if team.leads:
        folder.rewrite_log(progress)
    schedule = Schedule(folder.config, started - progress.seconds)
    # A run that was given a new limit may be past that one too.
    overdue = progress.log and schedule.fraction(progress.epoch - 1) >= 1
    if not progress.finished and not overdue:
        trainer = _trainer(corpus, source, folder, team, state)
        del state  # It is several times the size of the model.
        if progress.steps:
            logger.info(f"Resuming in epoch {progress.epoch}, after {progress.steps} steps.")
        else:
            progress.setup_seconds = schedule.elapsed_seconds
        schedule.setup_seconds = progress.setup_seconds
        with (
            _long_lived(),
            open_display(folder.path, progress.epoch, visible=team.leads) as display,
        ):
            trainer.run(progress, schedule, display)
    if team.leads:
        folder.drop_own_cache()
    best = progress.best
    logger.info(f"Finished. Epoch {best['epoch']} was best: {describe_scores(best)}")


def _trainer(
    corpus: Corpus,
    source: SpeechModel | None,
    folder: RunFolder,
    team: Team,
    state: dict[str, Tensor],
) -> Trainer:
    config = folder.config
    cache = FeatureCache(folder.cache, config.features.mels)
    noise = Noise(find_noise(config.augmentation), cache, config.augmentation)
    recordings = shared_recordings([*corpus.train, *corpus.valid, *noise.pieces])
    if recordings:
        logger.info(f"Reading {len(recordings)} long recordings.")
        cache.fill(recordings[team.rank :: team.size])
        team.gather(None)
    model = starting_model(corpus, config, source, cache)
    if state:
        model.front_end.load_state_dict({key: state[key] for key in model.front_end.state_dict()})
    elif source is None:
        fit_statistics(model.front_end, corpus, cache)
    feed = Feed(corpus.train, cache, model, noise, config)
    trainer = Trainer(model, feed, corpus.valid, folder, team)
    if state:
        trainer.optimizer.restore(state)
    logger.info(
        f"Training {len(trainer.optimizer.weights) / 1e6:.1f} M weights on {team.device}: "
        f"{len(corpus.train)} utterances ({corpus.hours:.2f} h), {len(corpus.valid)} more "
        f"to validate, {config.batch_seconds:g} s a batch."
    )
    if config.task == "translate" and config.ctc_weight:
        learned = "the translation, as an aid to training only"
        if model.ctc_transcribes:
            learned = f"the transcripts, which {corpus.transcribed_share:.0%} of the rows have"
        logger.info(f"The CTC head learns {learned}.")
    return trainer


@contextmanager
def _long_lived() -> Iterator[None]:
    """Spare the garbage collector from walking the corpus and torch again every few steps."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
