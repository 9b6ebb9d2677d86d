"""Where one word is said over and over. Models lose count there, so such text is doubtful."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from asr.transcription.transcript import Segment, Span
from asr.vad.frames import FRAME_LENGTH, runs, sums_around
from asr.vad.windows import Window

# Four times or more, whatever the spaces, case and punctuation. A model may write "7777" or "7, 7".
_REPEATED = re.compile(r"(.{1,12}?)\1{3,}")
_ROUND_NUMBER = re.compile(r"(?<=[1-9])([,. ]?0){1,12}\b")

# A sound is repeated if this many frames of speech are this like those that come a word later.
COMPARED_FRAMES, LEAST_SIMILARITY = 40, 0.68
WORD_FRAMES = range(5, 25)
BAND_EDGES = np.geomspace(4, 128, 21).astype(int)  # In bins, up to the 4 kHz of a telephone


def repeated_text(segments: Sequence[Segment]) -> Iterator[Span]:
    letters = [
        re.sub(r"\W", "", _ROUND_NUMBER.sub("", segment.text)).casefold() for segment in segments
    ]
    ends = np.cumsum([len(text) for text in letters])
    for match in _REPEATED.finditer("".join(letters)):
        # A neighbour may happen to end or start with letters of the word.
        inner = match.start() + len(match[1]), match.end() - len(match[1]) + 1
        first, last = np.searchsorted(ends, inner)
        yield Span(segments[first].start, segments[last].end)


def repeated_sound(window: Window) -> list[tuple[int, int]]:
    """Start and end frames. The text may leave the repetition out, or spell it many ways."""
    spoken = np.flatnonzero(window.is_speech[: len(window.samples) // FRAME_LENGTH])
    if len(spoken) < COMPARED_FRAMES + WORD_FRAMES.start:
        return []
    spectra = _changing_spectra(window, spoken)
    repeated = np.zeros(len(spoken), bool)
    for lag in range(WORD_FRAMES.start, min(WORD_FRAMES.stop, len(spoken) - COMPARED_FRAMES + 1)):
        similarities = np.vecdot(spectra[lag:], spectra[:-lag])
        sums = np.convolve(similarities, np.ones(COMPARED_FRAMES), "valid")
        for start in np.flatnonzero(sums > LEAST_SIMILARITY * COMPARED_FRAMES):
            alike = np.flatnonzero(similarities[start : start + COMPARED_FRAMES] > LEAST_SIMILARITY)
            repeated[start + alike[0] : start + alike[-1] + 1 + lag] = True
    return [(spoken[start], spoken[end - 1] + 1) for start, end in runs(repeated)]


def merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """In order, and with those that overlap made one."""
    joined: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= joined[-1].end:
            joined[-1] = Span(joined[-1].start, max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return tuple(joined)


def _changing_spectra(window: Window, frames: np.ndarray) -> np.ndarray:
    """How each frame differs from those around it, as unit vectors: (frames, bands)."""
    whole = len(window.samples) // FRAME_LENGTH * FRAME_LENGTH
    samples = window.samples[:whole].reshape(-1, FRAME_LENGTH)[frames]
    tapered = samples * np.hanning(FRAME_LENGTH).astype(np.float32)
    powers = np.abs(np.fft.rfft(tapered)[:, : BAND_EDGES[-1]]) ** 2
    bands = np.add.reduceat(powers, np.unique(BAND_EDGES[:-1]), axis=1)
    logs = np.log(bands + 1e-4 * bands.mean() + 1e-12)
    counts = sums_around(np.ones(len(logs)), COMPARED_FRAMES)
    changes = np.stack([band - sums_around(band, COMPARED_FRAMES) / counts for band in logs.T], 1)
    return changes / (np.linalg.norm(changes, axis=1, keepdims=True) + 1e-9)
