"""The one training loop."""

import copy
import logging
import math
import time
from contextlib import closing
from dataclasses import replace

import torch
from torch import Tensor

from asr import hardware
from asr.corpus.manifest import Utterance
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.training.display import Display
from asr.training.feed import Feed, LoadedStep, Step, idle_batch
from asr.training.loss import joint_loss
from asr.training.memory import fit_pass_seconds
from asr.training.optimizer import Optimizer
from asr.training.progress import Progress, Tally
from asr.training.run_folder import RunFolder
from asr.training.schedule import Schedule, learning_rate
from asr.training.stopping import TrainingStopped, stop_requests
from asr.training.team import Team, accumulating
from asr.training.validation import validate

logger = logging.getLogger(__name__)

SAVE_SECONDS = 300
# Losses are read back in runs of this many steps, since reading one waits for the GPU.
TALLY_STEPS = 20
MOST_SKIPS_IN_A_ROW = 10


class Trainer:
    def __init__(
        self, model: SpeechModel, feed: Feed, valid: list[Utterance], folder: RunFolder, team: Team
    ) -> None:
        self.config = config = folder.config
        self.model, self.feed, self.valid, self.folder, self.team = model, feed, valid, folder, team
        model.front_end.to(team.device)
        model.network.to(team.device).train()
        # The averaged weights, which are validated and saved, live in a float32 twin.
        self.averaged = replace(model, network=copy.deepcopy(model.network).eval())
        self.optimizer = Optimizer(model.network, config.optimizer)
        if config.mixed_precision:
            model.network.to(hardware.training_dtype(team.device))
        self.pass_seconds = config.pass_seconds or fit_pass_seconds(model, feed, team.device)
        self.network = team.wrap(model.network)
        self.untallied: list[tuple[Step, Tensor]] = []
        self.skipped_in_a_row: list[Step] = []
        self.reported: set[str] = set()

    def run(self, progress: Progress, schedule: Schedule, display: Display) -> None:
        self.progress = progress
        self._save()
        steps = self.feed.steps(progress.epoch, progress.place, self.team, self.pass_seconds)
        stepped_at = time.monotonic()
        with closing(steps), stop_requests() as stop_requested:
            for loaded in steps:
                step = loaded.step
                before = step.epoch - 1 + step.place / step.steps_in_epoch
                midway, fraction, stop, save_due = self.team.largest(
                    schedule.fraction(before + 0.5 / step.steps_in_epoch),
                    schedule.fraction(step.epoch - 1 + (step.place + 1) / step.steps_in_epoch),
                    stop_requested.is_set(),
                    time.monotonic() - self.saved_at > SAVE_SECONDS,
                )
                rate = learning_rate(midway, self.config.optimizer)
                self._update(loaded, rate)

                progress.finished = fraction >= 1
                epoch_over = progress.finished or progress.place == step.steps_in_epoch
                if epoch_over or stop or save_due or len(self.untallied) == TALLY_STEPS:
                    self._tally()
                progress.seconds = schedule.elapsed_seconds
                progress.tally.train_seconds += time.monotonic() - stepped_at
                display.show_step(progress, fraction)
                if epoch_over:
                    example = self._close_epoch(rate)
                    display.show_epoch(progress, fraction, example)
                if epoch_over or stop or save_due:
                    self._save()
                if epoch_over:
                    schedule.allow_for_closing(schedule.elapsed_seconds - progress.seconds)
                if progress.finished:
                    return
                if stop:
                    raise TrainingStopped("stopped and saved; the same command resumes the run")
                stepped_at = time.monotonic()

    def _update(self, loaded: LoadedStep, rate: float) -> None:
        step, team, progress = loaded.step, self.team, self.progress
        for message in set(loaded.unreadable) - self.reported:
            logger.error(f"{message}; left out")
            self.reported.add(message)
        # Seeding each step afresh leaves no generator's state to save.
        torch.manual_seed(hash((self.config.seed, progress.steps, team.rank)))
        # The team averages its gradients, and the loss is a mean over the tokens of all members.
        scale, batches = team.size / step.tokens, loaded.batches
        if not batches:
            # Having no share adds nothing. Having none that can be read spoils the step.
            scale = math.nan if loaded.unreadable else 0.0
            batches = [idle_batch(self.config.features.mels)]
        total = torch.zeros((), device=team.device)
        for batch in batches:
            with accumulating(self.network, last=batch is batches[-1]):
                placed = batch.to(team.device)
                loss = scale * joint_loss(self.network, self.model.front_end, placed, self.config)
                loss.backward()
            total += loss.detach()
        norm = self.optimizer.step(rate)
        self.untallied.append((step, torch.where(norm.isfinite(), total, torch.nan)))
        progress.steps += 1
        progress.place += 1

    def _tally(self) -> None:
        steps, losses = zip(*self.untallied, strict=True)
        self.untallied.clear()
        shares = self.team.gather(torch.stack(losses).tolist())
        tally = self.progress.tally
        for step, *member_losses in zip(steps, *shares, strict=True):
            loss = sum(member_losses) / self.team.size
            tally.audio_seconds += step.seconds
            if math.isfinite(loss):
                tally.loss += loss * step.tokens
                tally.tokens += step.tokens
                self.skipped_in_a_row.clear()
            else:
                tally.skipped_steps += 1
                self.skipped_in_a_row.append(step)
        if len(self.skipped_in_a_row) >= MOST_SKIPS_IN_A_ROW:
            rows = self.skipped_in_a_row[0].rows
            raise AsrError(
                f"the loss was not finite, or no audio could be read, for "
                f"{len(self.skipped_in_a_row)} steps in a row, first on "
                f"{', '.join(self.feed.utterances[row].origin for row in rows[:20])}; "
                "check those utterances, or train with a lower optimizer.learning_rate"
            )

    def _close_epoch(self, rate: float) -> tuple[str, str]:
        progress, tally = self.progress, self.progress.tally
        average = self.optimizer.by_name(self.optimizer.state["average"])
        self.averaged.network.load_state_dict(average, strict=False)
        result = validate(
            self.averaged, self.valid, self.feed.cache, self.team, self.config, progress.epoch
        )
        progress.log.append(
            {
                "epoch": progress.epoch,
                "steps": progress.steps,
                "loss": tally.loss / max(1, tally.tokens),
                **{f"valid_{metric}": value for metric, value in result.scores.items()},
                "learning_rate": rate,
                "skipped_steps": tally.skipped_steps,
                "audio_seconds": round(tally.audio_seconds, 2),
                "train_seconds": round(tally.train_seconds, 3),
                "elapsed_seconds": round(progress.seconds, 1),
            }
        )
        if self.team.leads:
            self.folder.save_epoch(self.averaged, progress)
        progress.epoch, progress.place, progress.tally = progress.epoch + 1, 0, Tally()
        return result.example

    def _save(self) -> None:
        if self.team.leads:
            tensors = self.optimizer.state | self.model.front_end.state_dict()
            self.folder.save_state(self.progress, tensors)
        self.saved_at = time.monotonic()
