"""Speech that a reading passed over."""

from itertools import pairwise

import numpy as np

from asr.text.words import has_letters
from asr.transcription.attempts import Reading
from asr.vad.silero import FRAME_SECONDS
from asr.vad.windows import frames_in

SPEECH_PROBABILITY = 0.7
# This much speech between two tokens was skipped. A translation follows the speech only loosely.
GAP_SECONDS = {"transcribe": 2.0, "translate": 6.0}
# Far less is enough if it is a phrase of its own, between pauses, and no token is near it.
PHRASE_SECONDS, PHRASE_PAUSE_SECONDS, NEAR_FRAMES = 0.6, 0.5, frames_in(0.2)


def find_gaps(reading: Reading) -> list[tuple[int, int]]:
    """The start and end frames of each, in the reading's window."""
    window, task = reading.attempt.window, reading.attempt.options.task
    if reading.attempt.final:  # No detector has told its speech from its silence.
        return []
    if not has_letters(reading.text):
        return [(start, end) for start, end in window.passages.tolist() if window.speech_seconds]
    is_speech = window.speech >= SPEECH_PROBABILITY
    is_speech[: window.shared[0]] = is_speech[len(window) - window.shared[1] :] = False
    spoken = np.r_[0, np.cumsum(is_speech)] * FRAME_SECONDS
    tokens = (reading.word_peaks / FRAME_SECONDS).astype(int).clip(max=len(window))
    phrases = window.speech_runs(PHRASE_PAUSE_SECONDS).tolist() if task == "transcribe" else []
    gaps = []
    for before, after in pairwise([-len(window), *tokens.tolist(), 2 * len(window)]):
        first, last = max(0, before), min(len(window), after)
        if spoken[last] - spoken[first] < PHRASE_SECONDS:
            continue
        whole = [
            (start, end)
            for start, end in phrases
            if before + NEAR_FRAMES < start and end < after - NEAR_FRAMES
            if spoken[end] - spoken[start] >= PHRASE_SECONDS
        ]
        if spoken[last] - spoken[first] >= GAP_SECONDS[task]:
            frames = first + np.flatnonzero(is_speech[first:last])
            whole = whole or [(int(frames[0]), int(frames[-1]) + 1)]
        if whole:
            gaps.append((whole[0][0], whole[-1][1]))
    return gaps
