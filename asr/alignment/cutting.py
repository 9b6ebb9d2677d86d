"""Cutting a long recording and its text into pieces that fit the model's window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from asr.alignment.coarse import CoarseAlignment, Passage
from asr.alignment.first_pass import FirstPass
from asr.alignment.text import Integers, Text
from asr.audio import AudioSource, stream_audio
from asr.vad.frames import FRAME_LENGTH, FRAME_SECONDS, frames_in
from asr.vad.windows import Window

# A piece keeps this much of a pause on either side of its speech.
MARGIN_FRAMES = frames_in(0.4)
# What speaks for a cut between two words, beside 1 for each of them that was recognized there
PAUSE_SCORE, FULL_PAUSE_SECONDS = 3.0, 0.5
LINE_BREAK_SCORE = 1.0


@dataclass(frozen=True)
class Cut:
    words: Integers
    frames: Integers


def cut(
    text: Text, first_pass: FirstPass, coarse: CoarseAlignment, loads: np.ndarray, seconds: float
) -> Iterator[Cut]:
    """Pieces of at most `seconds`, whose words' `loads` add up to 1 or less."""
    around = np.convolve(first_pass.spoken, np.ones(2 * MARGIN_FRAMES + 1))
    kept = np.flatnonzero(around[MARGIN_FRAMES:-MARGIN_FRAMES])
    limit = frames_in(seconds)
    for passage in coarse.passages:
        words = passage.words
        edges = np.searchsorted(kept, _borders(passage, coarse) / FRAME_SECONDS - 0.5)
        cut_scores = _cut_scores(words, text, first_pass, coarse)
        load = np.r_[0, np.cumsum(loads[words])]
        first = 0
        while first < len(words):
            by_time = np.searchsorted(edges, edges[first] + limit, "right")
            by_load = np.searchsorted(load, load[first] + 1, "right")
            last = max(first + 1, int(min(by_time, by_load)) - 1)
            if last < len(words):
                earliest = first + 1 + (last - first - 1) // 3
                last -= int(cut_scores[earliest : last + 1][::-1].argmax())
            yield Cut(words[first:last], kept[edges[first] : edges[last]][:limit])
            first = last


def windows_of(source: AudioSource, first_pass: FirstPass, cuts: Sequence[Cut]) -> Iterator[Window]:
    """The sound of each piece. The recording is read once more, and only a piece is held."""
    blocks = stream_audio(source)
    block, position = np.zeros(0, np.float32), 0  # Where the block starts, in samples
    for piece in cuts:
        wanted = (piece.frames[:, None] * FRAME_LENGTH + np.arange(FRAME_LENGTH)).flatten()
        samples = np.zeros(len(wanted), np.float32)
        while True:
            first, last = np.searchsorted(wanted, [position, position + len(block)])
            samples[first:last] = block[wanted[first:last] - position]
            if last == len(wanted) or (following := next(blocks, None)) is None:
                break
            block, position = following, position + len(block)
        yield Window(samples, first_pass.speech[piece.frames], piece.frames)


def _borders(passage: Passage, coarse: CoarseAlignment) -> np.ndarray:
    """Before each word and after the last, the middle of the pause there."""
    edges = np.r_[passage.start, coarse.times[passage.words].flat, passage.end]
    borders = edges.reshape(-1, 2).mean(1)
    # Outside the first and last word there is no neighbour to share with.
    borders[0] = max(passage.start, edges[1] - 2 * MARGIN_FRAMES * FRAME_SECONDS)
    borders[-1] = min(passage.end, edges[-2] + 2 * MARGIN_FRAMES * FRAME_SECONDS)
    return borders


def _cut_scores(
    words: Integers, text: Text, first_pass: FirstPass, coarse: CoarseAlignment
) -> np.ndarray:
    """Before each word, how safely the sound can be cut there."""
    before = np.roll(words, 1)
    between = np.stack([coarse.times[before, 1], coarse.times[words, 0]])
    pauses = np.diff(between - first_pass.clock(between), axis=0)[0]
    return (
        PAUSE_SCORE * (pauses / FULL_PAUSE_SECONDS).clip(0, 1)
        + LINE_BREAK_SCORE * (text.lines[words] != text.lines[before])
        + coarse.anchored[before, 1]
        + coarse.anchored[words, 0]
    )
