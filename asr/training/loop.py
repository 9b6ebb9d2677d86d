"""The one training loop."""

import copy
import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from asr import hardware
from asr.corpus.batching import Batch
from asr.distributed import ProcessGroup, accumulating
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.model.lora import adapters
from asr.model.network import Network
from asr.model.randomness import own_generator
from asr.training.loader import LoadedStep, Split, Step, TrainingSet, idle_batch
from asr.training.loss import joint_loss
from asr.training.memory import fit_micro_batch_seconds
from asr.training.optimizer import Optimizer, scheduled_rate
from asr.training.progress import Display, EpochTotals, Progress, Schedule
from asr.training.run_folder import RunFolder
from asr.training.validation import ValidationSet, validate
from asr.workers import Workers, on_idle_cores

logger = logging.getLogger(__name__)

SAVE_SECONDS = 300
# Losses are read back in runs of this many steps, since reading one waits for the GPU.
PENDING_STEPS = 20
MOST_SKIPS_IN_A_ROW = 10
# A CPU's workers each take at least this much of a step, and keep a gradient of their own.
WORKER_SECONDS, WORKER_WEIGHTS = 10, 40_000_000


class TrainingStopped(AsrError):
    """The run was asked to stop, and was saved."""


class Trainer:
    def __init__(
        self,
        model: SpeechModel,
        data: TrainingSet,
        valid: ValidationSet,
        folder: RunFolder,
        group: ProcessGroup,
    ) -> None:
        self.config = config = folder.config
        self.model, self.data, self.valid = model, data, valid
        self.folder, self.group = folder, group
        model.front_end.to(group.device)
        dtype = hardware.training_dtype(group.device) if config.mixed_precision else torch.float32
        model.network.to(group.device, dtype if config.lora_rank else torch.float32).train()
        self.averaged = replace(model, network=_twin(model.network, bool(config.lora_rank)))
        self.optimizer = Optimizer(model.network, config.optimizer)
        is_small = model.network.config.is_narrow and len(self.optimizer.weights) < WORKER_WEIGHTS
        shares = int((config.batch_seconds or 0) // WORKER_SECONDS)
        self.workers = Workers(group.device, shares if is_small and group.world_size == 1 else 1)
        model.network.to(dtype)
        self.micro_batch_seconds = config.micro_batch_seconds or fit_micro_batch_seconds(
            model, data, group.device
        )
        self.network = group.wrap(model.network)
        self.pending_losses: list[tuple[Step, Tensor]] = []
        self.skipped_in_a_row: list[Step] = []
        self.reported: set[str] = set()

    def run(self, progress: Progress, schedule: Schedule, display: Display) -> None:
        self.progress = progress
        self._save()
        split = Split(self.micro_batch_seconds, self.workers.count)
        steps = self.data.steps(progress.epoch, progress.step_in_epoch, self.group, split)
        # Beside workers, a second thread of this one's would only take a core from them.
        own_threads = hardware.using_threads(1 if self.workers.count > 1 else None)
        stepped_at = time.monotonic()
        with own_threads, closing(steps), stop_requests() as stop_requested:
            for loaded in steps:
                step = loaded.step
                before = step.epoch - 1 + step.number / step.steps_in_epoch
                midway, fraction, stop, save_due = self.group.maximum(
                    schedule.fraction(before + 0.5 / step.steps_in_epoch),
                    schedule.fraction(step.epoch - 1 + (step.number + 1) / step.steps_in_epoch),
                    stop_requested.is_set(),
                    time.monotonic() - self.saved_at > SAVE_SECONDS,
                )
                rate = scheduled_rate(midway, self.config.optimizer)
                self._update(loaded, rate)

                progress.finished = fraction >= 1
                epoch_over = progress.finished or progress.step_in_epoch == step.steps_in_epoch
                if epoch_over or stop or save_due or len(self.pending_losses) == PENDING_STEPS:
                    self._read_losses()
                progress.seconds = schedule.elapsed_seconds
                progress.totals.train_seconds += time.monotonic() - stepped_at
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
        step, group, progress = loaded.step, self.group, self.progress
        for message in set(loaded.unreadable) - self.reported:
            logger.error(f"{message}; left out")
            self.reported.add(message)
        # Seeding each step afresh leaves no generator's state to save.
        seed_generators(seed := hash((self.config.seed, progress.steps, group.rank)), group.device)
        # Gradients are averaged over the ranks, and the loss is a mean over the tokens of all.
        scale, batches = group.world_size / step.tokens, loaded.batches
        if not batches:
            # An empty shard adds nothing. One of which nothing can be read spoils the step.
            scale = math.nan if loaded.unreadable else 0.0
            batches = [idle_batch(self.model.front_end.size)]
        if self.workers.count > 1:
            total = self._backward_on_workers(batches, scale, seed)
        else:
            with on_idle_cores():
                total = self._backward(batches, scale)
        norm = self.optimizer.step(rate, self.workers)
        self.pending_losses.append((step, torch.where(norm.isfinite(), total, torch.nan)))
        progress.steps += 1
        progress.step_in_epoch += 1

    def _backward(self, batches: list[Batch], scale: float) -> Tensor:
        """Give the optimizer the gradient of the loss, and return the loss."""
        total = torch.zeros((), device=self.group.device)
        for batch in batches:
            with accumulating(self.network, last=batch is batches[-1]):
                (loss := scale * self._loss(batch)).backward()
            total += loss.detach()
        self.optimizer.take_gradient()
        return total

    def _backward_on_workers(self, batches: list[Batch], scale: float, seed: int) -> Tensor:
        """The same, whichever worker takes a micro-batch and whenever it finishes."""

        def backward(index: int) -> tuple[Tensor, Tensor]:
            with own_generator(hash((seed, index))):
                loss = scale * self._loss(batches[index])
                return loss.detach(), self.optimizer.gradient_of(loss)

        losses, gradients = zip(*self.workers.map(backward, range(len(batches))), strict=True)
        self.optimizer.gradient.copy_(gradients[0])
        for gradient in gradients[1:]:
            self.optimizer.gradient += gradient
        return torch.stack(losses).sum()

    def _loss(self, batch: Batch) -> Tensor:
        placed = batch.to(self.group.device)
        return joint_loss(self.network, self.model.front_end, placed, self.config)

    def _read_losses(self) -> None:
        steps, losses = zip(*self.pending_losses, strict=True)
        self.pending_losses.clear()
        by_rank = self.group.all_gather(torch.stack(losses).tolist())
        totals = self.progress.totals
        for step, *rank_losses in zip(steps, *by_rank, strict=True):
            loss = sum(rank_losses) / self.group.world_size
            totals.audio_seconds += step.seconds
            if math.isfinite(loss):
                totals.loss += loss * step.tokens
                totals.tokens += step.tokens
                self.skipped_in_a_row.clear()
            else:
                totals.skipped_steps += 1
                self.skipped_in_a_row.append(step)
        if len(self.skipped_in_a_row) >= MOST_SKIPS_IN_A_ROW:
            rows = self.skipped_in_a_row[0].rows
            raise AsrError(
                f"the loss was not finite, or no audio could be read, for "
                f"{len(self.skipped_in_a_row)} steps in a row, first on "
                f"{', '.join(self.data.utterances[row].origin for row in rows[:20])}; "
                "check those utterances, or train with a lower optimizer.learning_rate"
            )

    def _close_epoch(self, rate: float) -> tuple[str, str]:
        progress, totals = self.progress, self.progress.totals
        average = self.optimizer.by_name(self.optimizer.state["average"])
        self.averaged.network.load_state_dict(average, strict=False)
        with hardware.using_threads(self.workers.threads), on_idle_cores():
            result = validate(self.averaged, self.valid, self.group, progress.epoch)
        progress.log.append(
            {
                "epoch": progress.epoch,
                "steps": progress.steps,
                "loss": totals.loss / max(1, totals.tokens),
                **result.scores,
                "learning_rate": rate,
                "skipped_steps": totals.skipped_steps,
                "audio_seconds": round(totals.audio_seconds, 2),
                "train_seconds": round(totals.train_seconds, 3),
                "elapsed_seconds": round(progress.seconds, 1),
            }
        )
        if self.group.is_main:
            self.folder.save_epoch(self.averaged, progress)
        progress.epoch, progress.step_in_epoch, progress.totals = (
            progress.epoch + 1,
            0,
            EpochTotals(),
        )
        return result.example

    def _save(self) -> None:
        if self.group.is_main:
            tensors = self.optimizer.state | self.model.front_end.state_dict()
            self.folder.save_state(self.progress, tensors)
        self.saved_at = time.monotonic()


def _twin(network: Network, shares_frozen: bool) -> Network:
    """For the averaged weights, which are validated and saved, in float32."""
    shared = [each for each in network.parameters() if shares_frozen and not each.requires_grad]
    twin = copy.deepcopy(network, {id(weight): weight for weight in shared}).eval()
    for adapter in adapters(twin):
        adapter.float()
    return twin


def seed_generators(seed: int, device: torch.device) -> None:
    """Unlike `torch.manual_seed`, this leaves the generators of other devices alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a request to stop after the step under way."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # Only it may handle signals.
        yield requested
        return
    previous = {
        number: signal.signal(number, lambda *_: requested.set())
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) is not None  # One set outside Python could not be put back.
    }
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
