"""Mixing channels down, and telling a call's two channels from ordinary stereo.

Two voices seldom have their energy at the same time and frequency. So in a call, nearly every bin
of the spectrogram is far louder in one channel than in the other, even while both people speak. In
ordinary stereo most bins are about as loud in both.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asr.audio.clip import Block, Samples
from asr.errors import AudioError

FRAME_SECONDS = 0.032
# The telephone's band, which leaves out hum and what low bit rates fold to mono.
BAND = slice(round(200 * FRAME_SECONDS), round(3400 * FRAME_SECONDS))
# Level differences are counted by the decibel, up to this either way.
MAX_DIFFERENCE_DB = 60
# A call has a valley this wide between its speakers' level differences. A narrower one would split
# stereo in which each voice is clearly heard on both sides, and write it twice.
VALLEY_DB, CENTRE_DB = 20, 2
# Shares of the sound: the most in that valley, and the least on either side of it.
MAX_VALLEY_SHARE, MIN_SPEAKER_SHARE = 0.2, 0.005
# A speaker rises this far above the channel's own noise, for this long in all. Hum does not.
ABOVE_NOISE_DB, MIN_SPEAKER_SECONDS = 12, 0.4
SILENT_POWER = 1e-11  # Of a bin, a little above the rounding of 16-bit samples

# A line's echo comes back within half a second, and an internet call's within 0.8 s.
ECHO_FRAMES = 25
# Crosstalk at some times and frequencies is stronger than at its weakest, by up to this much.
CROSSTALK_MARGIN_DB = 15
# A channel's own speaker only adds to the leak, which so shows where the channel is quietest.
LEAK_QUANTILE = 0.05
# A frame has its own speaker if crosstalk leaves this share of its power unexplained...
MIN_OWN_SHARE = 0.3
# ...and if it is not this far below the crosstalk around it, like the noise between two words.
FAINT_DB = 10
# Words have soft edges, so this much is kept on both sides of such a frame.
HANGOVER_FRAMES = 6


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


class StereoImage:
    """How the sound heard so far is spread between two channels."""

    def __init__(self) -> None:
        # The sound at each difference of level, from all in the right channel to all in the left.
        self.histogram = np.zeros(2 * MAX_DIFFERENCE_DB + 1)
        self.powers: list[Samples] = []  # Of each block: (frames, 2)

    def add(self, block: Samples, rate: int) -> None:
        if block.shape[1] != 2 or not np.isfinite(block).all():
            return
        power = _spectrogram(block, rate)
        difference = (10 * np.log10(power[:, 0] / power[:, 1])).round()
        bins = difference.clip(-MAX_DIFFERENCE_DB, MAX_DIFFERENCE_DB) + MAX_DIFFERENCE_DB
        # A frame counts by its amplitude, so that a soft speaker is not lost beside a loud one.
        total = power.sum(1)
        weights = total / np.sqrt(total.sum(1, keepdims=True))
        self.histogram += np.bincount(
            bins.astype(np.intp).ravel(), weights.ravel(), len(self.histogram)
        )
        self.powers.append(power.sum(2))

    def is_call(self) -> bool:
        """Whether each channel has a speaker of its own."""
        return self._balance() is not None

    def is_centred(self) -> bool:
        """Whether so much is in both channels alike that to hear more would change nothing."""
        middle = slice(MAX_DIFFERENCE_DB - VALLEY_DB // 2, MAX_DIFFERENCE_DB + VALLEY_DB // 2)
        if self.histogram[middle].sum() <= 0.7 * self.histogram.sum():
            return False
        return _seconds(_is_active(np.concatenate(self.powers)).max(1)) > 5

    def crosstalk(self) -> tuple[float, float]:
        """For each channel of a call, the share of the other's power that leaks into it."""
        # Each frame's power, and what could be its echo at each delay: (frames, 2, delays)
        blocks = [block for block in self.powers if len(block) > ECHO_FRAMES]
        if not blocks:
            return 0.0, 0.0
        power = np.concatenate([block[:-ECHO_FRAMES] for block in blocks])
        echo = np.concatenate(
            [sliding_window_view(_running_max(block, 1, 1), ECHO_FRAMES + 1, 0) for block in blocks]
        )
        shares = []
        for own, balance in enumerate((self._balance() or 1.0) ** np.array([1, -1])):
            theirs = power[:, 1 - own]
            is_loud = theirs >= np.quantile(theirs, 0.95) / 10
            # An echo always comes after one delay, while the channel's own speaker has pauses.
            ratios = echo[is_loud, own] / theirs[is_loud, None]
            share = np.quantile(ratios, LEAK_QUANTILE, axis=0).max()
            # Anything stronger is not a leak, but two people who both talk all along.
            shares.append(float(share) if share < balance * 10 ** (-VALLEY_DB / 20) else 0.0)
        return shares[0], shares[1]

    def _balance(self) -> float | None:
        """The left channel's power over the right's, midway between two speakers if there are."""
        if not self.powers:
            return None
        below = np.cumsum(self.histogram) / self.histogram.sum()
        right, left = below[:-VALLEY_DB], 1 - below[VALLEY_DB:]
        valley = 1 - left - right
        fits = (np.minimum(left, right) > MIN_SPEAKER_SHARE) & (valley < MAX_VALLEY_SHARE)
        # A valley is lower than both sides, and the tail of a single peak is not.
        fits &= valley < np.minimum(left, right)
        # It must take in the centre, or a voice there and an instrument on one side would pass.
        edges = np.arange(len(valley)) - MAX_DIFFERENCE_DB
        fits &= (edges < -CENTRE_DB) & (edges + VALLEY_DB >= CENTRE_DB)
        if not fits.any():
            return None
        deepest = np.argmin(np.where(fits, valley, 1))
        medians = np.searchsorted(below, [right[deepest] / 2, 1 - left[deepest] / 2])
        balance = float(10 ** ((medians.mean() - MAX_DIFFERENCE_DB) / 10))
        power = np.concatenate(self.powers)
        is_left = power[:, 0] > balance * power[:, 1]
        is_active = _is_active(power)
        spoken = _seconds(is_active[:, 0] & is_left), _seconds(is_active[:, 1] & ~is_left)
        return balance if min(spoken) > MIN_SPEAKER_SECONDS else None


