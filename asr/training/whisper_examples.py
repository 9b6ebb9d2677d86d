"""Utterances laid out in windows of every kind that a fine-tuned Whisper will be given.

A model forgets what it is not shown. Trained on single clips without timestamps, it would stop
after one sentence of a long recording, and write no timestamps in the runtimes that need them.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from asr.corpus.batching import Indices, Target
from asr.corpus.manifest import Utterance
from asr.families.base import SpeechModel
from asr.families.whisper.tokenizer import MOST_HINT_TOKENS, WhisperTokenizer, whisper_code
from asr.features import FRAMES_PER_SECOND
from asr.training.config import TrainingConfig
from asr.training.examples import Epoch, Example, Reading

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
        prompt, end = self.tokenizer.prompt(language, self.task), self.tokenizer.end
        earlier: list[int] = []
        while waiting:
            single = random.random() < SINGLE_SHARE
            readings, next_start = self._take(waiting, single, random)
            segments = self._segments(readings)
            if random.random() < TIMED_SHARE:
                tokens = [*prompt[:-1], *segments]  # The prompt's last token forbids timestamps.
                if waiting and next_start < self.window < next_start + waiting[-1].frames:
                    # Speech that is cut off gets only its start, from which a runtime reads on.
                    readings.append(waiting[-1]._replace(start=next_start))
                    tokens.append(self._stamp(next_start))
                context = self._context(earlier, self.most_tokens - len(tokens), random)
                target = Target([*context, *tokens, end], [], given=len(context) + 1)
                yield Example(readings, self.window, target)
            else:
                text = [token for reading in readings for token in self.texts[reading.row]]
                target = Target([*prompt, *text, end], [])
                yield Example(readings, self._length(readings[-1], random), target)
            earlier = [*earlier, *segments][-MOST_HINT_TOKENS:]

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

    def _segments(self, readings: list[Reading]) -> list[int]:
        return [
            token
            for row, frames, _, start in readings
            for token in (self._stamp(start), *self.texts[row], self._stamp(start + frames))
        ]

    def _stamp(self, frame: int) -> int:
        return self.tokenizer.timestamp(frame / FRAMES_PER_SECOND)

    def _context(self, earlier: list[int], room: int, random: np.random.Generator) -> list[int]:
        """Runtimes put the text so far before the prompt, with its timestamps."""
        most = min(room, len(earlier))
        if most < 1 or random.random() >= AFTER_TEXT_SHARE:
            return []
        count = most if random.random() < 0.5 else 1 + random.integers(most)
        return self.tokenizer.after(earlier[-count:])
