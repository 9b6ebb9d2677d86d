"""Fitting the cues of episodes to the speech in their recordings."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch

from asr.audio import SAMPLE_RATE, DamagedAudioError, stream_audio
from asr.corpus.lengths import Length
from asr.corpus.manifest import Problem, Row, SetAside, Utterance
from asr.corpus.subtitles import edges, shifts
from asr.corpus.subtitles.matching import Floats, Spans
from asr.errors import AudioError
from asr.vad import silero

# With fewer of its cues placed than this, what did match is likely to be chance.
LEAST_PLACED_SHARE = 0.5
# A cue needs this much speech, and this share of its length.
LEAST_SPEECH_SECONDS = 0.1
LEAST_SPEECH_SHARE = 0.1


@dataclass(frozen=True)
class Retimed:
    recording: str
    rows: list[Row | SetAside]
    length: Length  # Kept so that the recording is decoded only once
    account: str  # What was done, in a line


def retime_all(episodes: Sequence[Sequence[Utterance]]) -> Iterator[Retimed]:
    """Each core takes whole episodes, because the voice detector gains little from threads."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield from pool.map(retime, episodes)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def retime(cues: Sequence[Utterance]) -> Retimed:
    """`cues` are those of one recording, in the order in which they are spoken."""
    recording = cues[0].audio_filepath
    speech, length = _listen(recording)
    rows: list[Row | SetAside] = []
    if length.error:
        rows.append(Problem(recording, "unreadable audio", length.error))
    if not speech.size and rows:
        return Retimed(recording, rows, length, "cannot be read")

    given = np.array([(cue.offset, cue.offset + (cue.duration or 0)) for cue in cues])
    placement = shifts.place(given, speech, silero.FRAME_SECONDS)
    placed = np.flatnonzero(np.isfinite(placement.spans[:, 0]))
    pauses = edges.find_pauses(speech, silero.FRAME_SECONDS)
    spans = edges.move_to_pauses(placement.spans[placed], pauses).clip(0, length.seconds)
    least = np.maximum(LEAST_SPEECH_SECONDS, LEAST_SPEECH_SHARE * np.diff(spans)[:, 0])
    is_spoken = edges.speech_seconds(spans, pauses) >= least
    if is_spoken.sum() < LEAST_PLACED_SHARE * len(cues) and not length.error:
        detail = (
            "its subtitles do not follow its speech; see whether they are another episode's, "
            "or take their times as they are with --no-retime"
        )
        rows.append(Problem(recording, "subtitles that do not match", detail))
        rows += [SetAside(cue, "its episode does not match") for cue in cues]
        return Retimed(recording, rows, length, "does not match its subtitles")

    fitted: list[Utterance | SetAside] = [SetAside(cue, "matches no speech") for cue in cues]
    for index, (start, end) in zip(placed[is_spoken], spans[is_spoken].tolist(), strict=True):
        fitted[index] = replace(cues[index], offset=round(start, 3), duration=round(end - start, 3))
    account = f"{is_spoken.sum():,} of {len(cues):,} cues kept, {_correction(given, placement)}"
    return Retimed(recording, [*rows, *fitted], length, account)


def _listen(recording: str) -> tuple[Floats, Length]:
    """The probability of speech in each frame, up to any damage."""
    parts, sample_count, error = [np.zeros(0, np.float32)], 0, None
    try:
        for samples, probabilities in silero.listen(stream_audio(recording)):
            parts.append(probabilities)
            sample_count += len(samples)
    except AudioError as failure:
        error = str(failure)
        sound_seconds = failure.seconds if isinstance(failure, DamagedAudioError) else 0
        sample_count = min(sample_count, round(sound_seconds * SAMPLE_RATE))
    speech = np.concatenate(parts)[: -(-sample_count // silero.FRAME_LENGTH)]
    return speech, Length(sample_count / SAMPLE_RATE, error)


def _correction(given: Spans, placement: shifts.Placement) -> str:
    moves = (placement.spans - given)[:, 0]
    moves = moves[np.isfinite(moves)]
    if not moves.any():
        return "already in time"
    return (
        f"moved by {moves[0]:+.1f} s at the start and {moves[-1]:+.1f} s at the end "
        f"(drift {placement.rate - 1:+.1%}, jumps {placement.jumps})"
    )
