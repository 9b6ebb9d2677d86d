"""Finding the speech in a stream of samples, and packing it into windows that fit a model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from asr.audio import Samples
from asr.vad.frames import frames_in, runs, sums_around
from asr.vad.options import DEFAULT_VAD, VadOptions
from asr.vad.silero import detect
from asr.vad.windows import PASSAGE_PAUSE_SECONDS, SYLLABLE_FRAMES, Window

NEAR_FRAMES = frames_in(1.5)  # This close to an onset of speech, a faint sign of it counts too.
# Speech on the two sides of a gap this long never shares a window.
LONG_GAP_FRAMES = frames_in(4)

# A corpus's usual utterance takes about this share of its model's window. Past it, a breath
# is taken for the end of one.
USUAL_SHARE, BREATH_SECONDS = 0.3, 0.3

NOTHING = Window.of(np.zeros(0, np.float32))


def find_speech(blocks: Iterable[Samples], options: VadOptions = DEFAULT_VAD) -> Iterator[Window]:
    """The unbroken pieces of a recording that hold speech, with padding around it."""
    reach = frames_in(max(options.speech_pad_seconds, options.min_silence_seconds))
    context = SYLLABLE_FRAMES + NEAR_FRAMES + reach
    pending, decided = NOTHING, 0  # The first frames of `pending` are only context.
    for stretch in all_as_speech(blocks, options):
        pending += stretch
        if (stop := len(pending) - context) > max(decided, context):
            yield from _kept_pieces(pending, decided, stop)
            pending, decided = pending[stop - context :], context
    yield from _kept_pieces(pending, decided, len(pending))


def all_as_speech(blocks: Iterable[Samples], options: VadOptions) -> Iterator[Window]:
    """The whole recording. The detector still shows where its pauses are."""
    position = 0
    for samples, speech in detect(blocks, options):
        yield Window.of(samples, speech, position, options)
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
    middles, pauses = window.pauses(BREATH_SECONDS)
    is_long = window.seconds > USUAL_SHARE * window_seconds
    if not len(pauses) or not (is_long or pauses.max() >= PASSAGE_PAUSE_SECONDS):
        yield window
        return
    cut = middles[pauses.argmax()]
    yield from utterances(window[:cut], window_seconds)
    yield from utterances(window[cut:], window_seconds)


def _kept_pieces(window: Window, start: int, stop: int) -> Iterator[Window]:
    if start < stop:
        for first, last in start + runs(worth_keeping(window)[start:stop]):
            piece = window[first:last]
            yield replace(piece, samples=piece.samples.copy())  # A view would hold on to the rest.


def worth_keeping(window: Window) -> NDArray[np.bool_]:
    speech, options = window.speech, window.options
    syllable = min(len(speech), SYLLABLE_FRAMES)
    onsets = sums_around(speech, SYLLABLE_FRAMES) >= options.onset_threshold * syllable
    kept = (speech >= options.faint_threshold) & (sums_around(onsets, 2 * NEAR_FRAMES + 1) > 0)
    for start, end in runs(~kept):
        if start > 0 and end < len(kept) and end - start < frames_in(options.min_silence_seconds):
            kept[start:end] = True
    return sums_around(kept, 2 * frames_in(options.speech_pad_seconds) + 1) > 0
