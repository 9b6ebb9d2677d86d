from dataclasses import replace

import numpy as np
import pytest

from asr.vad.endpointing import Endpointer
from asr.vad.options import LIVE_VAD


def utterances(samples, longest_seconds=20, keeps_all=False, **changes):
    endpointer = Endpointer(replace(LIVE_VAD, **changes), longest_seconds, keeps_all=keeps_all)
    return endpointer.feed(samples) + endpointer.flush()


def test_a_pause_ends_an_utterance_unless_a_longer_one_is_asked_for(three_utterances, clips):
    ends = np.cumsum([1.5 + len(clip) / 16000 for clip in clips[:3]])
    found = utterances(three_utterances)
    assert [window.end for window in found] == pytest.approx(ends, abs=0.6)
    assert [window.start for window in found] == pytest.approx([1.2, *ends[:2] + 1.2], abs=0.4)
    assert len(utterances(three_utterances, min_silence_seconds=3)) == 1


@pytest.mark.parametrize("longest_seconds", [0.6, 2, 20])
def test_without_screening_every_sample_is_in_one_utterance(three_utterances, longest_seconds):
    found = utterances(three_utterances, longest_seconds, keeps_all=True)
    assert max(window.seconds for window in found) <= longest_seconds
    joined = np.concatenate([window.without_overlap().samples for window in found])
    np.testing.assert_array_equal(joined, three_utterances)


def test_a_flush_neither_repeats_samples_nor_moves_the_clock(three_utterances):
    endpointer, found = Endpointer(LIVE_VAD, 20, keeps_all=True), []
    for block in np.array_split(three_utterances, 7):
        found += endpointer.feed(block) + endpointer.flush()
    placed = np.zeros_like(three_utterances)
    for window in found:
        start = round(window.start * 16000)
        placed[start : start + len(window.samples)] += window.samples
    np.testing.assert_array_equal(placed, three_utterances)


def test_streams_that_are_read_together_end_where_each_does_alone(three_utterances):
    recordings = [three_utterances, three_utterances[20_000:], 0.01 * three_utterances[:-30_000]]
    streams = [Endpointer(LIVE_VAD, 20, keeps_all=False) for _ in recordings]
    for stream, samples in zip(streams, recordings, strict=True):
        stream.append(samples)
    together = Endpointer.read_all(streams)
    for stream, ended, samples in zip(streams, together, recordings, strict=True):
        for window, alone in zip(ended + stream.flush(), utterances(samples), strict=True):
            np.testing.assert_array_equal(window.frames, alone.frames)
            np.testing.assert_allclose(window.speech, alone.speech, atol=1e-4)
