"""What each step trains on. The seed, the epoch and the step decide it, and nothing else."""

import itertools
import os
import signal
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from asr.cores import available_cores
from asr.corpus.batching import Batch, Target, group_by_length, make_batch, padded_lengths
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.families.base import SpeechModel
from asr.features import FRAMES_PER_SECOND
from asr.training.augmentation import SILENCE, change_pace, change_pitch, draw_lengths_and_speeds
from asr.training.config import TrainingConfig
from asr.training.data import most_frames
from asr.training.examples import Example, Examples, SingleUtterances
from asr.training.noise import Noise
from asr.training.team import Team
from asr.training.whisper_examples import WhisperWindows

# Processes that load for each device. On a CPU the cores are better spent on the network.
LOADERS = {"cuda": 6, "cpu": 0}


class Step(NamedTuple):
    """One update. Only `passes` differs between the members of a team."""

    epoch: int
    place: int  # Within the epoch, from 0
    steps_in_epoch: int
    rows: list[int]
    seconds: float
    tokens: int
    passes: list[list[Example]]


class LoadedStep(NamedTuple):
    step: Step
    batches: list[Batch]
    unreadable: list[str]


class Feed(Dataset[LoadedStep]):
    def __init__(
        self,
        utterances: Sequence[Utterance],
        cache: FeatureCache,
        model: SpeechModel,
        noise: Noise,
        config: TrainingConfig,
    ) -> None:
        self.utterances, self.cache, self.noise, self.config = utterances, cache, noise, config
        self.examples: Examples = (
            WhisperWindows(utterances, model, config)
            if config.tunes_whisper
            else SingleUtterances(utterances, model.tokenizer, config)
        )
        self.most_frames = most_frames(config.model)
        self.seconds = np.array([utterance.duration for utterance in utterances])
        self.frames = (self.seconds * FRAMES_PER_SECOND).astype(np.int64)

    def steps(
        self, epoch: int, place: int, team: Team, pass_seconds: float
    ) -> Generator[LoadedStep, None, None]:
        """All steps from this one on. Close it, as nothing else stops its loading processes."""
        cores = available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        epochs = (self._plan(number, team, pass_seconds) for number in itertools.count(epoch))
        yield from DataLoader(
            self,
            batch_size=None,
            sampler=itertools.islice(itertools.chain.from_iterable(epochs), place, None),
            collate_fn=_as_it_is,
            num_workers=min(LOADERS[team.device.type], max(0, cores - 1)),
            pin_memory=team.device.type == "cuda",
            worker_init_fn=_leave_stopping_to_the_trainer,
        )

    def costliest(self) -> list[Example]:
        """The example with the most audio, and that with the most text."""
        epoch = self.examples.arrange(
            self.frames, np.ones(len(self.frames)), np.random.default_rng(0)
        )
        places = dict.fromkeys([int(epoch.frames.argmax()), int(epoch.tokens.argmax())])
        return list(map(epoch.example, places))

    def __getitem__(self, step: Step) -> LoadedStep:
        loaded = [self.load(examples, step.epoch) for examples in step.passes]
        batches = [batch for batch, _ in loaded if batch is not None]
        return LoadedStep(step, batches, [message for _, failed in loaded for message in failed])

    def load(self, examples: Sequence[Example], epoch: int = 0) -> tuple[Batch | None, list[str]]:
        """A batch of the examples whose audio can be read, and a message for each that cannot."""
        rows = [reading.row for example in examples for reading in example.readings]
        log_mels = self.cache.load([self.utterances[row] for row in rows])
        found = dict(zip(rows, log_mels, strict=True))
        sound = {row: frames for row, frames in found.items() if isinstance(frames, Tensor)}
        unreadable = [f"{self.utterances[r].origin}: {found[r]}" for r in found if r not in sound]
        examples = [e for e in examples if all(reading.row in sound for reading in e.readings)]
        if not examples:
            return None, unreadable
        clips = [self._frames_of(example, sound, epoch) for example in examples]
        targets = [example.target for example in examples]
        return make_batch(clips, targets, self.most_frames), unreadable

    def _frames_of(self, example: Example, log_mels: dict[int, Tensor], epoch: int) -> Tensor:
        clip = torch.full((example.frames, self.cache.mels), SILENCE)
        for row, frames, pitch, start in example.readings:
            heard = change_pitch(change_pace(log_mels[row], frames), pitch)
            clip[start : start + frames] = heard[: example.frames - start]
        return self.noise.added_to(clip, seed=(self.config.seed, epoch, example.readings[0].row))

    def _plan(self, number: int, team: Team, pass_seconds: float) -> Iterator[Step]:
        config = self.config
        assert config.batch_seconds is not None
        random = np.random.default_rng([config.seed, number])
        lengths, speeds = draw_lengths_and_speeds(self.frames, config.augmentation, random)
        lengths = np.minimum(lengths, self.most_frames).astype(np.int64)
        frames, tokens, example = self.examples.arrange(lengths, speeds, random)
        # Among clips of one length, texts of one length go together, which saves their padding.
        shuffled = np.lexsort((random.random(len(frames)), padded_lengths(tokens)))
        groups = group_by_length(frames[shuffled], config.batch_seconds * FRAMES_PER_SECOND)
        for place, group in enumerate(random.permutation(len(groups))):
            chosen = shuffled[groups[group]]
            examples = list(map(example, chosen.tolist()))
            share = slice(team.rank, None, team.size)
            mine = examples[share]
            parts = group_by_length(frames[chosen[share]], pass_seconds * FRAMES_PER_SECOND)
            passes = [[mine[index] for index in part] for part in parts]
            rows = [reading.row for each in examples for reading in each.readings]
            seconds, count = float(self.seconds[rows].sum()), int(tokens[chosen].sum())
            yield Step(number, place, len(groups), rows, seconds, count, passes)


def idle_batch(mels: int) -> Batch:
    """For a member with no share of a step, which must still join the exchange of gradients."""
    return make_batch([torch.zeros(8, mels)], [Target([0, 0], [])])


def _as_it_is(step: Any) -> Any:
    return step


def _leave_stopping_to_the_trainer(_: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
