"""One model, trained in one folder: setting it up, resuming it, and finishing its checkpoint."""

import gc
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from asr.corpus.batching import group_by_length
from asr.corpus.feature_cache import BATCH_SECONDS, FeatureCache, shared_recordings
from asr.corpus.manifest import Utterance
from asr.corpus.texts import Text
from asr.distributed import ProcessGroup
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.loading import read_model
from asr.features import FRAMES_PER_SECOND, LogMel
from asr.model.lora import adapters
from asr.model.network import Network
from asr.training import search_tuning
from asr.training.augmentation import Noise, PerturbedCopy, find_noise
from asr.training.config import TrainingConfig, resolve_config, usual_epochs
from asr.training.data import Corpus
from asr.training.loader import TrainingSet
from asr.training.loop import Trainer, seed_generators
from asr.training.memory import check_model_size, fitting_lora_rank
from asr.training.optimizer import Optimizer
from asr.training.progress import Progress, Schedule, describe_scores, open_display, report_end
from asr.training.run_folder import RunFolder
from asr.training.start import NEW_TRANSLATOR, Start
from asr.training.validation import ValidationSet

logger = logging.getLogger(__name__)

# The features' mean and deviation are taken from this many.
STATISTICS_UTTERANCES = 300
# Of a time limit, the most that goes to a frozen encoder before the first step, and what is kept
# back for tuning the search
EXTRACTION_SHARE, TUNING_SHARE = 0.5, 0.05


