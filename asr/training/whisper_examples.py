"""Utterances laid out in windows of every kind that a fine-tuned Whisper will be given.

A model forgets what it is not shown. Trained on single clips without timestamps, it would stop
after one sentence of a long recording, and write no timestamps in the runtimes that need them.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from asr.checkpoint import SpeechModel
from asr.corpus.batching import Indices, Target
from asr.corpus.manifest import Utterance
from asr.features import FRAMES_PER_SECOND
from asr.training.config import TrainingConfig
from asr.training.examples import Epoch, Example, Reading
from asr.whisper.tokenizer import MOST_HINT_TOKENS, WhisperTokenizer, whisper_code

# Shares of the windows. The rest hold as many utterances as fit, which costs far less for each.
SINGLE_SHARE = 0.5
# Timestamps are for other runtimes, which read full windows, often after the text so far.
TIMED_SHARE = 0.35
AFTER_TEXT_SHARE = 0.5
# Of the others, these are padded in full, and the rest with a few seconds as at transcription.
FULL_SHARE = 0.2
SILENCE_FRAMES = 200, 1100
PAUSE_FRAMES = 0, 150
# Shortened windows come in few lengths, so that they share batches.
LENGTH_STEP = 256
# The start, language, task and end tokens, and a pair of timestamps
MARKER_TOKENS = 6


def most_text_tokens(model: SpeechModel) -> int:
    return model.network.config.decoder_positions - MARKER_TOKENS


class WhisperWindows:
    def __init__(
        self, utterances: Sequence[Utterance], model: SpeechModel, config: TrainingConfig
    ) -> None:
        assert isinstance(model.tokenizer, WhisperTokenizer)
        self.tokenizer, self.task = model.tokenizer, model.task
        self.window = round(model.window_seconds * FRAMES_PER_SECOND)
        self.most_tokens = most_text_tokens(model)
        self.texts = [self.tokenizer.encode(config.target_of(row)) for row in utterances]
        self.languages = np.array(
            [model.language or whisper_code(row.language or "") for row in utterances]
        )

    def arrange(
        self, frames: Indices, pitches: NDArray[np.float64], random: np.random.Generator
    ) -> Epoch:
        examples: list[Example] = []
        for language in np.unique(self.languages):
            rows = random.permutation(np.flatnonzero(self.languages == language)).tolist()
            waiting = [Reading(row, int(frames[row]), float(pitches[row])) for row in rows]
            examples += self._windows(waiting, str(language), random)
        return Epoch(
            np.array([example.frames for example in examples]),
            np.array([len(example.target.tokens) - example.target.given for example in examples]),
            examples.__getitem__,
        )

    def _windows(
        self, waiting: list[Reading], language: str, random: np.random.Generator
    ) -> Iterator[Example]:
        earlier: list[int] = []
        while waiting:
            single = random.random() < SINGLE_SHARE
            readings, next_start = self._take(waiting, single, random)
            text = [token for reading in readings for token in self.texts[reading.row]]
            if random.random() < TIMED_SHARE:
                cut_off = []
                if waiting and not single and next_start < self.window:
                    cut_off = [waiting[-1]._replace(start=next_start)]
                    if next_start + cut_off[0].frames <= self.window:  # Only its text had no room.
                        cut_off = []
                context = earlier if random.random() < AFTER_TEXT_SHARE else []
                target = self._timed(readings, cut_off, language, context)
                yield Example(readings + cut_off, self.window, target)
            else:
                tokens = [*self.tokenizer.prompt(language, self.task), *text, self.tokenizer.end]
                yield Example(readings, self._length(readings[-1], random), Target(tokens, []))
            earlier = text

    def _take(
        self, waiting: list[Reading], single: bool, random: np.random.Generator
    ) -> tuple[list[Reading], int]:
        """Readings from the end of `waiting` for one window, and where the next would start."""
        readings: list[Reading] = []
        start = min(int(random.integers(*PAUSE_FRAMES)) // 2, self.window - waiting[-1].frames)
        room = self.most_tokens
        while waiting and not (single and readings):
            size = len(self.texts[waiting[-1].row])
            if readings and (start + waiting[-1].frames > self.window or size >= room):
                break
            readings.append(waiting.pop()._replace(start=start))
            start += readings[-1].frames + int(random.integers(*PAUSE_FRAMES))
            room -= size + 2
        return readings, start

    def _length(self, last: Reading, random: np.random.Generator) -> int:
        if random.random() < FULL_SHARE:
            return self.window
        wanted = last.start + last.frames + random.integers(*SILENCE_FRAMES)
        return min(self.window, LENGTH_STEP * math.ceil(wanted / LENGTH_STEP))

    def _timed(
        self, readings: list[Reading], cut_off: list[Reading], language: str, earlier: list[int]
    ) -> Target:
        """Speech that the window cuts off gets only its start, from which a runtime reads on."""

        def stamp(frame: int) -> int:
            return self.tokenizer.timestamp(frame / FRAMES_PER_SECOND)

        *tokens, _no_timestamps = self.tokenizer.prompt(language, self.task)
        for row, frames, _, start in readings:
            tokens += [stamp(start), *self.texts[row], stamp(start + frames)]
        tokens += [*(stamp(reading.start) for reading in cut_off), self.tokenizer.end]
        room = min(MOST_HINT_TOKENS, self.most_tokens - len(tokens))
        context = self.tokenizer.after(earlier[-room:]) if earlier and room > 0 else []
        return Target([*context, *tokens], [], given=len(context) + 1)
