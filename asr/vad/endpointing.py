"""Where the utterances of a live stream start and end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from asr.audio import Samples
from asr.vad.chunking import BREATH_SECONDS, NEAR_FRAMES, NOTHING, worth_keeping
from asr.vad.frames import FRAME_LENGTH, Floats, frames_in
from asr.vad.options import VadOptions
from asr.vad.silero import STEP_LENGTH, CausalDetector
from asr.vad.windows import Window

# Past this share of the longest utterance, a breath ends it. That is better than a cut in speech.
BREATH_SHARE = 0.6
# At most this share of a pause goes with the utterance before it, since the detector hears the
# next one a little late.
PAUSE_SHARE = 0.7


class Endpointer:
    """It decides at fixed steps, so nothing depends on how the samples were cut.

    The options may be replaced at any time. With `keeps_all`, every sample is in some utterance.
    """

    def __init__(self, options: VadOptions, longest_seconds: float, *, keeps_all: bool) -> None:
        self.options, self._keeps_all = options, keeps_all
        self._limit = max(16, frames_in(longest_seconds))
        self._detector = CausalDetector()
        self._unread = NOTHING.samples
        self._position = 0  # The frame at which those start
        self._window = NOTHING  # The open utterance, or else what may turn out to lead into one
        self._is_open = False

    @property
    def open_utterance(self) -> Window | None:
        return self._window if self._is_open else None

    @property
    def has_step(self) -> bool:
        return len(self._unread) >= STEP_LENGTH

    def feed(self, samples: Samples) -> list[Window]:
        """The utterances that end within these samples."""
        self.append(samples)
        return self.read_all([self])[0]

    def append(self, samples: Samples) -> None:
        self._unread = np.concatenate([self._unread, samples])

    @staticmethod
    def read_all(streams: Sequence["Endpointer"]) -> list[list[Window]]:
        """The utterances that end in what was appended to each. They share the detector's calls."""
        ended: dict[Endpointer, list[Window]] = {stream: [] for stream in streams}
        while due := [stream for stream in streams if stream.has_step]:
            steps = [(each._detector, each._unread[:STEP_LENGTH], each.options) for each in due]
            for stream, speech in zip(due, CausalDetector.step_all(steps), strict=True):
                ended[stream] += stream._step(speech)
        return list(ended.values())

    def flush(self) -> list[Window]:
        """End the open utterance here. The stream may go on."""
        if count := -(-len(self._unread) // FRAME_LENGTH):
            latest = self._window.speech[-1] if len(self._window) else 0
            self._extend(Window.of(self._unread, np.full(count, latest, "f"), self._position))
        ended = self._within_limit()
        if self._is_open:
            ended.append(self._window)
        self._window, self._is_open = NOTHING, False
        self._unread = np.zeros_like(self._unread)  # They are spent, but the clock counts them.
        return ended

    def _step(self, speech: Floats) -> list[Window]:
        step, self._unread = self._unread[:STEP_LENGTH].copy(), self._unread[STEP_LENGTH:]
        self._extend(Window.of(step, speech, self._position))
        self._position += len(speech)
        return self._ended()

    def _extend(self, step: Window) -> None:
        window = self._window = replace(self._window + step, options=self.options)
        if self._is_open:
            return
        if self._keeps_all:
            self._is_open = True
        elif (kept := worth_keeping(window)).any():
            self._window, self._is_open = window[int(kept.argmax()) :], True
        else:
            lead = NEAR_FRAMES + frames_in(self.options.speech_pad_seconds)
            self._window = window[-min(lead, self._limit // 2) :]

    def _ended(self) -> list[Window]:
        window, options = self._window, self.options
        if not self._is_open:
            return []
        spoken = np.flatnonzero(window.is_speech)
        end = int(spoken[-1]) + 1 if len(spoken) else 0
        pause, needed = len(window) - end, options.min_silence_seconds
        if end > BREATH_SHARE * self._limit:
            needed = min(needed, BREATH_SECONDS)
        if pause <= frames_in(needed) or (self._keeps_all and not end):
            return self._within_limit()
        end += min(frames_in(options.speech_pad_seconds), int(PAUSE_SHARE * pause))
        end = min(max(end, 1), self._limit)
        self._window, self._is_open = window[end:], self._keeps_all
        return [window[:end]]

    def _within_limit(self) -> list[Window]:
        """Where nobody pauses, the utterance is cut as a recording would be, and goes on."""
        if len(self._window) <= self._limit:
            return []
        latest = self._limit - self._limit // 8
        first, self._window = self._window.split_between(self._limit // 2, latest)
        return [first]
