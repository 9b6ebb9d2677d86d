"""The data loader. The seed, the epoch and the step decide a batch, and nothing else does."""

import itertools
import multiprocessing
import os
import signal
import sys
from collections.abc import Generator, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from asr.cores import available_cores
from asr.corpus.batching import (
    SILENCE,
    Batch,
    Indices,
    Target,
    group_by_length,
    make_batch,
    padded_lengths,
)
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.distributed import ProcessGroup
from asr.errors import AudioError
from asr.families.training import Example, Examples
from asr.features import FRAMES_PER_SECOND, HOP_LENGTH, LogMel
from asr.training.augmentation import Noise, change_pace, change_pitch, draw_lengths_and_speeds
from asr.training.config import TrainingConfig

# The data loader's worker processes for each device. A CPU's cores are better spent on the network.
WORKERS = {"cuda": 6, "mps": 2, "cpu": 0}


class Step(NamedTuple):
    """One update. Only `micro_batches` differs from one rank to another."""

    epoch: int
    number: int  # Within the epoch, from 0
    steps_in_epoch: int
    rows: list[int]
    seconds: float
    tokens: int
    micro_batches: list[list[Example]]


class Split(NamedTuple):
    """How a rank's shard of a step is cut into micro-batches."""

    seconds: float  # Of the audio that fits in memory at once
    workers: int = 1

    def parts(self, frames: Indices) -> list[Indices]:
        budget = self.seconds * FRAMES_PER_SECOND / self.workers
        shares = (np.arange(worker, len(frames), self.workers) for worker in range(self.workers))
        return [own[part] for own in shares for part in group_by_length(frames[own], budget)]


class LoadedStep(NamedTuple):
    step: Step
    batches: list[Batch]
    unreadable: list[str]


class TrainingSet(Dataset[LoadedStep]):
    def __init__(
        self,
        utterances: Sequence[Utterance],
        examples: Examples,
        caches: Sequence[FeatureCache],
        noise: Noise,
        config: TrainingConfig,
    ) -> None:
        """The first cache is of the audio as it is, and any others are of perturbed copies."""
        self.utterances, self.caches, self.noise, self.config = utterances, caches, noise, config
        self.examples, self.front_end = examples, caches[0].front_end
        self.seconds = np.array([utterance.duration for utterance in utterances])
        self.frames = (self.seconds * FRAMES_PER_SECOND).astype(np.int64)

    def steps(
        self, epoch: int, first_step: int, group: ProcessGroup, split: Split
    ) -> Generator[LoadedStep, None, None]:
        """All steps from this one on. Close it, as nothing else stops its worker processes."""
        plans = (self._plan(each, group, split) for each in itertools.count(epoch))
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=itertools.islice(itertools.chain.from_iterable(plans), first_step, None),
            collate_fn=_as_it_is,
            num_workers=_worker_count(group.device) if self.caches[0].is_cheap else 0,
            pin_memory=group.device.type == "cuda",
            worker_init_fn=_leave_stopping_to_the_trainer,
        )
        yield from _started(loader)

    def costliest(self) -> list[Example]:
        """The example with the most audio, and that with the most text."""
        epoch = self.examples.arrange(
            self.frames, np.ones(len(self.frames)), np.random.default_rng(0)
        )
        indices = dict.fromkeys([int(epoch.frames.argmax()), int(epoch.tokens.argmax())])
        return list(map(epoch.example, indices))

    def __getitem__(self, step: Step) -> LoadedStep:
        loaded = [self.load(examples, step.epoch) for examples in step.micro_batches]
        batches = [batch for batch, _ in loaded if batch is not None]
        return LoadedStep(step, batches, [message for _, failed in loaded for message in failed])

    def load(self, examples: Sequence[Example], epoch: int = 0) -> tuple[Batch | None, list[str]]:
        """A batch of the examples whose audio can be read, and a message for each that cannot."""
        rows = [placement.row for example in examples for placement in example.placements]
        found: dict[int, Tensor | AudioError] = {}
        for number, cache in enumerate(self.caches):  # A row goes through its copies in turn.
            chosen = [row for row in rows if (row + epoch) % len(self.caches) == number]
            found |= zip(chosen, cache.load([self.utterances[row] for row in chosen]), strict=True)
        readable = {row: frames for row, frames in found.items() if isinstance(frames, Tensor)}
        unreadable = [
            f"{self.utterances[r].origin}: {found[r]}" for r in found if r not in readable
        ]
        examples = [
            e for e in examples if all(placement.row in readable for placement in e.placements)
        ]
        if not examples:
            return None, unreadable
        clips = [self._frames_of(example, readable, epoch) for example in examples]
        targets = [example.target for example in examples]
        return make_batch(clips, targets, self.config.most_frames), unreadable

    def _frames_of(self, example: Example, features: dict[int, Tensor], epoch: int) -> Tensor:
        if not isinstance(self.front_end, LogMel):
            frames = max(1, round(example.frames * HOP_LENGTH / self.front_end.hop_length))
            return change_pace(features[example.placements[0].row], frames)
        clip = torch.full((example.frames, self.front_end.size), SILENCE)
        for row, frames, pitch, start in example.placements:
            perturbed = change_pitch(change_pace(features[row], frames), pitch)
            clip[start : start + frames] = perturbed[: example.frames - start]
        return self.noise.added_to(clip, seed=(self.config.seed, epoch, example.placements[0].row))

    def _plan(self, epoch: int, group: ProcessGroup, split: Split) -> Iterator[Step]:
        config = self.config
        assert config.batch_seconds is not None
        random = np.random.default_rng([config.seed, epoch])
        lengths, speeds = draw_lengths_and_speeds(self.frames, config.augmentation, random)
        lengths = np.minimum(lengths, self.config.most_frames).astype(np.int64)
        frames, tokens, example = self.examples.arrange(lengths, speeds, random)
        # Among clips of one length, texts of one length go together, which saves their padding.
        shuffled = np.lexsort((random.random(len(frames)), padded_lengths(tokens)))
        batches = group_by_length(frames[shuffled], config.batch_seconds * FRAMES_PER_SECOND)
        for number, batch in enumerate(random.permutation(len(batches))):
            chosen = shuffled[batches[batch]]
            examples = list(map(example, chosen.tolist()))
            shard, parts = examples[group.shard], split.parts(frames[chosen[group.shard]])
            micro_batches = [[shard[row] for row in part] for part in parts]
            rows = [placement.row for each in examples for placement in each.placements]
            seconds, count = float(self.seconds[rows].sum()), int(tokens[chosen].sum())
            yield Step(epoch, number, len(batches), rows, seconds, count, micro_batches)


def idle_batch(features: int) -> Batch:
    """For a rank whose shard of a step is empty, and which must still join the all-reduce."""
    return make_batch([torch.zeros(8, features)], [Target([0, 0], [])])


def _worker_count(device: torch.device) -> int:
    if multiprocessing.current_process().daemon:  # As in a Pool. It may not have children.
        return 0
    cores = available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(WORKERS[device.type], max(0, cores - 1))


def _started(loader: DataLoader[LoadedStep]) -> Iterator[LoadedStep]:
    """Start the workers without having them run the caller's script.

    A process that is spawned first imports the main module. If that calls `asr.train` with no
    `__main__` guard, the worker dies and its parent hangs. The workers need nothing from it.
    """
    if not loader.num_workers:
        return iter(loader)
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        return iter(loader)
    finally:
        sys.modules["__main__"] = main


def _as_it_is(step: Any) -> Any:
    return step


def _leave_stopping_to_the_trainer(_: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
