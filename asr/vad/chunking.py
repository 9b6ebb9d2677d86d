"""Finding the speech in a stream of samples, and packing it into windows that fit a model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asr.audio import Samples
from asr.vad.frames import FRAME_LENGTH, frames_in, runs, sums_around
from asr.vad.options import DEFAULT_VAD, VadOptions
from asr.vad.silero import detect, speech_probabilities
from asr.vad.windows import PASSAGE_PAUSE_SECONDS, WORD_FRAMES, Window

SYLLABLE_FRAMES = 4
NEAR_FRAMES = frames_in(1.5)  # This close to an onset of speech, a faint sign of it counts too.
# Speech on the two sides of a gap this long never shares a window.
LONG_GAP_FRAMES = frames_in(4)

# A corpus's usual utterance takes about this share of its model's window. Past it, a breath
# is taken for the end of one.
USUAL_SHARE, BREATH_SECONDS = 0.3, 0.3

# A burst lies between pauses of this length, and starts a little before the detector hears it.
BURST_PAUSE_SECONDS, ATTACK_FRAMES = 0.25, 3
PITCH_PERIODS = slice(32, 260)  # In samples, for 60 to 500 Hz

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


def is_false_alarm(window: Window) -> bool:
    """Whether a detector that was unsure only heard a note of music, or a steady sound begin."""
    options = window.options
    if window.is_clear:
        return False
    if len(window) < SYLLABLE_FRAMES or window.contrast < options.min_contrast:
        return True
    # An onset can pass for a syllable. Played backwards, only speech still does.
    count = len(window.samples) // FRAME_LENGTH
    backwards = speech_probabilities([window.samples[: count * FRAME_LENGTH][::-1]], options)[::-1]
    heard = (
        sums_around(window.speech[:count] >= options.onset_threshold, 2 * SYLLABLE_FRAMES + 1) > 0
    )
    likeliest = (
        sums_around(backwards, SYLLABLE_FRAMES).max(where=heard, initial=0) / SYLLABLE_FRAMES
    )
    stands_out = options.clear_contrast <= window.contrast < np.inf
    return bool(likeliest < (options.faint_threshold if stands_out else options.neg_threshold))


def needs_no_check(window: Window) -> bool:
    """Whether it is speech by the detector's evidence alone."""
    options = window.options
    if window.speech_seconds >= options.unchecked_seconds:
        return True
    return window.confidence >= options.unchecked_threshold and not is_burst(window)


def is_burst(window: Window) -> bool:
    """Whether it is like a sneeze or a cough, in which only the tail passes for speech.

    The loudest part of a word is its vowel, which is periodic and leaves the detector in no doubt.
    """
    options = window.options
    if window.is_certain or window.confidence >= options.word_threshold:
        return False
    if not options.burst_contrast <= window.contrast < np.inf:
        return False
    speech = np.maximum(window.speech, np.r_[window.speech[1:], 0])  # It lags by a frame.
    power = window.loudness.astype(float) ** 2 + 1e-20
    spans = window.speech_runs(BURST_PAUSE_SECONDS).tolist()
    parts = [slice(max(0, start - ATTACK_FRAMES), end) for start, end in spans]
    parts = [own for own in parts if own.stop - own.start > WORD_FRAMES] or parts
    likeliest = max(parts, key=lambda own: np.average(speech[own], weights=power[own]))
    probability = np.average(speech[likeliest], weights=power[likeliest])
    periodicity = np.average(_periodicities(window)[likeliest], weights=power[likeliest])
    return bool(
        probability < min(options.burst_threshold, options.voiced_burst_threshold - periodicity)
    )


def _periodicities(window: Window) -> NDArray[np.float64]:
    """The peak of each frame's autocorrelation, from a spectrum in which no harmonic dominates."""
    filling = len(window) * FRAME_LENGTH - len(window.samples)
    padded = np.pad(window.samples, (FRAME_LENGTH // 2, FRAME_LENGTH // 2 + filling))
    frames = sliding_window_view(padded, 2 * FRAME_LENGTH)[::FRAME_LENGTH]
    spectra = np.abs(np.fft.rfft(frames * np.hanning(2 * FRAME_LENGTH), 4 * FRAME_LENGTH))
    correlations = np.fft.irfft(spectra**1.2)
    return correlations[:, PITCH_PERIODS].max(1) / (correlations[:, 0] + 1e-20)


def _kept_pieces(window: Window, start: int, stop: int) -> Iterator[Window]:
    if start < stop:
        for first, last in start + runs(_worth_keeping(window)[start:stop]):
            piece = window[first:last]
            yield replace(piece, samples=piece.samples.copy())  # A view would hold on to the rest.


def _worth_keeping(window: Window) -> NDArray[np.bool_]:
    speech, options = window.speech, window.options
    syllable = min(len(speech), SYLLABLE_FRAMES)
    onsets = sums_around(speech, SYLLABLE_FRAMES) >= options.onset_threshold * syllable
    kept = (speech >= options.faint_threshold) & (sums_around(onsets, 2 * NEAR_FRAMES + 1) > 0)
    for start, end in runs(~kept):
        if start > 0 and end < len(kept) and end - start < frames_in(options.min_silence_seconds):
            kept[start:end] = True
    return sums_around(kept, 2 * frames_in(options.speech_pad_seconds) + 1) > 0
