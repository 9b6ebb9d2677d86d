"""Forced alignment of pieces that fit the model's window, and how well each one's text fits.

The recognizer times the given words. An HMM that is trained on a pool of pieces then moves their
edges, and times their letters.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.alignment import hmm
from asr.alignment.first_pass import SpeechClock
from asr.alignment.text import Letters, Seconds, Text, letters_of
from asr.audio import SAMPLE_RATE
from asr.families.base import PaddingMode, SpeechModel
from asr.features import FRAMES_PER_SECOND
from asr.text.normalize import HAN, KANA
from asr.text.words import has_letters
from asr.transcription.batching import in_batches
from asr.transcription.decoding import DecodingRequest, EncodedBatch, encode
from asr.transcription.options import Options
from asr.transcription.recognizer import Recognizer
from asr.transcription.timestamps import LEAST_PROBABILITY, Timing, timed_words
from asr.transcription.transcript import Letter, Word
from asr.vad.windows import Window

# An HMM is trained for each pool of about this much sound. More takes memory and helps little.
POOL_SECONDS = 600
# This much goes through the recognizer between two reports of progress.
STEP_SECONDS = 200
# No piece fills more than this share of the decoder's positions, counted word by word.
# Together, its words may come to a few more tokens.
FULLEST_DECODER, SPARE_TOKENS = 0.8, 20
# A shorter piece is too short for the encoder.
FEWEST_FRAMES = 3
LEAST_FRAMES_PER_LETTER = 2  # Of the HMM's

# What a right text gains where the evidence is weak: by a recognizer that has never met the
# language, and by an HMM of a few minutes of field recordings
WEAK_RECOGNIZER_GAIN, WEAK_HMM_GAIN = 0.25, 0.5


@dataclass(frozen=True)
class Piece:
    words: list[str]  # As they were given
    spellings: list[str]  # As the model would write them
    window: Window
    language: str | None  # If it is known
    is_in_doubt: bool  # Whether it is still to be found out if these are the right words


@dataclass(frozen=True)
class AlignedPiece:
    words: list[Word]  # With times in the recording
    fit: float | None  # If it was in doubt: 1 is as usual in its pool, and 0 is as by chance.


@dataclass(frozen=True)
class _Timed:
    """A piece as the recognizer has timed it."""

    piece: Piece
    utterance: hmm.Utterance
    probabilities: NDArray[np.float64]  # Of each word
    gain: float = 0.0  # The share of its text's loss that its sound explains


class ForcedAligner:
    def __init__(self, recognizer: Recognizer, model: SpeechModel, options: Options) -> None:
        self.recognizer, self.options = recognizer, options
        self.model = model.for_task(options.task)
        self.most_tokens = FULLEST_DECODER * self.model.network.config.decoder_positions or np.inf

    def spellings(self, text: Text) -> list[str]:
        """The given words as the model would write them."""
        spell = self.model.tokenizer.spell
        spellings = list(map(spell, text.words))
        if uses_attention(self.model, self.options):
            # A full stop gives cross-attention somewhere to rest through the pause after a line.
            for word in np.flatnonzero(text.line_breaks[1:] & ~text.stops[1:]):
                spellings[word] += spell(
                    "。" if re.search(f"[{HAN}{KANA}]", spellings[word]) else "."
                )
        return spellings

    def loads(self, spellings: Sequence[str]) -> NDArray[np.float64]:
        """For each word, how much of a piece's room for tokens it takes."""
        return np.array([len(self.model.tokenizer.encode(w)) for w in spellings]) / self.most_tokens

    def align(self, pieces: Iterable[Piece]) -> Iterator[AlignedPiece]:
        """In order. The pieces are drawn up to a pool and a half ahead."""
        remaining = iter(pieces)
        waiting: list[_Timed] = []
        while step := list(_lasting(remaining, STEP_SECONDS)):
            waiting += self._timed(step)
            # What is left at the end joins the last pool, since alone it may teach too little.
            ends = np.cumsum([each.piece.window.seconds for each in waiting])
            if ends[-1] >= 1.5 * POOL_SECONDS:
                count = np.searchsorted(ends, POOL_SECONDS) + 1
                yield from self._realigned(waiting[:count])
                del waiting[:count]
        yield from self._realigned(waiting)

    def _timed(self, pieces: Sequence[Piece]) -> list[_Timed]:
        """What the model cannot spell shares the speech between what it can."""
        requests = {row: r for row, piece in enumerate(pieces) if (r := self._request(piece))}
        work = partial(_recognize, with_gains=any(piece.is_in_doubt for piece in pieces))
        with self.recognizer.running():
            results = in_batches(work, self.model, list(requests.values()))
        timed = {}
        for (row, request), (timing, encoded, gain) in zip(requests.items(), results, strict=True):
            words = timed_words(self.model.tokenizer.pieces(request.tokens), timing, request.window)
            timed[row] = replace(_with_times(pieces[row], words, encoded), gain=gain)
        return [timed.get(row) or _with_times(piece, [], None) for row, piece in enumerate(pieces)]

    def _request(self, piece: Piece) -> DecodingRequest | None:
        tokens = self.model.tokenizer.encode(spelled := "".join(piece.spellings))
        fits = len(tokens) <= self.most_tokens + SPARE_TOKENS
        if not (fits and has_letters(spelled) and len(piece.window) >= FEWEST_FRAMES):
            return None
        padding: PaddingMode = "full" if self.recognizer.exact else "sampled"
        options = replace(self.options, language=piece.language)
        return DecodingRequest(piece.window, options, padding, tokens=tokens)

    def _realigned(self, pool: Sequence[_Timed]) -> list[AlignedPiece]:
        # The letters of a translation are not spoken.
        is_spoken = self.options.task == "transcribe"
        rows = [row for row, each in enumerate(pool) if is_spoken and _has_room(each.utterance)]
        in_doubt = np.array([each.piece.is_in_doubt for each in pool], bool)
        with self.recognizer.running():
            found = hmm.realign([pool[row].utterance for row in rows], with_gains=any(in_doubt))
        letter_times = {row: each.times for row, each in zip(rows, found, strict=True)}
        # Each kind of evidence counts for as much as it tells of this corpus.
        evidence = np.array([each.gain for each in pool]) / WEAK_RECOGNIZER_GAIN
        evidence[rows] += np.array([each.gain for each in found]) / WEAK_HMM_GAIN
        usual = max(1, np.median(evidence[in_doubt])) if in_doubt.any() else 1
        return [
            AlignedPiece(
                _words(each, letter_times.get(row)),
                float(evidence[row] / usual) if in_doubt[row] else None,
            )
            for row, each in enumerate(pool)
        ]


