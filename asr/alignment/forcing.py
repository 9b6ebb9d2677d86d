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
from asr.text.words import has_letters
from asr.transcription.attempts import Attempt
from asr.transcription.options import Options
from asr.transcription.reading import encode
from asr.transcription.recognizer import Recognizer
from asr.transcription.scheduling import batches
from asr.transcription.silence import padded_length
from asr.transcription.transcript import Word
from asr.transcription.words import timed_words
from asr.vad.windows import Window

# This many pieces are held at a time. More make better batches and take more memory.
POOL_PIECES = 16
# No piece fills more than this share of the decoder's positions, counted word by word.
# Together, its words may come to a few more tokens.
FULLEST_DECODER, SPARE_TOKENS = 0.8, 20
# A shorter piece is too short for the encoder.
FEWEST_FRAMES = 3


class Follower:
    def __init__(
        self, recognizer: Recognizer, options: Options, text: Text, hearing: Hearing
    ) -> None:
        self.model, self.exact = recognizer.model, recognizer.exact
        self.options, self.text, self.hearing = options, text, hearing
        self.spellings = Speller(self.model.tokenizer).spellings(text)
        self.most_tokens = FULLEST_DECODER * self.model.network.config.decoder_positions or np.inf
        self.times = np.zeros((len(text.words), 2))
        self.probabilities = np.zeros(len(text.words))

    def follow(self, source: AudioSource, outline: Outline) -> Iterator[float]:
        """Fill in `times` and `probabilities`, and tell how far into the recording it has got.

        A word that the model cannot follow keeps the time that the outline gives it.
        """
        self.times[:] = outline.times
        loads = np.array([len(self.model.tokenizer.encode(word)) for word in self.spellings])
        planned = cut(
            self.text, self.hearing, outline, loads / self.most_tokens, self.model.window_seconds
        )
        pieces = list(filter(self._can_follow, planned))
        waiting = zip(pieces, windows(source, self.hearing, pieces), strict=True)
        while pool := list(islice(waiting, POOL_PIECES)):
            attempts = [Attempt(window, self.options, self.exact) for _, window in pool]
            lengths = [padded_length(self.model, attempt) for attempt in attempts]
            for batch in batches(self.model, dict(enumerate(lengths)), self.options):
                self._time([pool[row][0] for row in batch], [attempts[row] for row in batch])
            yield attempts[-1].window.end

    def _spelled(self, piece: Piece) -> str:
        return "".join(self.spellings[word] for word in piece.words)

    def _can_follow(self, piece: Piece) -> bool:
        spelled = self._spelled(piece)
        fits = len(self.model.tokenizer.encode(spelled)) <= self.most_tokens + SPARE_TOKENS
        return fits and has_letters(spelled) and len(piece.frames) >= FEWEST_FRAMES

    def _time(self, pieces: Sequence[Piece], attempts: Sequence[Attempt]) -> None:
        tokenizer, sounds = self.model.tokenizer, [attempt.window for attempt in attempts]
        texts = [tokenizer.encode(self._spelled(piece)) for piece in pieces]
        languages = [self.hearing.language_at((sound.start + sound.end) / 2) for sound in sounds]
        batch = encode(self.model, attempts, self.options)
        timings = batch.time(texts, languages, [sound.seconds for sound in sounds])
        for piece, sound, tokens, timing in zip(pieces, sounds, texts, timings, strict=True):
            words = timed_words(tokenizer.pieces(tokens), timing, sound)
            self._share_out(piece, words, sound)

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


def _alphanumeric(word: str) -> str:
    return "".join(filter(str.isalnum, word))
