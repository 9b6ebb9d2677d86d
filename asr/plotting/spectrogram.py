"""The log-mel frames that a model reads, under the words that it heard."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from asr.audio import Clip
from asr.features import DYNAMIC_RANGE, FeatureConfig, LogMel, mel_corners_hz
from asr.formats.breaks import columns
from asr.plotting.canvas import canvas
from asr.plotting.excerpt import Excerpt
from asr.transcription.recognizer import Recognizer
from asr.transcription.transcript import Word

MOST_SECONDS = 120
ROW_SECONDS = 6
ROW_INCHES = 14, 2.6
MARKED_HZ = [250, 500, 1000, 2000, 4000, 7000]
# A word that would run into the one before it moves up a line. A row fits about this many letters.
LINES, ROW_COLUMNS = 3, 150


def plot_spectrogram(
    recognizer: Recognizer, clip: Clip, options: Mapping[str, Any], output: Path
) -> None:
    excerpt = Excerpt.of(clip, MOST_SECONDS)
    transcript = recognizer.transcribe(excerpt.samples, **options, word_timestamps=True)
    words = [
        replace(word, start=word.start + excerpt.start, end=word.end + excerpt.start)
        for segment in transcript.segments
        for word in segment.words
    ]
    log_mel = _log_mel(recognizer).extract([excerpt.samples])[0][0].T.cpu().numpy()
    decibels = 10 * (log_mel - log_mel.max())
    mels = len(log_mel)
    marks = np.interp(MARKED_HZ, mel_corners_hz(mels)[1:-1], np.arange(mels) + 0.5)

    rows = math.ceil((excerpt.end - excerpt.start) / ROW_SECONDS)
    edges = np.linspace(excerpt.start, excerpt.end, rows + 1)
    inches = ROW_INCHES[0], ROW_INCHES[1] * rows + 0.6
    with canvas(output, inches, [excerpt.name, transcript.text]) as figure:
        figure.suptitle(excerpt.name)
        panels = figure.subplots(rows, squeeze=False)[:, 0]
        for axes, start, end in zip(panels, edges, edges[1:], strict=False):
            image = axes.imshow(
                decibels,
                extent=(excerpt.start, excerpt.end, 0, mels),
                origin="lower",
                aspect="auto",
                cmap="magma",
                vmin=-10 * DYNAMIC_RANGE,
                vmax=0,
            )
            axes.set(xlim=(start, end), ylabel="Hz, on the mel scale")
            axes.set_yticks(marks, map(str, MARKED_HZ))
            _write_words(axes, words)
        panels[-1].set_xlabel("seconds")
        figure.colorbar(image, ax=panels, label="dB below the peak", pad=0.01, aspect=20 * rows)


def _log_mel(recognizer: Recognizer) -> LogMel:
    """The model's own, unless it reads the waveform."""
    front_end = recognizer.model.front_end
    return front_end if isinstance(front_end, LogMel) else LogMel(FeatureConfig())


def _write_words(axes: Axes, words: Sequence[Word]) -> None:
    start, end = axes.get_xlim()
    times = [time for word in words for time in (word.start, word.end) if start <= time <= end]
    axes.vlines(times, 0, 1, "white", transform=axes.get_xaxis_transform(), lw=0.6, alpha=0.6)
    taken = np.full(LINES, -np.inf)  # How far each line is filled
    for word in words:
        text, middle = word.word.strip(), (word.start + word.end) / 2
        if not start <= middle < end:
            continue
        reach = (columns(text) + 0.3) / 2 / ROW_COLUMNS * (end - start)
        free = taken <= middle - reach
        line = int(free.argmax() if free.any() else taken.argmin())
        taken[line] = middle + reach
        axes.annotate(
            text,
            (middle, 1),
            (0, 5 + 13 * line),
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
            ha="center",
            fontsize=10,
        )
