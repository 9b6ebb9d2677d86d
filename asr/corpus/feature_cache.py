"""A front end's frames kept on disk, so that a corpus is decoded once and never held in memory."""

import hashlib
import math
import os
import re
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asr import atomic
from asr.audio import SAMPLE_RATE, Samples, read_audio, stream_audio
from asr.corpus.manifest import Utterance
from asr.errors import AsrError, AudioError
from asr.features import HOP_LENGTH, FrontEnd, LogMel

# Raise this whenever the same audio would give other frames.
VERSION = 2
_ENTRY_OR_DRAFT = re.compile(r"[0-9a-f]{32}\.f16|\.[0-9a-f]{32}\.f16\.\d+\.partial")
# This much audio goes through a front end at a time.
BATCH_SECONDS = 120

Perturbation = Callable[[Samples], Samples]


class FeatureCache:
    """An entry is named after its audio's size and times and the settings, so none goes stale."""

    reads_audio = True

    def __init__(
        self, folder: Path, front_end: FrontEnd, perturb: Perturbation | None = None
    ) -> None:
        """With `perturb`, whose repr says what it does, the frames are those of altered audio."""
        self.folder, self.front_end, self.perturb = folder, front_end, perturb
        self._perturbation = repr(perturb)

    def load(self, utterances: Sequence[Utterance]) -> list[Tensor | AudioError]:
        """For each utterance its (frames, features) in float16, or why its audio cannot be read."""
        found: list[Tensor | AudioError | None] = list(map(self._read, utterances))
        missing = [index for index, frames in enumerate(found) if frames is None]
        if missing:
            clips = _read_all([utterances[index] for index in missing])
            readable = [(row, clip) for row, clip in clips if not isinstance(clip, AudioError)]
            made = iter(self._write(readable))
            for index, (_, clip) in zip(missing, clips, strict=True):
                found[index] = clip if isinstance(clip, AudioError) else next(made)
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

    def missing(self, rows: Iterable[Utterance]) -> list[Utterance]:
        """Those of which the audio is there, and the entry is not."""
        absent = {}
        for row in rows:
            with suppress(OSError):
                if not (entry := self._entry(row)).exists():
                    absent[entry] = row
        return list(absent.values())

    def fill(self, recordings: Iterable[Sequence[Utterance]], deadline: float = math.inf) -> None:
        """Make the missing entries for each recording's rows, in one pass over it.

        A row that this does not reach by `deadline`, a `time.monotonic`, or cannot read, is left
        for `load`, which says what is wrong with it.
        """
        pool = ThreadPoolExecutor(torch.get_num_threads() if self.is_cheap else 1)
        try:
            list(pool.map(self._fill, recordings, repeat(deadline)))
        finally:
            pool.shutdown(cancel_futures=True)

    @property
    def is_cheap(self) -> bool:
        """Whether frames can be made as they are needed, on any thread or process."""
        return isinstance(self.front_end, LogMel) or not self.reads_audio

    def _fill(self, rows: Sequence[Utterance], deadline: float) -> None:
        waiting: list[tuple[Utterance, Samples]] = []
        with suppress(AudioError):
            for row, samples in _cut_out(missing) if (missing := self.missing(rows)) else ():
                if time.monotonic() > deadline:
                    break
                waiting.append((row, samples.copy()))
                if sum(len(clip) for _, clip in waiting) > BATCH_SECONDS * SAMPLE_RATE:
                    self._write(waiting)
                    waiting.clear()
        self._write(waiting)

    def _read(self, utterance: Utterance) -> Tensor | None:
        try:
            content = bytearray(self._entry(utterance).read_bytes())
        except OSError:
            return None
        # A power cut can leave an entry short.
        if len(content) <= 4 or content[-4:] != _checksum(memoryview(content)[:-4]):
            return None
        values = np.frombuffer(content, np.float16)[:-2]
        return torch.from_numpy(values.reshape(-1, self.front_end.size))

    def _write(self, clips: Sequence[tuple[Utterance, Samples]]) -> list[Tensor]:
        made: list[Tensor] = []
        audio = [self.perturb(clip) if self.perturb else clip for _, clip in clips]
        for batch in ([clip] for clip in audio) if self.is_cheap or not audio else [audio]:
            frames, lengths = self.front_end.extract(batch)
            made += [row[:length] for row, length in zip(frames.half().cpu(), lengths, strict=True)]
        for (utterance, _), frames in zip(clips, made, strict=True):
            content = frames.numpy().tobytes()
            with atomic.replacing(self._entry(utterance), durable=False) as draft:
                draft.write_bytes(content + _checksum(content))
        return made

    def _entry(self, utterance: Utterance) -> Path:
        audio = os.stat(utterance.audio_filepath)  # noqa: PTH116
        # Copying tools can keep the time of modification, but not that of the last change.
        source = utterance.clip, audio.st_size, audio.st_mtime_ns, audio.st_ctime_ns
        key = *source, self.front_end.identity, self._perturbation, VERSION
        digest = hashlib.blake2b(ascii(key).encode(), digest_size=16).hexdigest()
        return self.folder / f"{digest[:2]}/{digest}.f16"


class TranscriptFeatures(FeatureCache):
    """For a front end that reads each row's text. There is nothing to keep."""

    reads_audio = False

    def load(self, utterances: Sequence[Utterance]) -> list[Tensor | AudioError]:
        return [self.front_end.read(row.text or "") for row in utterances]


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


def _read_all(rows: Sequence[Utterance]) -> list[tuple[Utterance, Samples | AudioError]]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(zip(rows, pool.map(_samples, rows), strict=True))


def _samples(utterance: Utterance) -> Samples | AudioError:
    try:
        samples = read_audio(utterance.clip)
    except AudioError as error:
        return error
    if len(samples) < HOP_LENGTH:
        return AudioError(f"{utterance.audio_filepath}: has no audio at {utterance.offset} s")
    return samples
