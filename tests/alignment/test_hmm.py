"""A made-up language, whose letters are chords with known edges."""

from dataclasses import replace

import numpy as np
import pytest

from asr.alignment.hmm import Utterance, realign
from asr.alignment.text import letters_of
from asr.audio import SAMPLE_RATE
from asr.vad.frames import FRAME_LENGTH
from asr.vad.windows import Window

HERTZ = dict(zip("aeikmost", np.geomspace(250, 2500, 8), strict=True))
LAG_SECONDS = 0.08  # As a CTC head's times have


def spoken(seed):
    """An utterance of six words with a pause in it, and the true times of its letters."""
    rng = np.random.default_rng(seed)
    letters = [rng.permutation(list(HERTZ)) for _ in range(3)]
    words = [half.tolist() for each in letters for half in (each[:4], each[4:])]
    lengths = rng.uniform(0.06, 0.14, 24)
    ends = 0.3 + np.cumsum(lengths) + 0.4 * (np.arange(24) >= 8)
    true = np.stack([ends - lengths, ends], axis=1)
    seconds = np.arange(int((ends[-1] + 0.4) * SAMPLE_RATE)) / SAMPLE_RATE
    samples, is_speech = rng.normal(0, 0.003, len(seconds)), np.zeros(len(seconds))
    for letter, (start, end) in zip(np.concatenate(letters), true, strict=True):
        within = (start <= seconds) & (seconds < end)
        phase = 2 * np.pi * HERTZ[letter] * seconds[within]
        samples[within] += 0.2 * np.sin(phase) + 0.1 * np.sin(2.7 * phase)
        is_speech[within] = 1
    window = Window.of(samples.astype("f4"), is_speech[::FRAME_LENGTH].astype("f4"))
    heard = np.stack([true[::4, 0], true[3::4, 1]], axis=1) + LAG_SECONDS
    return Utterance(window, words, heard, np.ones(6, bool), None), true


@pytest.fixture(scope="module")
def corpus():
    return [spoken(seed) for seed in range(14)]


def test_letters_get_their_true_edges_from_a_recognizer_that_lags(corpus):
    found = realign([utterance for utterance, _ in corpus], with_gains=False)
    errors = np.abs([each.times - true for each, (_, true) in zip(found, corpus, strict=True)])
    assert np.median(errors) < 0.015
    assert np.mean(errors < 0.04) > 0.9


def test_the_wrong_text_gains_least(corpus):
    utterances = [utterance for utterance, _ in corpus]
    utterances[5] = replace(utterances[5], words=spoken(99)[0].words)
    gains = np.array([each.gain for each in realign(utterances, with_gains=True)])
    assert gains[5] < np.delete(gains, 5).min() / 2


def test_digital_silence_still_gets_times_in_order(corpus):
    utterance = corpus[0][0]
    silence = Window.of(0 * utterance.window.samples, 0 * utterance.window.speech)
    [found] = realign([replace(utterance, window=silence)], with_gains=True)
    assert (np.diff([0, *found.times.flat, silence.seconds + 0.01]) >= 0).all()


@pytest.mark.parametrize(
    "word, letters",
    [("pn̄g,", ["p", "n̄", "g"]), ("tʰaː", ["tʰ", "aː"]), ("ma3", ["m", "a3"]), ("«12»", ["1", "2"])],
)
def test_a_letter_keeps_its_marks_and_leaves_out_punctuation(word, letters):
    assert letters_of(word) == letters
