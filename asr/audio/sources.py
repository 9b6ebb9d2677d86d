"""From whatever a Python caller has in hand to a `Recording`."""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import IO, Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from asr.audio.clip import (
    SAMPLE_RATE,
    Clip,
    File,
    InMemoryFile,
    Recording,
    Waveform,
    check_sample_rate,
)
from asr.errors import AudioError

# An array with more than this on both axes is features or a batch.
MAX_CHANNELS = 64
# Mixing and resampling take floats somewhat past their full scale.
HEADROOM = 4
# Floats with a peak up to this were standardized, and those beyond it were once integers.
MAX_STANDARDIZED_PEAK = 128
INTEGER_SCALES = (2.0**15, 2.0**23, 2.0**31)


class Array(Protocol):
    """A NumPy array, or a tensor."""

    def __array__(self) -> NDArray[Any]: ...


class Decoder(Protocol):
    """torchcodec's `AudioDecoder`, which is what a Hugging Face data set holds."""

    def get_all_samples(self) -> Any: ...


AudioSource = (
    str
    | os.PathLike[str]
    | Clip
    | Recording
    | bytes
    | IO[bytes]
    | Array
    | Sequence[float]
    | Sequence[Sequence[float]]
    | tuple[Array, int]
    | tuple[int, Array]
    | Mapping[str, Any]
    | Decoder
)


def as_recording(source: AudioSource, sample_rate: float | None = None) -> Recording:
    """`sample_rate` is for bare samples. Whatever states its own rate is believed."""
    match source:
        case Recording():
            return source
        case Clip(path, offset, duration, channel, track):
            return Recording(Path(path), offset, duration, channel, track)
        case str() | os.PathLike():
            return Recording(Path(source))
        case bytes() | bytearray() | memoryview():
            return Recording(InMemoryFile(bytes(source), "the bytes"))
        case Mapping():
            return _from_mapping(source, sample_rate)
        # What librosa, soundfile and torchaudio return, and in the other order SciPy and Gradio.
        case (samples, Real() as rate) | (Real() as rate, samples) if hasattr(samples, "__len__"):
            return Recording(_waveform(samples, rate))
    if hasattr(source, "get_all_samples"):
        decoded = cast(Decoder, source).get_all_samples()
        return Recording(_waveform(decoded.data, decoded.sample_rate))
    if hasattr(source, "read"):
        return Recording(_from_file_object(source))
    return Recording(_waveform(source, SAMPLE_RATE if sample_rate is None else sample_rate))


def _from_mapping(audio: Mapping[str, Any], sample_rate: float | None) -> Recording:
    """Hugging Face's audio, decoded or not, and the inputs of its pipelines and of pyannote's."""
    rate = audio.get("sampling_rate", audio.get("sample_rate", sample_rate))
    for key in ("array", "raw", "waveform", "bytes", "path", "audio"):
        if audio.get(key) is not None:
            recording = as_recording(audio[key], rate)
            if isinstance(file := recording.content, InMemoryFile) and audio.get("path"):
                return Recording(replace(file, name=str(audio["path"])))
            return recording
    raise AudioError(
        f"a dict of audio needs 'array' and 'sampling_rate', 'bytes' or 'path', not {list(audio)}"
    )


def _from_file_object(file: Any) -> File:
    """All of the file, wherever its position is: it has often just been written."""
    name = getattr(file, "name", None)
    name = name if isinstance(name, str) else "the file object"
    if isinstance(file, io.TextIOBase):
        raise AudioError(f"{name}: is open as text; open it with mode 'rb'")
    try:
        if type(file) is io.BufferedReader:
            # A file on disk may be hours of video, which need not be held in memory.
            with suppress(OSError):
                path = Path(name).absolute()
                if path.is_file() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
                    return path
        if not (hasattr(file, "seekable") and file.seekable()):
            return InMemoryFile(file.read(), name)
        position = file.tell()
        file.seek(0)
        content = file.read()
        file.seek(position)
    except (OSError, ValueError) as error:
        raise AudioError(f"{name}: cannot be read: {error}") from error
    return InMemoryFile(content, name)


def _waveform(source: Any, rate: Any) -> Waveform:
    if not isinstance(rate, Real):
        raise AudioError(f"the sample rate must be a number of hertz, not {rate!r}")
    check_sample_rate(float(rate), "the samples")
    samples = _by_channel(as_array(source))
    peak = max(-float(samples.min(initial=0)), float(samples.max(initial=0)))
    if not np.isfinite(peak):
        raise AudioError("the samples hold NaN or infinite values")
    return Waveform(samples, round(float(rate)), full_scale(samples.dtype, peak))


def as_array(source: Any) -> NDArray[np.number]:
    if hasattr(source, "detach"):  # A torch tensor. NumPy has no bfloat16.
        source = source.detach().cpu()
        source = source.float() if source.is_floating_point() else source
    with suppress(ValueError, TypeError):
        samples = np.asarray(source)
        if samples.ndim and samples.dtype.kind in "fiu":
            return samples
    raise AudioError(
        f"this {type(source).__name__} is not audio; "
        "give one path, Clip, file object, bytes, audio dict, or array of real numbers"
    )


def _by_channel(array: NDArray[np.number]) -> NDArray[np.number]:
    """(samples, channels), from either layout."""
    samples = array.squeeze()
    if samples.ndim < 2 or not samples.size:
        return samples.reshape(-1, 1)
    if samples.ndim > 2 or min(samples.shape) > MAX_CHANNELS:
        raise AudioError(
            "samples must have the shape (samples,), (samples, channels) or (channels, samples), "
            f"with at most {MAX_CHANNELS} channels, not {array.shape}"
        )
    return samples if len(samples) >= samples.shape[1] else samples.T


def full_scale(dtype: np.dtype[Any], peak: float) -> float:
    """Wide types say nothing of the scale: lists and casts put 16-bit samples in them."""
    if dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize <= 2):
        return 2.0 ** (8 * dtype.itemsize - 1)
    if dtype.kind == "f" and peak <= MAX_STANDARDIZED_PEAK:
        return 1.0 if peak <= HEADROOM else peak
    return next((scale for scale in INTEGER_SCALES if peak <= HEADROOM * scale), peak)
