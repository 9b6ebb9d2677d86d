import numpy as np
import pytest

from asr.vad.false_alarms import is_burst, is_steady
from asr.vad.frames import FRAME_LENGTH
from asr.vad.windows import Window


@pytest.mark.parametrize(
    ("is_voiced", "loudest", "expected"),
    [(False, 0.5, True), (True, 0.5, False), (False, 0.97, False)],
)
def test_a_burst_is_loudest_where_it_is_neither_voiced_nor_like_speech(
    is_voiced, loudest, expected
):
    random, time = np.random.default_rng(0), np.arange(60 * FRAME_LENGTH) / 16000
    vowel = sum(np.sin(2 * np.pi * 200 * n * time) / n for n in range(1, 9))
    sound = vowel if is_voiced else random.normal(0, 1, len(time))
    gains = np.repeat([0, 0.3, 0.05, 0], np.array([20, 6, 8, 26]) * FRAME_LENGTH)
    samples = (sound * gains + random.normal(0, 1e-4, len(time))).astype(np.float32)
    speech = np.repeat([0, loudest, 0.97, 0], [20, 6, 8, 26]).astype(np.float32)
    assert is_burst(Window.of(samples, speech)) == expected


@pytest.mark.parametrize(("octaves_a_second", "expected"), [(0, True), (2, False)])
def test_a_note_keeps_its_pitch_and_a_voice_glides(octaves_a_second, expected):
    time = np.arange(40 * FRAME_LENGTH) / 16000
    phase = 2 * np.pi * np.cumsum(100 * 2 ** (octaves_a_second * time)) / 16000
    samples = sum(np.sin(n * phase) for n in range(1, 13)).astype(np.float32) / 20
    speech = np.repeat([0, 0.95, 0], [14, 12, 14]).astype(np.float32)
    assert is_steady(Window.of(samples, speech)) == expected
