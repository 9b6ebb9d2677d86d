"""The model follows the given words through each piece, which gives their exact times."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from asr.alignment.cutting import Piece, cut, windows
from asr.alignment.hearing import Hearing
from asr.alignment.letters import Letters
from asr.alignment.outline import Outline
from asr.alignment.text import Text
from asr.audio import AudioSource
from asr.families.base import PaddingMode, SpeechModel
from asr.text.normalize import HAN, KANA
from asr.text.words import has_letters
from asr.transcription.batching import in_batches
from asr.transcription.decoding import DecodingRequest, force_align
from asr.transcription.options import Options
from asr.transcription.recognizer import Recognizer
from asr.transcription.timestamps import timed_words
from asr.transcription.transcript import Word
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
        self.recognizer, self.model = recognizer, recognizer.model.for_language(options.language)
        self.options, self.text, self.hearing = options, text, hearing
        self.spellings = _spellings(self.model, text, options)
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
        padding: PaddingMode = "full" if self.recognizer.exact else "sampled"
        while pool := list(islice(waiting, POOL_PIECES)):
            requests = [self._request(piece, window, padding) for piece, window in pool]
            with self.recognizer.running():
                timings = in_batches(force_align, self.model, requests)
            for (piece, window), request, timing in zip(pool, requests, timings, strict=True):
                words = timed_words(self.model.tokenizer.pieces(request.tokens), timing, window)
                self._share_out(piece, words, window)
            yield pool[-1][1].end

    def _spelled(self, piece: Piece) -> str:
        return "".join(self.spellings[word] for word in piece.words)

    def _can_follow(self, piece: Piece) -> bool:
        spelled = self._spelled(piece)
        fits = len(self.model.tokenizer.encode(spelled)) <= self.most_tokens + SPARE_TOKENS
        return fits and has_letters(spelled) and len(piece.frames) >= FEWEST_FRAMES

    def _request(self, piece: Piece, window: Window, padding: PaddingMode) -> DecodingRequest:
        language = self.hearing.language_at((window.start + window.end) / 2)
        tokens = self.model.tokenizer.encode(self._spelled(piece))
        return DecodingRequest(
            window, replace(self.options, language=language), padding, tokens=tokens
        )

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


def _spellings(model: SpeechModel, text: Text, options: Options) -> list[str]:
    """The given words as the model would write them."""
    spellings = list(map(model.tokenizer.spell, text.words))
    if model.network.decoder is not None and not model.ctc_writes(options.task):
        # A full stop gives cross-attention somewhere to rest through the pause after a line.
        for word in np.flatnonzero(text.line_breaks[1:] & ~text.stops[1:]):
            is_wide = re.search(f"[{HAN}{KANA}]", spellings[word])
            spellings[word] += model.tokenizer.spell("。" if is_wide else ".")
    return spellings


def _alphanumeric(word: str) -> str:
    return "".join(filter(str.isalnum, word))
