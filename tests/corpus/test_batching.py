import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from asr.corpus.batching import group_by_length, padded_lengths


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 9000), max_size=200), st.integers(100, 8000))
def test_each_utterance_is_in_one_group_and_only_a_lone_one_exceeds_the_budget(frames, budget):
    frames = np.array(frames, dtype=np.int64)
    groups = group_by_length(frames, budget)
    assert sorted(row for group in groups for row in group) == list(range(len(frames)))
    for group in groups:
        assert len(group) == 1 or len(group) * padded_lengths(frames[group].max()) <= budget


def test_padding_takes_few_shapes_and_little_room():
    lengths = np.arange(64, 3000)
    padded = padded_lengths(lengths)
    assert ((lengths <= padded) & (padded <= 1.125 * lengths)).all()
    assert len(set(padded)) < 50
