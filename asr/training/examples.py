"""What the network is shown: which audio, and which text for it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from asr.corpus.batching import Indices, Target
from asr.corpus.manifest import Utterance
from asr.text.tokenizer import Tokenizer
from asr.training.config import TrainingConfig


class Reading(NamedTuple):
    """One utterance, as it is to be heard this time."""

    row: int
    frames: int
    pitch: float = 1.0
    start: int = 0  # Frames into its example


class Example(NamedTuple):
    readings: list[Reading]
    frames: int  # Silence fills what the readings leave.
    target: Target


class Epoch(NamedTuple):
    """The size of each example, and a way to make it: a large corpus's are not all held at once."""

    frames: Indices
    tokens: Indices  # Those that are learned
    example: Callable[[int], Example]


class Examples(Protocol):
    def arrange(
        self, frames: Indices, pitches: NDArray[np.float64], random: np.random.Generator
    ) -> Epoch:
        """Examples that hold each utterance once, at this length and pitch."""


class SingleUtterances:
    """For a character model, an example is one utterance at its own length."""

    def __init__(
        self, utterances: Sequence[Utterance], tokenizer: Tokenizer, config: TrainingConfig
    ) -> None:
        self.utterances, self.tokenizer, self.config = utterances, tokenizer, config
        self.tokens = np.array([len(config.target_of(row)) + 1 for row in utterances])

    def arrange(
        self, frames: Indices, pitches: NDArray[np.float64], random: np.random.Generator
    ) -> Epoch:
        def example(row: int) -> Example:
            reading = Reading(row, int(frames[row]), float(pitches[row]))
            return Example([reading], reading.frames, self._target(self.utterances[row]))

        return Epoch(frames, self.tokens, example)

    def _target(self, row: Utterance) -> Target:
        encode, end = self.tokenizer.encode, self.tokenizer.end
        labels = encode(self.config.ctc_target_of(row))
        return Target([end, *encode(self.config.target_of(row)), end], labels)
