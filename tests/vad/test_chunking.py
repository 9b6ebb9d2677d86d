import numpy as np
import pytest

from asr.vad.chunking import find_speech, pack
from asr.vad.frames import FRAME_LENGTH
from asr.vad.options import VadOptions
from asr.vad.windows import Window


def random_speech(seed, frames):
    """Bursts and pauses of random lengths, whose samples count upwards."""
    random = np.random.default_rng(seed)
    lengths = random.integers(3, random.choice([40, 4000]), frames)
    speech = np.repeat(np.arange(frames) % 2, lengths)[:frames].astype(np.float32)
    return Window.of(np.arange(frames * FRAME_LENGTH - 100, dtype=np.float32), speech)


@pytest.mark.parametrize("seed", range(12))
def test_windows_fit_and_each_sample_belongs_to_exactly_one(seed):
    whole = random_speech(seed, 3000)
    pieces = [whole[start : start + 700] for start in range(0, len(whole), 700)]
    windows = list(pack(pieces, window_seconds=7.5))
    assert max(window.seconds for window in windows) <= 7.5
    own = [window[window.shared[0] : len(window) - window.shared[1]] for window in windows]
    np.testing.assert_array_equal(np.concatenate([part.samples for part in own]), whole.samples)


def test_a_cut_falls_in_the_longest_pause_and_needs_no_overlap():
    speech = np.ones(1000, np.float32)
    speech[[*range(500, 530), *range(700, 705)]] = 0
    first, _ = pack([Window.of(np.zeros(1000 * FRAME_LENGTH, np.float32), speech)], 30)
    assert 505 < len(first) < 525
    assert first.shared == (0, 0)


def test_times_leap_over_what_was_taken_out():
    whole = random_speech(0, 300)
    joined = whole[10:20] + whole[200:250]
    np.testing.assert_allclose(joined.times([0, 0.1, 0.42]), [0.32, 0.42, 6.5])


def test_the_speech_found_does_not_depend_on_how_the_samples_arrive(clips):
    pause = np.zeros(3 * 16000, np.float32)
    samples = np.concatenate([part for clip in clips for part in (clip, pause)])
    whole, split = (
        np.concatenate([piece.frames for piece in find_speech(np.array_split(samples, count))])
        for count in (1, 97)
    )
    np.testing.assert_array_equal(whole, split)
    assert np.count_nonzero(np.diff(whole) > 1) == len(clips) - 1


def kept_seconds(samples, **options):
    return sum(piece.seconds for piece in find_speech([samples], VadOptions(**options)))


def test_padding_and_the_shortest_pause_decide_how_much_silence_is_kept(clips):
    pause = np.zeros(5 * 16000, np.float32)
    samples = np.concatenate([pause, clips[0], pause, clips[1], pause])
    bare = kept_seconds(samples, speech_pad_seconds=0)
    assert kept_seconds(samples, speech_pad_seconds=1.5) == pytest.approx(bare + 6, abs=0.2)
    joined = kept_seconds(samples, speech_pad_seconds=0, min_silence_seconds=6)
    assert joined == pytest.approx(bare + 5, abs=0.4)


def test_a_lower_threshold_keeps_more_of_speech_that_is_drowned_in_noise(clips):
    speech = np.concatenate(clips[:6])
    noise = np.random.default_rng(0).normal(0, 3 * speech.std(), len(speech))
    samples = (speech + noise).astype(np.float32)
    low, high = (kept_seconds(samples, threshold=own) for own in (0.1, 0.99))
    assert low > high + 2


@pytest.mark.parametrize("seed", range(12))
def test_phrases_cover_their_window_and_none_is_long(seed):
    window = random_speech(seed, 900)
    starts, ends = zip(*window.phrases, strict=True)
    assert (*starts, len(window)) == (0, *ends)
    assert all(0 < window[a:b].speech_seconds <= 5 for a, b in window.phrases) or not any(
        window.speech
    )
