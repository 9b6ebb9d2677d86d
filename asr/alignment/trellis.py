"""The forward-backward algorithm for left-to-right HMMs, in a band around an earlier path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asr.alignment.text import Integers

Floats = NDArray[np.float64]

# The band holds this many states, which is over a second of speech to either side. It moves, and
# the probabilities are scaled, once in a block of frames.
BAND_STATES, BLOCK_FRAMES = 128, 25
LONGEST_JUMP = 3  # In states
# No frame counts more than this against a state, and no state in the band is ever ruled out.
# That keeps a block within the range of a float, and leaves a path through any sound.
LOWEST_SCORE, LEAST_PROBABILITY = -12.0, 1e-120


@dataclass(frozen=True)
class Chain:
    """An utterance's states. The first is left at once, and the last comes after the last frame."""

    stay: Floats  # For each state, the probability of its self-loop
    skip: Floats  # And that of being passed over
    guide: Integers  # For each frame, the state in the middle of the band

    @property
    def jumps(self) -> Floats:
        """(jumps, states): the probability of moving on from a state by 0, 1, ... states."""
        skip, passed, jumps = np.r_[self.skip, np.ones(LONGEST_JUMP)], 1 - self.stay, [self.stay]
        for distance in range(1, LONGEST_JUMP + 1):
            ahead = skip[distance:][: len(self.stay)]
            jumps.append(passed * (1 - ahead))
            passed = passed * ahead
        return np.array(jumps)


# From (batch, blocks, band) states to the log-likelihoods of the frames in those blocks under them:
# (batch, blocks, frames, band)
Scorer = Callable[[Integers], Floats]


def padded_frames(chains: Sequence[Chain]) -> int:
    """Whole blocks, with time to reach the last state."""
    return (max(len(chain.guide) for chain in chains) // BLOCK_FRAMES + 2) * BLOCK_FRAMES


def stacked(arrays: Sequence[NDArray], length: int) -> NDArray:
    """Each is padded with its last entry."""
    return np.stack([array[np.arange(length).clip(max=len(array) - 1)] for array in arrays])


def median_paths(chains: Sequence[Chain], score: Scorer) -> tuple[list[Integers], Floats]:
    """Each frame's median state under the posterior, and each chain's log-likelihood.

    Unlike the Viterbi path, the median makes the expected error of each boundary smallest.
    """
    counts = np.array([len(chain.stay) for chain in chains])
    lengths = np.array([len(chain.guide) for chain in chains])
    width, frames = min(BAND_STATES, counts.max()), padded_frames(chains)
    guides = stacked([chain.guide for chain in chains], frames)
    middles = guides[:, BLOCK_FRAMES // 2 :: BLOCK_FRAMES] - width // 2
    states = middles.clip(0, (counts[:, None] - width).clip(0))[:, :, None] + np.arange(width)

    scores = score(states)
    is_last = (states >= counts[:, None, None] - 1)[:, :, None]
    is_over = (np.arange(frames) >= lengths[:, None]).reshape(len(chains), -1, BLOCK_FRAMES, 1)
    peaks = scores.max(3, keepdims=True)
    emissions = np.exp(np.maximum(scores - peaks, LOWEST_SCORE, out=scores), out=scores)
    np.copyto(emissions, np.exp(LOWEST_SCORE), where=is_last | is_over)
    np.copyto(emissions, 1, where=is_last & is_over)

    leaving, entering = np.zeros((2, len(chains), LONGEST_JUMP + 1, counts.max()))
    for row, chain in enumerate(chains):
        for distance, jump in enumerate(chain.jumps):
            leaving[row, distance, : len(jump)] = jump
            entering[row, distance, distance : len(jump)] = jump[: len(jump) - distance]
    first, last = np.eye(2)[:, (np.arange(counts.max()) == counts[:, None] - 1).astype(int)]
    first[:, 1:] = 0
    forward, log_likelihoods = _sweep(first, entering, states, emissions)
    # The backward pass is the forward pass with both time and states reversed.
    mirrored = counts.max() - 1 - states[:, ::-1, ::-1]
    backward, _ = _sweep(
        last[:, ::-1], leaving[:, :, ::-1], mirrored, emissions[:, ::-1, ::-1, ::-1]
    )
    # Both include the frame's own emission.
    mass = np.cumsum(forward * backward[:, ::-1, ::-1, ::-1] / emissions, axis=3)
    medians = states[:, :, :1] + (mass < mass[..., -1:] / 2).sum(3)
    paths = np.maximum.accumulate(medians.reshape(len(chains), -1), axis=1)
    return (
        [
            path[:n].clip(1, count - 2)
            for path, n, count in zip(paths, lengths, counts, strict=True)
        ],
        log_likelihoods + np.where(is_over, 0, peaks).sum((1, 2, 3)),
    )


def _sweep(
    initial: Floats, entering: Floats, states: Integers, emissions: Floats
) -> tuple[Floats, Floats]:
    """The forward probabilities, scaled in each block, and the logarithm of all the scales."""
    batch, blocks, _, width = emissions.shape
    rows, reached, log_scales = np.arange(batch)[:, None], initial.copy(), np.zeros(batch)
    forward = np.empty(emissions.shape)
    steps = np.zeros((BLOCK_FRAMES + 1, batch, LONGEST_JUMP + width))
    sources = sliding_window_view(steps, width, axis=2)[:, :, ::-1]  # By the distance of the jump
    band = steps[:, :, LONGEST_JUMP:]
    for block in range(blocks):
        columns = states[:, block]
        jumps = np.ascontiguousarray(entering[rows, :, columns].swapaxes(1, 2))
        band[0] = reached[rows, columns] + LEAST_PROBABILITY
        for frame in range(BLOCK_FRAMES):
            arriving = np.einsum("bjs,bjs->bs", sources[frame], jumps)
            np.multiply(arriving, emissions[:, block, frame], out=band[frame + 1])
        forward[:, block] = band[1:].swapaxes(0, 1)
        scales = band[-1].sum(1, keepdims=True)
        reached[rows, columns] = band[-1] / scales
        log_scales += np.log(scales[:, 0])
    return forward, log_scales
