"""Log-mel frames kept on disk, so that a corpus is decoded once and never held in memory."""

import hashlib
import os
import re
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asr import atomic
from asr.audio import SAMPLE_RATE, Samples, read_audio, stream_audio
from asr.corpus.manifest import Utterance
from asr.errors import AsrError, AudioError
from asr.features import HOP_LENGTH, FeatureConfig, LogMel

# Raise this whenever the same audio would give other frames.
VERSION = 2
_ENTRY_OR_DRAFT = re.compile(r"[0-9a-f]{32}\.f16|\.[0-9a-f]{32}\.f16\.\d+\.partial")


class FeatureCache:
    """An entry is named after its audio's size and times and the settings, so none goes stale."""

    def __init__(self, folder: Path, mels: int) -> None:
        self.folder = folder
        self.mels = mels
        self.front_end = LogMel(FeatureConfig(mels=mels))

    def load(self, utterances: Sequence[Utterance]) -> list[Tensor | AudioError]:
        """For each utterance its (frames, mels) in float16, or why its audio cannot be read."""
        found: list[Tensor | AudioError | None] = list(map(self._read, utterances))
        missing = [index for index, frames in enumerate(found) if frames is None]
        if missing:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                clips = list(pool.map(_samples, (utterances[index] for index in missing)))
            for index, clip in zip(missing, clips, strict=True):
                if isinstance(clip, AudioError):
                    found[index] = clip
                else:
                    found[index] = self._write(utterances[index], clip)
        return [frames for frames in found if frames is not None]

    def sample(self, rows: Sequence[Utterance], count: int) -> list[Tensor]:
        """The frames, in float32, of about this many rows from all over a corpus."""
        rows = rows[:: max(1, len(rows) // count)]
        clips = [clip.float() for clip in self.load(rows) if isinstance(clip, Tensor)]
        if not clips:
            raise AsrError(
                f"{rows[0].origin}: this and the other rows tried have no readable audio"
            )
        return clips

    def fill(self, recordings: Iterable[Sequence[Utterance]]) -> None:
        """Make the missing entries for each recording's rows, in one pass over it.

        A row that this does not reach is left for `load`, which says what is wrong with it.
        """
        pool = ThreadPoolExecutor(torch.get_num_threads())
        try:
            list(pool.map(self._fill, recordings))
        finally:
            pool.shutdown(cancel_futures=True)

    def _fill(self, rows: Sequence[Utterance]) -> None:
        with suppress(AudioError, FileNotFoundError):
            if missing := [row for row in rows if not self._entry(row).exists()]:
                for row, samples in _cut_out(missing):
                    self._write(row, samples)

    def _read(self, utterance: Utterance) -> Tensor | None:
        try:
            content = bytearray(self._entry(utterance).read_bytes())
        except OSError:
            return None
        # A power cut can leave an entry short.
        if len(content) <= 4 or content[-4:] != _checksum(memoryview(content)[:-4]):
            return None
        return torch.from_numpy(np.frombuffer(content, np.float16)[:-2].reshape(-1, self.mels))

    def _write(self, utterance: Utterance, samples: Samples) -> Tensor:
        frames = self.front_end.extract([samples])[0][0].half()
        content = frames.numpy().tobytes()
        with atomic.replacing(self._entry(utterance), durable=False) as draft:
            draft.write_bytes(content + _checksum(content))
        return frames

    def _entry(self, utterance: Utterance) -> Path:
        audio = os.stat(utterance.audio_filepath)  # noqa: PTH116
        # Copying tools can keep the time of modification, but not that of the last change.
        key = (
            utterance.clip,
            audio.st_size,
            audio.st_mtime_ns,
            audio.st_ctime_ns,
            self.mels,
            VERSION,
        )
        digest = hashlib.blake2b(ascii(key).encode(), digest_size=16).hexdigest()
        return self.folder / f"{digest[:2]}/{digest}.f16"


def clear_cache(folder: Path) -> None:
    """Delete the entries of a feature cache, and then its folders if they hold nothing else."""
    for subfolder in folder.glob("[0-9a-f][0-9a-f]"):
        with suppress(OSError):
            for path in subfolder.iterdir():
                if _ENTRY_OR_DRAFT.fullmatch(path.name):
                    path.unlink()
            subfolder.rmdir()
    with suppress(OSError):
        folder.rmdir()


def shared_recordings(utterances: Iterable[Utterance]) -> list[list[Utterance]]:
    """The rows of each recording's channel that has several. Each would otherwise seek in it."""
    by_recording = defaultdict(list)
    for row in utterances:
        by_recording[row.recording, row.channel].append(row)
    return [rows for rows in by_recording.values() if len(rows) > 1]


def _cut_out(rows: Sequence[Utterance]) -> Iterator[tuple[Utterance, Samples]]:
    """The rows of one recording with their samples. Only those of one row are held at a time."""
    waiting = deque(sorted(rows, key=lambda row: row.offset))
    held, held_from = np.zeros(0, np.float32), 0
    for block in stream_audio(replace(rows[0].clip, offset=0.0, duration=None)):
        held = np.concatenate([held, block])
        while waiting:
            row = waiting[0]
            assert row.duration is not None
            passed = min(round(row.offset * SAMPLE_RATE) - held_from, len(held))
            held, held_from = held[passed:], held_from + passed
            if len(held) < (count := round(row.duration * SAMPLE_RATE)):
                break
            yield waiting.popleft(), held[:count]
        if not waiting:
            return


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _samples(utterance: Utterance) -> Samples | AudioError:
    try:
        samples = read_audio(utterance.clip)
    except AudioError as error:
        return error
    if len(samples) < HOP_LENGTH:
        return AudioError(f"{utterance.audio_filepath}: has no audio at {utterance.offset} s")
    return samples
