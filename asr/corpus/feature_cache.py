"""Log-mel frames kept on disk, so that a corpus is decoded once and never held in memory."""

import hashlib
import os
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asr import atomic
from asr.audio import SAMPLE_RATE, Clip, Samples, read_audio, stream_audio
from asr.corpus.manifest import Utterance
from asr.errors import AudioError
from asr.features import HOP_LENGTH, FeatureConfig, LogMel

# Raise this whenever the same audio would give other frames.
VERSION = 1


class FeatureCache:
    """An entry is named after its audio's size and time and the settings, so none goes stale."""

    def __init__(self, folder: Path, mels: int) -> None:
        self.folder = folder
        self.mels = mels
        self.front_end = LogMel(FeatureConfig(mels=mels))

    def load(self, utterances: Sequence[Utterance]) -> list[Tensor | AudioError]:
        """For each utterance its (frames, mels) in float16, or why its audio cannot be read."""
        found: list[Tensor | AudioError | None] = list(map(self._read, utterances))
        missing = [place for place, frames in enumerate(found) if frames is None]
        if missing:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                clips = list(pool.map(_samples, (utterances[place] for place in missing)))
            for place, clip in zip(missing, clips, strict=True):
                if isinstance(clip, AudioError):
                    found[place] = clip
                else:
                    found[place] = self._write(utterances[place], clip)
        return [frames for frames in found if frames is not None]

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
        identity = utterance.audio_filepath, audio.st_size, audio.st_mtime_ns
        key = (*identity, utterance.offset, utterance.duration, self.mels, VERSION)
        digest = hashlib.blake2b(ascii(key).encode(), digest_size=16).hexdigest()
        return self.folder / f"{digest[:2]}/{digest}.f16"


def shared_recordings(utterances: Iterable[Utterance]) -> list[list[Utterance]]:
    """The rows of each recording that has several. Each would otherwise open it and seek."""
    by_recording = defaultdict(list)
    for row in utterances:
        by_recording[row.audio_filepath].append(row)
    return [rows for rows in by_recording.values() if len(rows) > 1]


def _cut_out(rows: Sequence[Utterance]) -> Iterator[tuple[Utterance, Samples]]:
    """The rows of one recording with their samples. Only those of one row are held at a time."""
    waiting = deque(sorted(rows, key=lambda row: row.offset))
    held, held_from = np.zeros(0, np.float32), 0
    for block in stream_audio(Clip(Path(rows[0].audio_filepath))):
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
