"""Forced alignment: the model times the given words, in pieces that fit its window."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from asr.alignment.coarse import CoarseAlignment, Passage
from asr.alignment.first_pass import FirstPass
from asr.alignment.text import Integers, Letters, Text
from asr.audio import AudioSource, stream_audio
from asr.families.base import PaddingMode, SpeechModel
from asr.text.normalize import HAN, KANA
from asr.text.words import has_letters
from asr.transcription.batching import in_batches
from asr.transcription.decoding import DecodingRequest, encode
from asr.transcription.options import Options
from asr.transcription.recognizer import Recognizer
from asr.transcription.timestamps import Timing, timed_words
from asr.transcription.transcript import Word
from asr.vad.frames import FRAME_LENGTH, FRAME_SECONDS, frames_in
from asr.vad.windows import Window

# This many pieces are held at a time. More make better batches and take more memory.
POOL_PIECES = 16
# No piece fills more than this share of the decoder's positions, counted word by word.
# Together, its words may come to a few more tokens.
FULLEST_DECODER, SPARE_TOKENS = 0.8, 20
# A shorter piece is too short for the encoder.
FEWEST_FRAMES = 3

# A piece keeps this much of a pause on either side of its speech.
MARGIN_FRAMES = frames_in(0.4)
# What speaks for a cut between two words, beside 1 for each of them that was recognized there
PAUSE_SCORE, FULL_PAUSE_SECONDS = 3.0, 0.5
LINE_BREAK_SCORE = 1.0


@dataclass(frozen=True)
class Piece:
    words: Integers
    frames: Integers


class ForcedAligner:
    def __init__(
        self, recognizer: Recognizer, options: Options, text: Text, first_pass: FirstPass
    ) -> None:
        self.recognizer = recognizer
        transcript = first_pass.transcript
        # Where several models wrote it, only the one for any language can spell all of it.
        is_mixed = len({segment.model for segment in transcript.segments}) > 1
        self.model = recognizer.writer(None if is_mixed else transcript.language, options.task)
        self.options, self.text, self.first_pass = options, text, first_pass
        self.spellings = _spellings(self.model, text, options)
        self.most_tokens = FULLEST_DECODER * self.model.network.config.decoder_positions or np.inf
        self.times = np.zeros((len(text.words), 2))
        self.probabilities = np.zeros(len(text.words))

    def align(self, source: AudioSource, coarse: CoarseAlignment) -> Iterator[float]:
        """Fill in `times` and `probabilities`, and tell how far into the recording it has got.

        A word that the model cannot spell keeps the time that the coarse alignment gives it.
        """
        self.times[:] = coarse.times
        loads = np.array([len(self.model.tokenizer.encode(word)) for word in self.spellings])
        planned = _cut(
            self.text, self.first_pass, coarse, loads / self.most_tokens, self.model.window_seconds
        )
        pieces = list(filter(self._can_align, planned))
        waiting = zip(pieces, _windows(source, self.first_pass, pieces), strict=True)
        padding: PaddingMode = "full" if self.recognizer.exact else "sampled"
        while pool := list(islice(waiting, POOL_PIECES)):
            requests = [self._request(piece, window, padding) for piece, window in pool]
            with self.recognizer.running():
                timings = in_batches(_force_align, self.model, requests)
            for (piece, window), request, timing in zip(pool, requests, timings, strict=True):
                words = timed_words(self.model.tokenizer.pieces(request.tokens), timing, window)
                self._assign_times(piece, words, window)
            yield pool[-1][1].end

    def _spelled(self, piece: Piece) -> str:
        return "".join(self.spellings[word] for word in piece.words)

    def _can_align(self, piece: Piece) -> bool:
        spelled = self._spelled(piece)
        fits = len(self.model.tokenizer.encode(spelled)) <= self.most_tokens + SPARE_TOKENS
        return fits and has_letters(spelled) and len(piece.frames) >= FEWEST_FRAMES

    def _request(self, piece: Piece, window: Window, padding: PaddingMode) -> DecodingRequest:
        language = self.first_pass.language_at((window.start + window.end) / 2)
        tokens = self.model.tokenizer.encode(self._spelled(piece))
        return DecodingRequest(
            window, replace(self.options, language=language), padding, tokens=tokens
        )

    def _assign_times(self, piece: Piece, words: list[Word], window: Window) -> None:
        """The model may part words elsewhere than the text does, so its letters carry the times."""
        written = Letters.of(_alphanumeric(word.word) for word in words)
        given = Letters.of(_alphanumeric(self.spellings[word]) for word in piece.words)
        counts = np.diff(given.offsets)
        spelled = counts > 0
        letters = window.times(written.times(words))
        times = np.empty((len(counts), 2))
        times[spelled, 0] = letters[given.offsets[:-1][spelled], 0]
        times[spelled, 1] = letters[given.offsets[1:][spelled] - 1, 1]
        lengths = np.diff(self.text.letters.offsets)[piece.words]
        self.times[piece.words] = self.first_pass.filled(
            times, spelled, lengths, window.start, window.end
        )
        probabilities = np.repeat([word.probability for word in words], np.diff(written.offsets))
        self.probabilities[piece.words] = given.word_sums(probabilities) / counts.clip(1)


def _force_align(
    model: SpeechModel, requests: Sequence[DecodingRequest], options: Options
) -> list[Timing]:
    """When the tokens of the requests' known texts are spoken."""
    return encode(model, requests, options).time_known(
        [list(request.tokens) for request in requests],
        [request.options.language for request in requests],
        [request.window.seconds for request in requests],
    )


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


def _cut(
    text: Text, first_pass: FirstPass, coarse: CoarseAlignment, loads: np.ndarray, seconds: float
) -> Iterator[Piece]:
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
            yield Piece(words[first:last], kept[edges[first] : edges[last]][:limit])
            first = last


def _windows(
    source: AudioSource, first_pass: FirstPass, pieces: Sequence[Piece]
) -> Iterator[Window]:
    """The sound of each piece. The recording is read once more, and only a piece is held."""
    blocks = stream_audio(source)
    block, position = np.zeros(0, np.float32), 0  # Where the block starts, in samples
    for piece in pieces:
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
