"""From the blocks of a live stream to 16 kHz samples, the same however the stream is cut."""

import io
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np
import soundfile
import soxr

from asr.audio.clip import SAMPLE_RATE, Samples, check_sample_rate
from asr.audio.sources import HEADROOM, Array, as_array
from asr.errors import AudioError

LiveBlock = bytes | bytearray | memoryview | Array | Sequence[float]
Encoding = Literal["PCM_16", "ULAW", "ALAW"]  # Of bytes, by libsndfile's names

SAMPLE_BYTES: dict[Encoding, int] = {"PCM_16": 2, "ULAW": 1, "ALAW": 1}


class BlockConverter:
    def __init__(self, rate: int = SAMPLE_RATE, encoding: Encoding = "PCM_16") -> None:
        check_sample_rate(rate, "the stream")
        self.rate, self.encoding = rate, encoding
        self.bytes_per_second = rate * SAMPLE_BYTES[encoding]
        self._resampler = None if rate == SAMPLE_RATE else soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        self._half_sample = b""

    def convert(self, block: LiveBlock) -> Samples:
        if isinstance(block, bytes | bytearray | memoryview):
            samples = self._decoded(bytes(block))
        else:
            samples = _scaled(block)
        return self._resampler.resample_chunk(samples) if self._resampler else samples

    def flush(self) -> Samples:
        """What the resampler has held back. The stream may go on."""
        rest = np.zeros(0, np.float32)
        if self._resampler:
            rest = self._resampler.resample_chunk(rest, last=True)
            self._resampler.clear()
        return rest

    def _decoded(self, data: bytes) -> Samples:
        data = self._half_sample + data
        whole = len(data) - len(data) % SAMPLE_BYTES[self.encoding]
        self._half_sample = data[whole:]
        codes = np.frombuffer(data[:whole], f"<u{SAMPLE_BYTES[self.encoding]}")
        return _values(self.encoding)[codes]


@cache
def _values(encoding: Encoding) -> Samples:
    """The sample that each code stands for. Opening each block as a file would cost far more."""
    size = SAMPLE_BYTES[encoding]
    values, _ = soundfile.read(
        io.BytesIO(np.arange(256**size, dtype=f"<u{size}").tobytes()),
        dtype="float32",
        samplerate=SAMPLE_RATE,
        channels=1,
        format="RAW",
        subtype=encoding,
        endian="LITTLE",
    )
    return values


def _scaled(block: Array | Sequence[float]) -> Samples:
    """A recording's peak shows its scale and its shape shows its channels. A block's need not."""
    try:
        array = as_array(block)
    except AudioError as error:
        kind = type(block).__name__
        raise AudioError(f"this {kind} is not samples; give an array, or 16-bit PCM") from error
    if array.squeeze().ndim > 1 and array.size:
        raise AudioError(f"a live stream has one channel, and these samples are {array.shape}")
    samples = array.ravel().astype(np.float32)
    if array.dtype.kind == "i":
        samples /= 2**15
    peak = np.abs(samples).max(initial=0)
    if not np.isfinite(peak):
        raise AudioError("the samples hold NaN or infinite values")
    if peak > HEADROOM or array.dtype.kind == "u" or array.itemsize == 1:
        raise AudioError(
            "live samples must be floats from -1 to 1 or signed 16-bit integers, "
            f"and these are {array.dtype} up to {np.abs(array).max(initial=0):g}"
        )
    return samples
