"""Fitting the cues of episodes to the speech in their recordings."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch

from asr.audio import SAMPLE_RATE, Clip, DamagedAudioError, stream_audio
from asr.corpus.lengths import Length
from asr.corpus.manifest import Problem, Row, SetAside, Utterance
from asr.corpus.subtitles import edges, shifts
from asr.corpus.subtitles.cues import Episode
from asr.corpus.subtitles.shifts import Floats, Spans
from asr.errors import AudioError
from asr.hardware import thread_count
from asr.vad import silero
from asr.vad.frames import FRAME_LENGTH, FRAME_SECONDS

# With fewer of its cues placed than this, what did match is likely to be chance.
LEAST_PLACED_SHARE = 0.5
# Fewer cues than this, with no gaps between them, fit the pauses at some shift by chance.
FEWEST_GAPLESS_CUES_TO_SHIFT = 30
# A cue needs this much speech, and this share of its length.
LEAST_SPEECH_SECONDS = 0.1
LEAST_SPEECH_SHARE = 0.1


@dataclass(frozen=True)
class Retimed:
    rows: list[Row | SetAside]
    length: Length  # Kept so that the recording is decoded only once
    summary: str  # What was done, in a line


def retime_all(episodes: Sequence[Episode], workers: int | None = None) -> Iterator[Retimed]:
    """Each core takes whole episodes, because the voice detector gains little from threads."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        thread_count(workers), initializer=torch.set_num_threads, initargs=(1,)
    )
    try:
        yield from pool.map(retime, episodes)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def retime(episode: Episode) -> Retimed:
    """Its cues are in the order in which they are spoken."""
    cues, path = episode.cues, episode.cues[0].audio_filepath
    speech, length = _speech_probabilities(cues[0].recording)
    rows: list[Row | SetAside] = []
    if length.error:
        rows.append(Problem(path, "unreadable audio", length.error))
    if not speech.size and rows:
        return Retimed(rows, length, "cannot be read")

    given = np.array([(cue.offset, cue.offset + (cue.duration or 0)) for cue in cues])
    pauses = edges.find_pauses(speech, FRAME_SECONDS)
    spans, correction = fit_spans(given, speech, pauses, is_rolling=episode.is_rolling)
    placed = np.flatnonzero(np.isfinite(spans[:, 0]))
    spans = spans[placed].clip(0, length.seconds)
    least = np.maximum(LEAST_SPEECH_SECONDS, LEAST_SPEECH_SHARE * np.diff(spans)[:, 0])
    is_spoken = edges.speech_seconds(spans, pauses) >= least
    if is_spoken.sum() < LEAST_PLACED_SHARE * len(cues) and not length.error:
        detail = (
            "its subtitles do not follow its speech; see whether they are another episode's, "
            "or take their times as they are with --no-retime"
        )
        rows.append(Problem(path, "subtitles that do not match", detail))
        rows += [SetAside(cue, "its episode does not match") for cue in cues]
        return Retimed(rows, length, "does not match its subtitles")

    fitted: list[Utterance | SetAside] = [SetAside(cue, "matches no speech") for cue in cues]
    for index, (start, end) in zip(placed[is_spoken], spans[is_spoken].tolist(), strict=True):
        fitted[index] = replace(cues[index], offset=round(start, 3), duration=round(end - start, 3))
    summary = f"{is_spoken.sum():,} of {len(cues):,} cues kept, {correction}"
    return Retimed([*rows, *fitted], length, summary)


def fit_spans(
    given: Spans, speech: Floats, pauses: Spans, *, is_rolling: bool = False
) -> tuple[Spans, str]:
    """Where each cue belongs, or NaN if nowhere, and what was done.

    Shifts are found by the pauses between cues. Captions that break wherever a line is full have
    none, and a move to the nearest pause would hand a row its neighbour's words. So their times
    stand, as long as they are consistent with the speech.
    """
    as_given = edges.without_trailing_pauses(given, pauses), "taken as timed"
    is_consistent = edges.follow_speech(given, pauses)
    if is_rolling and is_consistent:
        return as_given
    placement = shifts.place(given, speech, FRAME_SECONDS)
    placed = np.isfinite(placement.spans[:, 0])
    is_shifted = np.mean(placed & (placement.spans != given)[:, 0]) >= LEAST_PLACED_SHARE
    is_doubtful = is_shifted and len(given) < FEWEST_GAPLESS_CUES_TO_SHIFT
    if is_consistent and edges.cover_speech_without_gaps(given, pauses):
        if is_doubtful or not (is_shifted or edges.break_at_pauses(placement.spans, pauses)):
            return as_given
    elif is_rolling and is_doubtful:
        return np.full_like(given, np.nan), "not placed"
    spans = placement.spans.copy()
    spans[placed] = edges.move_to_pauses(spans[placed], pauses)
    return spans, _correction(given, placement)


def _speech_probabilities(recording: str | Clip) -> tuple[Floats, Length]:
    """The probability of speech in each frame, up to any damage."""
    parts, sample_count, error = [np.zeros(0, np.float32)], 0, None
    try:
        for samples, probabilities in silero.detect(stream_audio(recording)):
            parts.append(probabilities)
            sample_count += len(samples)
    except AudioError as failure:
        error = str(failure)
        sound_seconds = failure.seconds if isinstance(failure, DamagedAudioError) else 0
        sample_count = min(sample_count, round(sound_seconds * SAMPLE_RATE))
    speech = np.concatenate(parts)[: -(-sample_count // FRAME_LENGTH)]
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