@dataclass(frozen=True)
class Run:
    path: Path
    corpus: Corpus
    texts: Sequence[Text]  # With no audio
    settings: Mapping[str, Any]
    start: Start
    group: ProcessGroup
    cache_folder: Path

    def __post_init__(self) -> None:
        self.start.training.check(self.config)
        if self.start.fine_tuning is None:
            check_model_size(self.config, self.group.device)
        if self.texts and not self._tunes_search:
            raise AsrError(
                "--text makes an n-gram, which neither Whisper's own decoder nor tune_search=false "
                "has; leave it out, and give an ARPA file as --lm when you transcribe"
            )

    @cached_property
    def config(self) -> TrainingConfig:
        fine_tuning, device = self.start.fine_tuning, self.group.device
        return resolve_config(
            self.settings,
            self.corpus.hours,
            on_cpu=device.type == "cpu",
            transcribed_share=self.corpus.transcribed_share,
            fine_tuning=fine_tuning,
            lora_rank=fitting_lora_rank(fine_tuning, device),
        )

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.path, self.config, self.corpus)

    def part(self, name: str, time_share: float, **changes: Any) -> "Run":
        """A run in a subfolder, with a share of any time limit."""
        settings = dict(changes.pop("settings", self.settings))
        if minutes := self.config.max_minutes:
            settings["max_minutes"] = max(0.01, minutes * time_share)
        return replace(self, path=self.path / name, settings=settings, **changes)

    def deadline(self, started: float, share: float = 1.0) -> float:
        """When this share of the time limit is over, by `time.monotonic`."""
        return started + 60 * share * (self.config.max_minutes or math.inf)

    def finish(self, started: float) -> Progress:
        """Train for as long as is left, and see that the best checkpoint is in its place."""
        folder, group = self.folder, self.group
        progress, state = folder.load_state()
        if len(set(group.all_gather(progress.steps))) > 1:
            raise AsrError(f"{folder.path}: must be one folder that all of the machines share")
        started -= progress.seconds
        schedule = Schedule(self.config, started, TUNING_SHARE if self._tunes_search else 0.0)
        # A run that was given a new limit may be past that one too.
        overdue = progress.log and schedule.fraction(progress.epoch - 1) >= 1
        will_train = not progress.finished and not overdue
        if group.is_main:
            folder.prepare(progress, will_train=will_train)
        if will_train:
            trainer = self._trainer(state, self.deadline(started, EXTRACTION_SHARE))
            state.clear()  # It is several times the size of the model.
            if progress.steps:
                logger.info(f"Resuming in epoch {progress.epoch}, after {progress.steps} steps.")
            else:
                progress.setup_seconds = schedule.elapsed_seconds
            schedule.setup_seconds = progress.setup_seconds
            with (
                _long_lived(),
                open_display(folder.path, progress.epoch, visible=group.is_main) as display,
            ):
                trainer.run(progress, schedule, display)
        if group.is_main and not _loads(folder.model):
            self._replace_lost_model(progress)
        group.barrier()
        usual = usual_epochs(self.corpus.hours, self.start.fine_tuning)
        report_end(progress, self.config, None if self.start is NEW_TRANSLATOR else usual)
        # A model that release 0.1.0 finished stays as it is.
        if self._tunes_search and (will_train or self.texts or not self.corpus.as_in_0_1):
            self._tune_search(progress, self.deadline(started if will_train else time.monotonic()))
        return group.all_gather(progress)[0]

    @property
    def _tunes_search(self) -> bool:
        return self.config.tune_search and self.start.training.tunes_search

    @cached_property
    def _cache(self) -> FeatureCache:
        cache = self.start.training.feature_cache(self.cache_folder, self.config)
        if not cache.is_cheap:
            cache.front_end.place(self.group.device, may_round=True)
        return cache

    @property
    def _validation_set(self) -> ValidationSet:
        needs_fallback = self.start.training.needs_fallback
        return ValidationSet(self.corpus.valid, self._cache, self.config, needs_fallback)

    def _trainer(self, state: dict[str, Tensor], deadline: float) -> Trainer:
        corpus, config, cache, group = self.corpus, self.config, self._cache, self.group
        pieces, caches = find_noise(config.augmentation), [cache]
        # Only log-mel frames can be mixed, or moved in pitch.
        if not isinstance(cache.front_end, LogMel):
            copies, pieces = PerturbedCopy.all(config.augmentation, pieces), []
            caches += [FeatureCache(cache.folder, cache.front_end, copy) for copy in copies]
        self._extract(cache, [*corpus.valid, *corpus.train, *pieces], deadline)
        for perturbed in caches[1:]:
            self._extract(perturbed, corpus.train, deadline)
        model = self._initial_model(state)
        examples = self.start.training.examples(corpus.train, model, config)
        noise = Noise(pieces, cache, config.augmentation)
        data = TrainingSet(corpus.train, examples, caches, noise, config)
        trainer = Trainer(model, data, self._validation_set, self.folder, group)
        if state:
            trainer.optimizer.restore(state)
        logger.info(
            f"Training {len(trainer.optimizer.weights) / 1e6:.1f} M parameters on {group.device}: "
            f"{len(corpus.train)} utterances ({corpus.hours:.2f} h), {len(corpus.valid)} more "
            f"to validate, {config.batch_seconds:g} s a batch."
        )
        if config.task == "translate" and config.ctc_weight and cache.reads_audio:
            learned = "the translation"
            if model.ctc_transcribes:
                learned = f"the transcripts, which {corpus.transcribed_share:.0%} of the rows have"
            logger.info(f"The CTC head learns {learned}.")
        return trainer

    def _extract(self, cache: FeatureCache, rows: Sequence[Utterance], deadline: float) -> None:
        """Make the frames that would be slow to make a step at a time. The rest are made then."""
        group = self.group
        if cache.reads_audio and (recordings := shared_recordings(rows)):
            logger.info(f"Reading {len(recordings)} long recordings.")
            cache.fill(recordings[group.shard], math.inf if cache.is_cheap else deadline)
        if not cache.is_cheap and (missing := cache.missing(rows[group.shard])):
            seconds = np.array([row.duration for row in missing])
            kind = "perturbed speech" if cache.perturb else "speech"
            logger.info(f"Running the frozen layers on {seconds.sum() / 3600:.2f} h of {kind}.")
            frames = np.ceil(seconds * FRAMES_PER_SECOND).astype(int)
            for batch in group_by_length(frames, BATCH_SECONDS * FRAMES_PER_SECOND):
                if time.monotonic() < deadline:
                    cache.load([missing[row] for row in batch])
        group.barrier()

    def _initial_model(self, state: dict[str, Tensor]) -> SpeechModel:
        """With the feature statistics of a saved state, whose weights are the optimizer's."""
        config, rows = self.config, self.corpus.train
        seed_generators(config.seed, self.group.device)
        model = self.start.training.initial_model(rows, config, self._cache)
        front_end = model.front_end
        is_on_log_mel = isinstance(front_end, LogMel)  # Or the frozen layers are the front end's.
        _freeze(model.network, config.frozen_layers if is_on_log_mel else 0)
        if state:
            front_end.load_state_dict({key: state[key] for key in front_end.state_dict()})
        elif is_on_log_mel and not config.start_from:
            front_end.fit(self._cache.sample(rows, STATISTICS_UTTERANCES))
        return model

    def _tune_search(self, progress: Progress, deadline: float) -> None:
        """Done again whenever the weights or the texts are new. It needs no further training."""
        folder, device = self.folder, self.group.device
        sentences = search_tuning.sentences(self.corpus, self.texts, self.config)
        tuned_for = search_tuning.digest(sentences, progress.steps)
        stored = read_model(folder.model)
        is_tuned = progress.search.get("for") == tuned_for and stored.tuned_search
        if any(self.group.all_gather(not is_tuned)):
            folder.refuse_edited_model()
            ready = read_model(folder.model)
            ready = ready.for_inference(device, may_round=True, exact=False)
            tuned, scores = search_tuning.tune(
                ready, sentences, self._validation_set, self.group, deadline
            )
            progress.search = {"for": tuned_for, **tuned.tuned_search, **scores}
            self.group.barrier()  # Every rank has read the checkpoint.
            if self.group.is_main:
                stored = replace(stored, language_model=tuned.language_model)
                folder.save(replace(stored, tuned_search=tuned.tuned_search), [folder.model])
                folder.save_state(progress, folder.load_state()[1])
        weights = ", ".join(f"{key} {progress.search[key]:g}" for key in search_tuning.WEIGHTS)
        logger.info(f"With the tuned search ({weights}): {describe_scores(progress.search)}")

    def _replace_lost_model(self, progress: Progress) -> None:
        """From the best epoch's checkpoint if that was kept, and otherwise from the saved state."""
        folder, best = self.folder, progress.best["epoch"]
        folder.refuse_edited_model()
        if _loads(kept := folder.checkpoint(best)) and folder.restore_model(kept):
            logger.warning(f"{folder.model}: was missing, and is restored from {kept}")
            return
        _, state = folder.load_state()
        model = self._initial_model(state)
        average = Optimizer(model.network, self.config.optimizer).by_name(state["average"])
        model.network.load_state_dict(average, strict=False)
        progress.lost_epochs = len(progress.log) - 1
        folder.save_state(progress, state)
        folder.save(model, [folder.model])
        lost = "" if best == progress.best["epoch"] else f"; the best, of epoch {best}, are lost"
        logger.warning(f"{folder.model}: was missing, and now holds the run's last weights{lost}")


def _freeze(network: Network, layers: int) -> None:
    """With nothing to learn below them, frozen layers have no backward pass."""
    encoder = network.encoder
    if low_rank := adapters(network):
        network.requires_grad_(False)
    for part in low_rank or [network]:
        part.requires_grad_()
    encoder.positions.requires_grad_(False)  # Sinusoids, even where they are stored
    if layers:
        encoder.subsampling.requires_grad_(False)
        encoder.blocks[:layers].requires_grad_(False)


def _loads(checkpoint: Path) -> bool:
    try:
        read_model(checkpoint)
    except AsrError:
        return False
    return True


@contextmanager
def _long_lived() -> Iterator[None]:
    """Spare the garbage collector from walking the corpus and torch again every few steps."""
    with ExitStack() as stack:
        if not gc.get_freeze_count():  # Unfreezing would undo the caller's own freeze.
            gc.freeze()
            stack.callback(gc.unfreeze)
        yield