def uses_attention(model: SpeechModel, options: Options) -> bool:
    """Whether a decoder times the text, and not a CTC head or a transducer."""
    return model.network.decoder is not None and not model.ctc_writes(options.task)


def _lasting(pieces: Iterator[Piece], seconds: float) -> Iterator[Piece]:
    for piece in pieces:
        yield piece
        if (seconds := seconds - piece.window.seconds) <= 0:
            return


def _recognize(
    model: SpeechModel, requests: Sequence[DecodingRequest], options: Options, *, with_gains: bool
) -> list[tuple[Timing, Tensor, float]]:
    """For each request, the times of its tokens, the encoder's output and the gain."""
    batch = encode(model, requests, options, keeps_output=True)
    assert batch.output is not None
    languages = [request.options.language for request in requests]
    if batch.language_codes and None in languages:
        likeliest = (batch.language_codes[index] for index in batch.language_log_probs().argmax(1))
        languages = [given or code for given, code in zip(languages, likeliest, strict=True)]
    texts = [list(request.tokens) for request in requests]
    timings = batch.time_known(texts, languages, [request.window.seconds for request in requests])
    gains = _gains(batch, texts, languages, timings) if with_gains else np.zeros(len(texts))
    outputs = [
        output[: max(1, len(request.window.samples) // model.frame_length)].half().cpu()
        for output, request in zip(batch.output, requests, strict=True)
    ]
    return list(zip(timings, outputs, gains.tolist(), strict=True))


def _gains(
    batch: EncodedBatch,
    texts: Sequence[list[int]],
    languages: Sequence[str | None],
    timings: Sequence[Timing],
) -> NDArray[np.float64]:
    """A high loss alone would pick out rare words, so it is set against the loss by chance.

    A decoder expects some texts more than others, so its chance is the same text over silence.
    Other heads need the same frames, so theirs is the text in reverse.
    """
    if uses_attention(batch.model, batch.options):
        own = np.array(
            [np.log(each.probabilities.clip(LEAST_PROBABILITY)).sum() for each in timings]
        )
        chance = _over_silence(batch.model, batch.options, texts, languages)
    else:
        own = batch.log_likelihoods(texts, languages)
        chance = batch.log_likelihoods([text[::-1] for text in texts], languages)
    return (1 - own / np.minimum(chance, -1)).clip(0)


@torch.inference_mode()
def _over_silence(
    model: SpeechModel,
    options: Options,
    texts: Sequence[list[int]],
    languages: Sequence[str | None],
) -> NDArray[np.float64]:
    """The log-likelihood of each text. They are all beams of one clip."""
    silence = Window.of(np.zeros(SAMPLE_RATE // 10, np.float32))
    state, decoder = (
        encode(model, [DecodingRequest(silence, options)], options).state,
        model.network.decoder,
    )
    assert state is not None and decoder is not None
    prompts = [model.tokenizer.prompt(code, options.task) for code in languages]
    rows = [torch.tensor(prompt + text[:-1]) for prompt, text in zip(prompts, texts, strict=True)]
    vectors = decoder(pad_sequence(rows, batch_first=True).to(model.device), state)
    sums = []
    for own, prompt, text in zip(vectors, prompts, texts, strict=True):
        log_probs = decoder.output(own[len(prompt) - 1 :][: len(text)]).float().log_softmax(1)
        sums.append(float(log_probs[range(len(text)), text].sum()))
    return np.array(sums)


def _with_times(piece: Piece, words: list[Word], encoded: Tensor | None) -> _Timed:
    """The model may part words elsewhere than the text does, so its letters carry the times."""
    written = Letters.of(_alphanumeric(word.word) for word in words)
    given = Letters.of(_alphanumeric(spelling) if words else "" for spelling in piece.spellings)
    counts = np.diff(given.offsets)
    spelled, edges = counts > 0, written.times(words)
    times = np.zeros((len(counts), 2))
    times[spelled, 0] = edges[given.offsets[:-1][spelled], 0]
    times[spelled, 1] = edges[given.offsets[1:][spelled] - 1, 1]
    letters = [letters_of(word) or [word.strip()] for word in piece.words]
    lengths, window = np.array(list(map(len, letters))), piece.window
    times = SpeechClock(window.is_speech).filled(times, spelled, lengths, 0, window.seconds)
    probabilities = np.repeat([word.probability for word in words], np.diff(written.offsets))
    return _Timed(
        piece,
        hmm.Utterance(window, letters, times, spelled, encoded),
        given.word_sums(probabilities) / counts.clip(1),
    )


def _alphanumeric(word: str) -> str:
    return "".join(filter(str.isalnum, word))


def _has_room(utterance: hmm.Utterance) -> bool:
    needed = LEAST_FRAMES_PER_LETTER * sum(map(len, utterance.words)) / FRAMES_PER_SECOND
    return len(utterance.window) >= FEWEST_FRAMES and utterance.window.seconds >= needed


def _words(timed: _Timed, letter_times: Seconds | None) -> list[Word]:
    """Without times for their letters, words keep the recognizer's."""
    window, words = timed.piece.window, []
    times = timed.utterance.times if letter_times is None else letter_times
    # An end stays on its side of a pause that was taken out.
    spans = iter((window.times(times - [0, 1e-6]) if len(window) else times).round(3).tolist())
    rows = zip(timed.piece.words, timed.utterance.words, timed.probabilities.tolist(), strict=True)
    for word, spelling, probability in rows:
        if letter_times is None:
            start, end = next(spans)
            words.append(Word(word, start, end, probability))
        else:
            letters = tuple(Letter(letter, *next(spans)) for letter in spelling)
            words.append(Word(word, letters[0].start, letters[-1].end, probability, letters))
    return words