def _is_active(power: Samples) -> NDArray[np.bool_]:
    noise = np.quantile(power, 0.05, axis=0)
    return power > noise * 10 ** (ABOVE_NOISE_DB / 10)


def _seconds(frames: NDArray[np.bool_]) -> float:
    return np.count_nonzero(frames) * FRAME_SECONDS


def _spectrogram(block: Samples, rate: int) -> Samples:
    """Power, as (frames, 2, bins). The frames cover the block evenly, and may overlap a little."""
    length = round(FRAME_SECONDS * rate)
    block = np.pad(block[:, :2], ((0, max(0, length - len(block))), (0, 0)))
    starts = np.linspace(0, len(block) - length, math.ceil(len(block) / length)).astype(np.intp)
    frames = sliding_window_view(block, length, axis=0)[starts]
    window = (np.hanning(length) / length).astype(np.float32)
    spectra = np.fft.rfft(frames * window)[..., BAND]
    power = np.full((len(frames), 2, BAND.stop - BAND.start), SILENT_POWER, np.float32)
    power[..., : spectra.shape[2]] += np.abs(spectra) ** 2
    return power


def _running_max(values: NDArray[Any], before: int, after: int) -> NDArray[Any]:
    """Along the first axis."""
    padded = np.pad(values, [(before, after)] + [(0, 0)] * (values.ndim - 1))
    return sliding_window_view(padded, len(values), axis=0).max(0).T


def without_crosstalk(blocks: Iterable[Block], channel: int, crosstalk: float) -> Iterator[Block]:
    """One channel of a call, muted wherever it holds only the other's voice.

    Models hear speech 30 dB down, so that voice would be written a second time.
    """
    margin, faint = 10 ** (CROSSTALK_MARGIN_DB / 10), 10 ** (-FAINT_DB / 10)
    for (before, power, after), (block, rate) in _with_context(blocks):
        context = np.concatenate([before[-2 * ECHO_FRAMES :], power, after[:ECHO_FRAMES]])
        mine, leaked = context[:, channel], crosstalk * context[:, 1 - channel]
        is_unexplained = mine > margin * _running_max(leaked, ECHO_FRAMES, 1)
        own_power = np.sum(mine * is_unexplained, 1)
        is_own = own_power > MIN_OWN_SHARE * mine.sum(1)
        is_own &= own_power > faint * _running_max(leaked.sum(1), ECHO_FRAMES, HANGOVER_FRAMES)
        is_kept = _running_max(is_own, HANGOVER_FRAMES, HANGOVER_FRAMES)
        first = min(len(before), 2 * ECHO_FRAMES)
        middles = (np.arange(len(context)) - first + 0.5) * len(block) / len(power)
        gain = np.interp(np.arange(len(block)), middles, is_kept).astype(np.float32)
        yield block[:, min(channel, block.shape[1] - 1)] * gain, rate


def _with_context(blocks: Iterable[Block]) -> Iterator[tuple[list[Samples], Block]]:
    """Each block, after the spectrograms of the one before, of itself and of the next."""
    nothing = np.zeros((0, 2, BAND.stop - BAND.start), np.float32)
    powers, waiting = deque([nothing], maxlen=3), None
    try:
        for block in blocks:
            powers.append(_spectrogram(*block))
            if waiting:
                yield list(powers), waiting
            waiting = block
    except AudioError:
        if waiting:
            yield [powers[-2], powers[-1], nothing], waiting
        raise
    if waiting:
        yield [powers[-2], powers[-1], nothing], waiting
