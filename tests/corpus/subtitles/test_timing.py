"""Retiming against made-up speech probabilities, so that whole episodes take little time."""

import numpy as np
import pytest

from asr.corpus.subtitles.edges import find_pauses, move_to_pauses, speech_seconds
from asr.corpus.subtitles.shifts import place

FRAME = 0.032


def drama(seed, count=160):
    """When each line is said, with most of them running straight into the next."""
    random = np.random.default_rng(seed)
    gaps = random.choice([0, 0.3, 0.8, 4], count, p=[0.4, 0.3, 0.2, 0.1])
    lengths = np.c_[gaps * random.uniform(0.5, 1.5, count), random.uniform(0.7, 3.5, count)]
    return 2 + lengths.cumsum().reshape(-1, 2)


def heard(lines):
    speech = np.full(int((lines.max() + 2) / FRAME), 0.02)
    for start, end in (lines / FRAME).astype(int):
        speech[start:end] = 0.95
    return speech


def subtitled(lines):
    """Cues come a little early, and linger while there is room."""
    cues = lines + np.array([-0.1, 0.5])
    cues[:-1, 1] = np.minimum(cues[:-1, 1], cues[1:, 0])
    return cues


def share_in_place(found, wanted):
    return np.mean(np.abs(found - wanted).max(axis=1) < 0.4)


def test_subtitles_that_are_right_are_not_shifted():
    lines = drama(0)
    assert np.array_equal(place(subtitled(lines), heard(lines), FRAME).spans, subtitled(lines))


@pytest.mark.parametrize("rate", [1, 25 / 23.976, 23.976 / 25])
def test_offset_drift_and_breaks_full_of_other_speech_are_corrected(rate):
    lines = drama(1)
    cues, untitled = subtitled(lines), []
    wanted = cues.copy()
    for first, other in [(0, drama(2, 15)), (55, drama(3, 30)), (110, drama(4, 20))]:
        untitled.append(other + lines[first, 0])
        lines[first:] += other.max() + 1
        wanted[first:] += other.max() + 1
    titled = np.arange(len(cues)) % 9 != 4
    placement = place(cues[titled] * rate + 2, heard(np.vstack([lines, *untitled])), FRAME)
    assert share_in_place(placement.spans, wanted[titled]) > 0.95
    assert (placement.jumps, placement.rate) == (2, pytest.approx(1 / rate, abs=0.002))


@pytest.mark.parametrize("jump", [20, -20])
def test_subtitles_that_jump_where_the_recording_does_not_are_corrected(jump):
    lines = drama(5)
    cues = subtitled(lines)
    cues[80:] += jump
    assert share_in_place(place(cues, heard(lines), FRAME).spans, subtitled(lines)) > 0.97


def test_the_cues_of_a_scene_that_was_cut_are_left_out():
    lines = drama(6)
    cues = subtitled(lines)
    lines[90:] -= lines[90, 0] - lines[60, 0]
    kept = np.r_[:60, 90 : len(lines)]
    spans = place(cues, heard(lines[kept]), FRAME).spans
    assert np.isnan(spans[60:90, 0]).sum() >= 26
    assert share_in_place(spans[kept], subtitled(lines[kept])) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_the_subtitles_of_another_episode_are_left_out(seed):
    spans = place(subtitled(drama(seed)), heard(drama(seed + 10)), FRAME).spans
    assert np.isnan(spans[:, 0]).mean() > 0.75


def test_edges_move_out_of_their_own_speech_and_out_of_their_neighbours():
    lines = np.array([[1, 3], [3.6, 5], [6, 8]])
    moved = move_to_pauses(
        np.array([[1.2, 3.7], [3.7, 4.8], [6.1, 7.9]]), find_pauses(heard(lines), FRAME)
    )
    times = np.c_[moved[:, 0], lines, moved[:, 1]].flatten()
    assert np.all(np.diff(times) >= 0)


def test_an_edge_with_no_pause_near_it_stays():
    pauses = find_pauses(heard(np.array([[1, 9]])), FRAME)
    moved = move_to_pauses(np.array([[1.0, 5], [5, 9]]), pauses)
    assert moved[0, 1] == moved[1, 0] == 5
    assert speech_seconds(np.array([[0, 2], [9.5, 10]]), pauses) == pytest.approx([1, 0], abs=0.04)
