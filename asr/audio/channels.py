"""Mixing channels down, and telling a call's channels from ordinary stereo."""

import numpy as np

from asr.audio.clip import Samples


def mixed_down(block: Samples) -> Samples:
    """The mean of the channels, with any that is wired in reverse turned over first."""
    channels = block.shape[1]
    if channels == 1:
        return block[:, 0]
    products = block.T @ block
    norms = np.sqrt(products.diagonal())
    # The first loud channel, because the loudest would change from one block to the next.
    reference = np.argmax(norms >= norms.max() / 2)
    inverted = products[reference] < -0.5 * norms * norms[reference]
    return block @ np.where(inverted, -1 / channels, 1 / channels).astype(np.float32)


def is_call(samples: Samples) -> bool:
    """Whether each of two channels is at times far louder than the other, and seldom as loud."""
    power = np.square(samples[: len(samples) // 512 * 512]).reshape(-1, 512, 2).mean(1) + 1e-9
    power = power[power.max(1) > power.max(initial=0) / 1000]
    difference = 10 * np.log10(power[:, 0] / power[:, 1])
    left, right = np.sum(difference > 12), np.sum(difference < -12)
    return bool(min(left, right) > 10 and left + right > 0.6 * len(power))
