"""WAV, FLAC, Opus and SPHERE through libsndfile, which opens quickest and seeks exactly."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from asr.audio import framing
from asr.audio.clip import (
    SLACK_SECONDS,
    Block,
    DamagedAudioError,
    File,
    cached_per_file,
    check_sample_rate,
    open_bytes,
)
from asr.audio.sources import full_scale

# A failed read loses its whole block, so this is also how closely damage is located.
BLOCK_SECONDS = 1
# The scale of a file of floats is judged on this many blocks from all over it.
SCALE_BLOCKS = 60


def open_file(path: File) -> soundfile.SoundFile | None:
    """None leaves the file to FFmpeg."""
    with open_bytes(path) as raw:
        head = raw.read(64)
        is_opus = b"OpusHead" in head and framing.is_one_ogg_stream(raw)
    # libsndfile's MP3 decoder prints warnings, and it seeks in Vorbis to the wrong place.
    is_wav = head.startswith(b"RIFF") and head[20:22] != b"\x55\0"
    if not (
        head.startswith((b"fLaC", b"NIST"))
        or (is_wav and not framing.wav_outruns_its_header(path))
        or (is_opus and not framing.opus_has_gaps(path))
    ):
        return None
    try:
        if isinstance(path, Path):
            file = soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path)
        else:
            file = soundfile.SoundFile(open_bytes(path))
    except soundfile.LibsndfileError:
        return None
    # A file that was written to a pipe has no length in its header, and GSM cannot seek.
    if not (0 < file.frames < 2**62 and file.seekable()):
        file.close()
        return None
    check_sample_rate(file.samplerate, path)
    return file


def blocks(
    file: soundfile.SoundFile, path: File, offset: float, duration: float | None
) -> Iterator[Block]:
    with file:
        rate = file.samplerate
        position = min(round(offset * rate), file.frames)
        end = file.frames
        if duration is not None:
            end = min(end, position + round(duration * rate))
        try:
            scale = _float_scale(path) if file.subtype in ("FLOAT", "DOUBLE") else 1
            if 0 < position < end:
                file.seek(position)
            while position < end:
                wanted = min(BLOCK_SECONDS * rate, end - position)
                block = file.read(wanted, dtype="float32", always_2d=True)
                if not len(block):
                    break
                position += len(block)
                yield (block if scale == 1 else block / scale), rate
        except soundfile.LibsndfileError as error:
            raise DamagedAudioError(path, position / rate) from error
        if position < end - SLACK_SECONDS * rate:
            raise DamagedAudioError(path, position / rate)


@cached_per_file
def _float_scale(path: File) -> float:
    """Integers that were cast to floats and saved are still at the scale of integers."""
    peak = 0.0
    if file := open_file(path):
        with file:
            length = BLOCK_SECONDS * file.samplerate
            for start in range(0, file.frames, max(length, file.frames // SCALE_BLOCKS)):
                file.seek(start)
                block = np.abs(file.read(length, dtype="float32"))
                peak = float(block.max(initial=peak, where=np.isfinite(block)))
    return full_scale(np.dtype(np.float32), peak)
