"""Sounds that get past the detector and are not speech, told by their acoustics alone."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asr.vad.frames import FRAME_LENGTH, sums_around
from asr.vad.silero import speech_probabilities
from asr.vad.windows import SYLLABLE_FRAMES, WORD_FRAMES, Window

# A burst lies between pauses of this length, and starts a little before the detector hears it.
BURST_PAUSE_SECONDS, ATTACK_FRAMES = 0.25, 3
PITCH_PERIODS = slice(32, 260)  # In samples, for 60 to 500 Hz
# Partials are the peaks between 60 Hz and 4 kHz, above a mean over about 300 Hz.
PARTIAL_BINS, ENVELOPE_BINS = slice(8, 512), 41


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
    is_long = window.speech_seconds >= options.unchecked_seconds
    is_likely = window.confidence >= options.unchecked_threshold
    return (is_long or is_likely) and not is_steady(window) and not is_burst(window)


def is_steady(window: Window) -> bool:
    """Whether it is like notes of music. A held note of a song is too."""
    options = window.options
    if _is_beyond_doubt(window) or window.contrast >= options.steady_contrast:
        return False
    return _steadiness(window) > options.steadiness_threshold


def is_burst(window: Window) -> bool:
    """Whether it is like a sneeze or a cough, in which only the tail passes for speech.

    The loudest part of a word is its vowel, which is periodic and leaves the detector in no doubt.
    """
    options = window.options
    if _is_beyond_doubt(window) or not _stands_out(window):
        return False
    probability, periodicity = _likeliest_burst(window)
    return probability < min(options.burst_threshold, options.voiced_burst_threshold - periodicity)


def is_unvoiced(window: Window) -> bool:
    """Whether it is a burst with next to no voice in it, however sure the detector is."""
    return _stands_out(window) and _likeliest_burst(window)[1] < window.options.unvoiced_threshold


def _stands_out(window: Window) -> bool:
    return window.options.burst_contrast <= window.contrast < np.inf


def _likeliest_burst(window: Window) -> tuple[float, float]:
    """Its probability of speech and its periodicity, both weighted by power."""
    speech = np.maximum(window.speech, np.r_[window.speech[1:], 0])  # It lags by a frame.
    power = window.loudness.astype(float) ** 2 + 1e-20
    spans = window.speech_runs(BURST_PAUSE_SECONDS).tolist()
    parts = [slice(max(0, start - ATTACK_FRAMES), end) for start, end in spans]
    parts = [part for part in parts if part.stop - part.start > WORD_FRAMES] or parts
    likeliest = max(parts, key=lambda part: np.average(speech[part], weights=power[part]))
    probability = np.average(speech[likeliest], weights=power[likeliest])
    periodicity = np.average(_periodicities(window)[likeliest], weights=power[likeliest])
    return float(probability), float(periodicity)


def _is_beyond_doubt(window: Window) -> bool:
    return window.is_certain or window.confidence >= window.options.word_threshold


def _periodicities(window: Window) -> NDArray[np.float64]:
    """The peak of each frame's autocorrelation, from a spectrum in which no harmonic dominates."""
    correlations = np.fft.irfft(_spectra(window) ** 1.2)
    return correlations[:, PITCH_PERIODS].max(1) / (correlations[:, 0] + 1e-20)


def _steadiness(window: Window) -> float:
    """How well the partials keep their places. An instrument's do, and a voice's glide."""
    powers = _spectra(window) ** 2
    logs = np.log(powers[:, PARTIAL_BINS] + 1e-5 * powers.max() + 1e-20)
    mirrored = np.pad(logs, ((0, 0), (ENVELOPE_BINS // 2,) * 2), "symmetric")
    partials = logs - sliding_window_view(mirrored, ENVELOPE_BINS, axis=1).mean(2)
    partials /= np.linalg.norm(partials, axis=1, keepdims=True) + 1e-9
    weights = window.loudness[2:] * window.is_speech[2:] + 1e-20
    return float(np.average(np.vecdot(partials[2:], partials[:-2]), weights=weights))


def _spectra(window: Window) -> NDArray[np.float64]:
    """Magnitudes around each frame, fine enough to part a low voice's harmonics: (frames, bins)."""
    filling = len(window) * FRAME_LENGTH - len(window.samples)
    padded = np.pad(window.samples, (FRAME_LENGTH // 2, FRAME_LENGTH // 2 + filling))
    frames = sliding_window_view(padded, 2 * FRAME_LENGTH)[::FRAME_LENGTH]
    return np.abs(np.fft.rfft(frames * np.hanning(2 * FRAME_LENGTH), 4 * FRAME_LENGTH))
