"""The model follows the given words through each piece, which gives their exact times."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from asr.alignment.cutting import Piece, cut, windows
from asr.alignment.hearing import Hearing
from asr.alignment.letters import Letters
from asr.alignment.outline import Outline
from asr.alignment.spelling import Speller
from asr.alignment.text import Text
from asr.audio import AudioSource
from asr.transcription import scheduling
from asr.transcription.attempts import Attempt
from asr.transcription.options import Options
from asr.transcription.recognizer import Recognizer
from asr.transcription.timing import Timing
from asr.transcription.transcript import Word
from asr.transcription.windows import PAUSE_PROBABILITY, Window
from asr.transcription.words import PAUSE_SECONDS, timed_words
from asr.voice import FRAME_SECONDS

# This many pieces are held at a time. More make better batches and take more memory.
POOL_PIECES = 16
# No piece fills more than this share of the decoder's positions.
FULLEST_DECODER = 0.8
# A shorter piece is too short for the encoder.
FEWEST_FRAMES = 3
# A faint sound may lie this far outside what the detector takes for speech.
STRAY_SECONDS = 0.1


class Follower:
    def __init__(
        self, recognizer: Recognizer, options: Options, text: Text, hearing: Hearing
    ) -> None:
        self.model, self.exact = recognizer.model, recognizer.exact
        self.options, self.text, self.hearing = options, text, hearing
        self.spellings = Speller(self.model.tokenizer).spellings(text)
        self.times = np.zeros((len(text.words), 2))
        self.probabilities = np.zeros(len(text.words))

    def follow(self, source: AudioSource, outline: Outline) -> Iterator[float]:
        """Fill in `times` and `probabilities`, and tell how far into the recording it has got.

        A word that the model cannot follow keeps the time that the outline gives it.
        """
        self.times[:] = outline.times
        pieces = [
            piece
            for piece in cut(
                self.text, self.hearing, outline, self._loads(), self.model.window_seconds
            )
            if len(piece.frames) >= FEWEST_FRAMES and 0 < len(self._tokens(piece)) < self._limit
        ]
        waiting = zip(pieces, windows(source, self.hearing, pieces), strict=True)
        while pool := list(islice(waiting, POOL_PIECES)):
            attempts = [Attempt(window, self.options, self.exact) for _, window in pool]
            lengths = {
                place: scheduling.padded_length(self.model, attempt)
                for place, attempt in enumerate(attempts)
            }
            for batch in scheduling.batches(self.model, lengths, self.options):
                self._time(
                    [pool[place][0] for place in batch], [attempts[place] for place in batch]
                )
            yield attempts[-1].window.end

    @property
    def _limit(self) -> float:
        return 0.95 * self.model.network.config.decoder_positions or np.inf

    def _loads(self) -> np.ndarray:
        counts = np.array([len(self.model.tokenizer.encode(word)) for word in self.spellings])
        return counts / (FULLEST_DECODER * self._limit)

    def _tokens(self, piece: Piece) -> list[int]:
        text = "".join(self.spellings[word] for word in piece.words)
        return self.model.tokenizer.encode(text) if _alphanumeric(text) else []

    def _time(self, pieces: Sequence[Piece], attempts: Sequence[Attempt]) -> None:
        texts = [self._tokens(piece) for piece in pieces]
        timings = scheduling.encode(self.model, attempts, self.options).time(
            texts,
            [
                self.hearing.language_at((attempt.window.start + attempt.window.end) / 2)
                for attempt in attempts
            ],
            [attempt.window.seconds for attempt in attempts],
        )
        for piece, attempt, tokens, timing in zip(pieces, attempts, texts, timings, strict=True):
            words = timed_words(
                self.model.tokenizer.pieces(tokens),
                _on_speech(timing, attempt.window),
                attempt.window,
            )
            self._share_out(piece, words, attempt.window)

    def _share_out(self, piece: Piece, words: list[Word], window: Window) -> None:
        """The model may part words elsewhere than the text does, so its letters carry the times."""
        written = Letters.of(_alphanumeric(word.word) for word in words)
        given = Letters.of(_alphanumeric(self.spellings[word]) for word in piece.words)
        counts = np.diff(given.offsets)
        followed = counts > 0
        letters = window.times(written.times(words))
        times = np.empty((len(counts), 2))
        times[followed, 0] = letters[given.offsets[:-1][followed], 0]
        times[followed, 1] = letters[given.offsets[1:][followed] - 1, 1]
        lengths = np.diff(self.text.letters.offsets)[piece.words]
        self.times[piece.words] = self.hearing.filled(
            times, followed, lengths, window.start, window.end
        )
        probabilities = np.repeat([word.probability for word in words], np.diff(written.offsets))
        self.probabilities[piece.words] = given.word_sums(probabilities) / counts.clip(1)


def _on_speech(timing: Timing, window: Window) -> Timing:
    """A token in a pause goes to the nearest speech, and one across it to its greater part."""
    times = np.arange(len(window) + 1) * FRAME_SECONDS
    clock = np.r_[0, np.cumsum((window.speech >= PAUSE_PROBABILITY) + 1e-4)]
    middles = np.interp([timing.starts, timing.ends], times, clock).mean(0)
    peaks = np.interp(middles, clock, times)
    speech = window.speech_runs(PAUSE_SECONDS) * FRAME_SECONDS
    nearest = speech[np.searchsorted((speech[:-1, 1] + speech[1:, 0]) / 2, peaks)]
    shifts = peaks.clip(*(nearest + np.array([-STRAY_SECONDS, STRAY_SECONDS])).T) - peaks
    return Timing(
        timing.starts + shifts, peaks + shifts, timing.ends + shifts, timing.probabilities
    )


def _alphanumeric(word: str) -> str:
    return "".join(filter(str.isalnum, word))
