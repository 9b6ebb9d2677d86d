"""Choosing a decoder, and bringing what it gives to 16 kHz mono."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import NDArray

from asr.audio import ffmpeg, framing, libsndfile
from asr.audio.clip import SLACK_SECONDS, Block, Clip, DamagedAudioError, Samples
from asr.errors import AudioError

SAMPLE_RATE = 16_000

AudioSource = str | os.PathLike[str] | Clip | NDArray[np.floating]


def read_audio(source: AudioSource) -> Samples:
    """All the samples of a source."""
    return np.concatenate([np.zeros(0, np.float32), *stream_audio(source)])


def stream_audio(source: AudioSource) -> Iterator[Samples]:
    """The samples of a source, a block at a time. An array must be 16 kHz mono already.

    A damaged file gives all that can be decoded, and then an error that says where it broke.
    """
    if isinstance(source, np.ndarray):
        yield _checked_array(source)
        return
    clip = source if isinstance(source, Clip) else Clip(Path(source))
    sample_count = 0
    for samples in _resampled(_blocks(clip)):
        if not np.isfinite(samples).all():
            raise AudioError(f"{clip.path}: holds NaN or infinite samples; export it again")
        sample_count += len(samples)
        yield samples
    duration = clip.duration or 0
    if sample_count / SAMPLE_RATE < duration - SLACK_SECONDS or (clip.offset and not sample_count):
        raise AudioError(
            f"{clip.path}: ends before {clip.offset + duration:.2f} s; "
            "check the offset and duration"
        )


def measure_duration(path: Path) -> float:
    """A recording's length in seconds: from its header if that is exact, or else by decoding."""
    return header_duration(path) or sum(map(len, stream_audio(path))) / SAMPLE_RATE


def header_duration(path: Path) -> float | None:
    """Open a recording without decoding it. None means that its header has no exact length."""
    if file := libsndfile.open_file(path):
        with file:
            if (seconds := framing.find_break(path)) is not None:
                raise DamagedAudioError(path, seconds)
            return float(file.frames / file.samplerate)
    with ffmpeg.open_file(path):
        return None


def _checked_array(samples: NDArray[np.floating]) -> Samples:
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise AudioError(
            "samples must be 16 kHz mono floats in one dimension, "
            f"not {samples.dtype} of shape {samples.shape}"
        )
    if not np.isfinite(samples).all():
        raise AudioError("the samples hold NaN or infinite values")
    return samples.astype(np.float32, copy=False)


def _blocks(clip: Clip) -> Iterator[Block]:
    blocks = _decoded(clip)
    # A clip with a duration is spared a pass over its whole recording; a break leaves it short.
    seconds = framing.find_break(clip.path) if clip.duration is None else None
    if seconds is None:
        yield from blocks
        return
    with suppress(DamagedAudioError):
        yield from blocks
    raise DamagedAudioError(clip.path, seconds)


def _decoded(clip: Clip) -> Iterator[Block]:
    file = libsndfile.open_file(clip.path)
    if file is None:
        yield from ffmpeg.blocks(clip)
        return
    try:
        yield from libsndfile.blocks(file, clip)
    except DamagedAudioError as error:
        # libsndfile gives up at the first damage. FFmpeg reads on past it.
        left = clip.duration and clip.offset + clip.duration - error.seconds
        yield from ffmpeg.blocks(Clip(clip.path, error.seconds, left))
        raise


def _resampled(blocks: Iterable[Block]) -> Iterator[Samples]:
    for rate, run in groupby(blocks, key=lambda block: block[1]):
        mono = (_mixed_down(block) for block, _ in run)
        if rate == SAMPLE_RATE:
            yield from mono
            continue
        resampler = soxr.ResampleStream(rate, SAMPLE_RATE, num_channels=1)
        nothing = np.zeros(0, np.float32)
        try:
            yield from map(resampler.resample_chunk, mono)
        except DamagedAudioError:
            yield resampler.resample_chunk(nothing, last=True)
            raise
        yield resampler.resample_chunk(nothing, last=True)


def _mixed_down(block: Samples) -> Samples:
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
