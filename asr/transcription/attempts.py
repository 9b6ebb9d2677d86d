"""One try at a window, and what came of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asr.search.beam import Hypothesis
from asr.text.words import has_letters
from asr.transcription.languages import Scores
from asr.transcription.options import Options
from asr.transcription.timing import Timing
from asr.vad.windows import Window


@dataclass(frozen=True)
class Attempt:
    window: Window
    options: Options
    padded_in_full: bool = False  # To Whisper's 30 s, rather than a little past the speech
    is_glance: bool = False  # At the language only
    final: bool = False  # Whatever comes of it stands.
    splits: int = 0  # How often it has been cut in two with no gap to show where
    hinted: "Reading | None" = None  # What came of it with hints, which this try is to confirm


@dataclass(frozen=True)
class Reading:
    attempt: Attempt
    language: str | None
    language_scores: Scores | None  # If the language was detected
    no_speech: float  # Whisper's probability of that, or how unsure another model is of its text
    hypothesis: Hypothesis
    pieces: list[str]  # The text of each token
    timing: Timing
    transcript: str | None

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    @property
    def word_peaks(self) -> NDArray[np.float64]:
        """When the tokens that are not punctuation are heard."""
        return self.timing.peaks[[has_letters(piece) or not piece for piece in self.pieces]]
