"""Setting up a run: from manifests and settings to a trained checkpoint."""

import gc
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asr import hardware
from asr.corpus.feature_cache import FeatureCache, shared_recordings
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.characters.training import CharacterTraining
from asr.families.hub import find_model
from asr.families.loading import read_model
from asr.families.training import FamilyTraining, FineTuning
from asr.features import LogMel
from asr.model.network import Network
from asr.training.augmentation import Noise, find_noise
from asr.training.config import (
    TrainingConfig,
    configured,
    resolve_config,
    starting_config,
    usual_epochs,
)
from asr.training.data import Corpus, Manifests, read_corpus
from asr.training.distributed import ProcessGroup, process_group
from asr.training.loader import TrainingSet
from asr.training.loop import Trainer, seed_generators
from asr.training.memory import check_model_size
from asr.training.optimizer import Optimizer
from asr.training.progress import Progress, Schedule, open_display, report_end
from asr.training.run_folder import RunFolder, began_in_0_1
from asr.training.validation import ValidationSet

logger = logging.getLogger(__name__)

# The features' mean and deviation are taken from this many.
STATISTICS_UTTERANCES = 300


def train(
    manifest: Manifests,
    output: str | os.PathLike[str],
    *,
    valid: Manifests | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Path:
    """Train a model, or resume the run in `output`. Returns the folder of the best checkpoint.

    `manifest` and `valid` are each a manifest's path, rows such as
    `{"audio_filepath": "a.wav", "text": "yes"}`, or a list of either. Without `valid`, a part of
    the rows is set aside. `settings` are those of a config file, by dotted names or in tables:
    `{"epochs": 20, "model.width": 256}` or `{"epochs": 20, "model": {"width": 256}}`.
    """
    started = time.monotonic()
    settings = settings or {}
    given = configured(TrainingConfig(), settings)
    with hardware.using_threads(threads), process_group(device) as group, _training_state(group):
        fine_tuning, family = _starting_point(given)
        corpus = read_corpus(
            manifest,
            valid,
            starting_config(settings, fine_tuning),
            family,
            as_in_0_1=began_in_0_1(Path(output)),
        )
        config = resolve_config(
            settings,
            corpus.hours,
            on_cpu=group.device.type == "cpu",
            transcribed_share=corpus.transcribed_share,
            fine_tuning=fine_tuning,
        )
        family.check(config)
        if fine_tuning is None:
            check_model_size(config, group.device)
        folder = RunFolder(Path(output), config, corpus)
        cache = FeatureCache(folder.cache, config.features.mels)
        with folder.locked() if group.is_main else nullcontext():
            progress = Run(corpus, config, family, folder, cache, group).finish(started)
        report_end(progress, config, usual_epochs(corpus.hours, fine_tuning))
    return folder.model


@dataclass(frozen=True)
class Run:
    corpus: Corpus
    config: TrainingConfig
    family: FamilyTraining
    folder: RunFolder
    cache: FeatureCache
    group: ProcessGroup

    def finish(self, started: float) -> Progress:
        """Train for as long as is left, and see that the best checkpoint is in its place."""
        folder, group = self.folder, self.group
        progress, state = folder.load_state()
        if len(set(group.all_gather(progress.steps))) > 1:
            raise AsrError(f"{folder.path}: must be one folder that all of the machines share")
        schedule = Schedule(self.config, started - progress.seconds)
        # A run that was given a new limit may be past that one too.
        overdue = progress.log and schedule.fraction(progress.epoch - 1) >= 1
        will_train = not progress.finished and not overdue
        if group.is_main:
            folder.prepare(progress, will_train=will_train)
        if will_train:
            trainer = self._trainer(state)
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
        if group.is_main:
            if not _loads(folder.model):
                self._replace_lost_model(progress)
            folder.drop_own_cache()
        return progress

    def _trainer(self, state: dict[str, Tensor]) -> Trainer:
        corpus, config, cache, group = self.corpus, self.config, self.cache, self.group
        noise = Noise(find_noise(config.augmentation), cache, config.augmentation)
        if recordings := shared_recordings([*corpus.train, *corpus.valid, *noise.pieces]):
            logger.info(f"Reading {len(recordings)} long recordings.")
            cache.fill(recordings[group.shard])
            group.barrier()
        model = self._initial_model(state)
        examples = self.family.examples(corpus.train, model, config)
        data = TrainingSet(corpus.train, examples, cache, noise, config)
        valid = ValidationSet(corpus.valid, cache, config, self.family.needs_fallback)
        trainer = Trainer(model, data, valid, self.folder, group)
        if state:
            trainer.optimizer.restore(state)
        logger.info(
            f"Training {len(trainer.optimizer.weights) / 1e6:.1f} M parameters on {group.device}: "
            f"{len(corpus.train)} utterances ({corpus.hours:.2f} h), {len(corpus.valid)} more "
            f"to validate, {config.batch_seconds:g} s a batch."
        )
        if config.task == "translate" and config.ctc_weight:
            learned = "the translation, as an aid to training only"
            if model.ctc_transcribes:
                learned = f"the transcripts, which {corpus.transcribed_share:.0%} of the rows have"
            logger.info(f"The CTC head learns {learned}.")
        return trainer

    def _initial_model(self, state: dict[str, Tensor]) -> SpeechModel:
        """With the feature statistics of a saved state, whose weights are the optimizer's."""
        seed_generators(self.config.seed, self.group.device)
        model = self.family.initial_model(self.corpus.train, self.config, self.cache)
        _freeze(model.network, self.config.frozen_layers)
        front_end = model.front_end
        if state:
            front_end.load_state_dict({key: state[key] for key in front_end.state_dict()})
        elif not self.config.start_from:
            assert isinstance(front_end, LogMel)
            front_end.fit(self.cache.sample(self.corpus.train, STATISTICS_UTTERANCES))
        return model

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
        folder.save_model(model, [folder.model])
        lost = "" if best == progress.best["epoch"] else f"; the best, of epoch {best}, are lost"
        logger.warning(f"{folder.model}: was missing, and now holds the run's last weights{lost}")


def _starting_point(given: TrainingConfig) -> tuple[FineTuning | None, FamilyTraining]:
    if not given.start_from:
        return None, CharacterTraining()
    fine_tuning = read_model(find_model(given.start_from)).fine_tuning(given)
    return fine_tuning, fine_tuning.training or CharacterTraining(fine_tuning.source)


def _freeze(network: Network, layers: int) -> None:
    """With nothing to learn below them, frozen layers have no backward pass."""
    encoder = network.encoder
    network.requires_grad_()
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
def _training_state(group: ProcessGroup) -> Iterator[None]:
    """What training needs of the process. All of it is put back for the caller afterwards."""
    with ExitStack() as stack:
        gpus = [group.device] if group.device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.enter_context(torch.enable_grad())
        # cuDNN's attention is slow to plan each shape, and gave Whisper gradients that were NaN.
        cuda = torch.backends.cuda
        stack.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        if not group.is_main:
            messages = logging.getLogger("asr")
            stack.callback(messages.setLevel, messages.level)
            messages.setLevel(logging.ERROR)
        yield


@contextmanager
def _long_lived() -> Iterator[None]:
    """Spare the garbage collector from walking the corpus and torch again every few steps."""
    with ExitStack() as stack:
        if not gc.get_freeze_count():  # Unfreezing would undo the caller's own freeze.
            gc.freeze()
            stack.callback(gc.unfreeze)
        yield
