"""Finding the speech in a stream of samples, and packing it into windows that fit a model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from asr.audio import Samples
from asr.vad.frames import FRAME_LENGTH, FRAME_SECONDS, Floats, frames_in, runs, sums_around
from asr.vad.silero import listen, speech_probabilities
from asr.vad.windows import PASSAGE_PAUSE_SECONDS, PAUSE_PROBABILITY, Window

# Speech is sure where it is this likely on average over a syllable.
SURE_PROBABILITY, SYLLABLE_FRAMES = 0.6, 4
# Near sure speech, a far fainter sign of it counts too, and a margin is kept around both.
FAINT_PROBABILITY, NEAR_FRAMES = 0.12, frames_in(1.5)
MARGIN_FRAMES = frames_in(0.5)
# Trimming a short clip saves next to nothing, and can only change what the model makes of it.
CLIP_MARGIN_FRAMES = frames_in(2)
CONTEXT_FRAMES = SYLLABLE_FRAMES + NEAR_FRAMES + CLIP_MARGIN_FRAMES
# Speech on the two sides of a gap this long never shares a window.
LONG_GAP_FRAMES = frames_in(4)

# The contrast of speech that is a little fainter than the noise, and of speech that stands out
LEAST_CONTRAST, SURE_CONTRAST = 1.35, 4.0

# A corpus's usual utterance takes about this share of its model's window. Past it, a breath
# is taken for the end of one.
USUAL_SHARE, BREATH_SECONDS = 0.3, 0.3

NOTHING = Window.of(np.zeros(0, np.float32))


def find_speech(blocks: Iterable[Samples], margin: int = MARGIN_FRAMES) -> Iterator[Window]:
    """The unbroken pieces of a recording that hold speech, with a margin around it."""
    pending, decided = NOTHING, 0  # The first frames of `pending` are only context.
    for stretch in all_as_speech(blocks):
        pending += stretch
        if (stop := len(pending) - CONTEXT_FRAMES) > max(decided, CONTEXT_FRAMES):
            yield from _kept_pieces(pending, decided, stop, margin)
            pending, decided = pending[stop - CONTEXT_FRAMES :], CONTEXT_FRAMES
    yield from _kept_pieces(pending, decided, len(pending), margin)


def all_as_speech(blocks: Iterable[Samples]) -> Iterator[Window]:
    """The whole recording. The detector still shows where its pauses are."""
    position = 0
    for samples, speech in listen(blocks):
        yield Window.of(samples, speech, position)
        position += len(speech)


def pack(pieces: Iterable[Window], window_seconds: float) -> Iterator[Window]:
    limit = max(4, frames_in(window_seconds))
    pending = NOTHING

    def cut_while_over(length: int) -> Iterator[Window]:
        nonlocal pending
        while len(pending) > length:
            # Neither side of the cut may be a scrap.
            first, pending = pending.split_between(
                limit // 2, min(limit, len(pending) - limit // 8)
            )
            yield first

    def flush() -> Iterator[Window]:
        nonlocal pending
        yield from cut_while_over(limit)
        if len(pending):
            yield pending
        pending = NOTHING

    for piece in pieces:
        if len(pending) and piece.frames[0] - pending.frames[-1] > LONG_GAP_FRAMES:
            yield from flush()
        pending += piece
        yield from cut_while_over(limit + limit // 4)
    yield from flush()


def utterances(window: Window, window_seconds: float) -> Iterator[Window]:
    """Pieces like those that a character model learned from, which is one utterance at a time."""
    speech = window.speech_runs(BREATH_SECONDS)
    pauses = (window.frames[speech[1:, 0]] - window.frames[speech[:-1, 1] - 1]) * FRAME_SECONDS
    is_long = window.seconds > USUAL_SHARE * window_seconds
    if not len(pauses) or not (is_long or pauses.max() >= PASSAGE_PAUSE_SECONDS):
        yield window
        return
    longest = int(pauses.argmax())
    cut = (speech[longest, 1] + speech[longest + 1, 0]) // 2
    yield from utterances(window[:cut], window_seconds)
    yield from utterances(window[cut:], window_seconds)


def is_false_alarm(window: Window) -> bool:
    """Whether a detector that was unsure only heard a note of music, or a steady sound begin."""
    if window.is_clear:
        return False
    if len(window) < SYLLABLE_FRAMES or window.contrast < LEAST_CONTRAST:
        return True
    # An onset can pass for a syllable. Played backwards, only speech still does.
    count = len(window.samples) // FRAME_LENGTH
    backwards = speech_probabilities([window.samples[: count * FRAME_LENGTH][::-1]])[::-1]
    heard = sums_around(window.speech[:count] >= SURE_PROBABILITY, 2 * SYLLABLE_FRAMES + 1) > 0
    likeliest = (
        sums_around(backwards, SYLLABLE_FRAMES).max(where=heard, initial=0) / SYLLABLE_FRAMES
    )
    stands_out = SURE_CONTRAST <= window.contrast < np.inf
    return bool(likeliest < (FAINT_PROBABILITY if stands_out else PAUSE_PROBABILITY))


def _kept_pieces(window: Window, start: int, stop: int, margin: int) -> Iterator[Window]:
    if start < stop:
        for first, last in start + runs(_worth_keeping(window.speech, margin)[start:stop]):
            piece = window[first:last]
            yield replace(piece, samples=piece.samples.copy())  # A view would hold on to the rest.


def _worth_keeping(speech: Floats, margin: int) -> NDArray[np.bool_]:
    sure = sums_around(speech, SYLLABLE_FRAMES) >= SURE_PROBABILITY * min(
        len(speech), SYLLABLE_FRAMES
    )
    faint = (speech >= FAINT_PROBABILITY) & (sums_around(sure, 2 * NEAR_FRAMES + 1) > 0)
    return sums_around(faint, 2 * margin + 1) > 0
