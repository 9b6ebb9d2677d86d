import numpy as np
import pytest

from asr.alignment import trellis
from asr.alignment.trellis import BAND_STATES, BLOCK_FRAMES, Chain, median_paths


def made_up(states, frames, seed):
    """A chain, and for each frame a score of each state that is best along the diagonal."""
    rng = np.random.default_rng(seed)
    stay, skip = rng.uniform(0.3, 0.8, states), rng.uniform(0, 0.1, states)
    stay[[0, -1]], skip[-1] = [0, 1], 0
    guide = np.linspace(1, states - 2, frames).round().astype(int)
    distance = np.abs(np.arange(states) - guide[:, None])
    return Chain(stay, skip, guide), rng.uniform(-1, 0, distance.shape) - distance.clip(max=4)


def banded(cases):
    chains = [chain for chain, _ in cases]
    frames = trellis.padded_frames(chains)

    def score(states):
        rows = []
        for (_, scores), own in zip(cases, states, strict=True):
            columns = own.repeat(BLOCK_FRAMES, axis=0).clip(max=scores.shape[1] - 1)
            rows.append(np.take_along_axis(trellis.stacked([scores], frames)[0], columns, 1))
        return np.reshape(rows, (len(cases), -1, BLOCK_FRAMES, states.shape[2]))

    return median_paths(chains, score)


def by_the_textbook(chain, scores):
    count = len(chain.stay)
    moves = sum(np.diag(jump[: count - far], far) for far, jump in enumerate(chain.jumps))
    emissions = np.exp(scores) * (np.arange(count) < count - 1)
    forward, backward = [moves[0] * emissions[0]], [moves[:, -1]]
    for earlier, later in zip(emissions[1:], emissions[:0:-1], strict=True):
        forward.append(forward[-1] @ moves * earlier)
        backward.append(moves @ (later * backward[-1]))
    mass = np.cumsum(np.array(forward) * backward[::-1], axis=1)
    return (mass < mass[:, -1:] / 2).sum(1), np.log(mass[0, -1])


@pytest.mark.parametrize("states, frames", [(5, 7), (30, 100), (BAND_STATES + 40, 350)])
def test_the_band_gives_what_the_whole_forward_backward_algorithm_does(states, frames):
    case = made_up(states, frames, seed=0)
    [path], [likelihood] = banded([case])
    expected_path, expected_likelihood = by_the_textbook(*case)
    assert path.tolist() == expected_path.tolist()
    assert likelihood == pytest.approx(expected_likelihood, abs=0.01)


def test_a_chain_does_not_depend_on_its_batch_mates():
    cases = [made_up(12, 40, seed=1), made_up(200, 500, seed=2), made_up(60, 90, seed=3)]
    for case, path, likelihood in zip(cases, *banded(cases), strict=True):
        [alone], [own_likelihood] = banded([case])
        assert path.tolist() == alone.tolist()
        assert likelihood == pytest.approx(own_likelihood, abs=0.01)
