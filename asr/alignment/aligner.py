"""The way from a recording and its text to a transcript, with a verdict on each line.

A first pass transcribes the recording, and the text is matched to that hypothesis. This coarse
alignment tells which words were read, and roughly when. Forced alignment then times the given words
themselves, a window at a time. Where the first pass settles nothing, all of the text is taken to be
all of the speech, and is judged by how well it fits once it is aligned.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asr import limits
from asr.alignment.coarse import RELIABLE_ACCURACY, CoarseAlignment, align_coarsely
from asr.alignment.cutting import cut, windows_of
from asr.alignment.first_pass import FirstPass
from asr.alignment.forced import AlignedPiece, ForcedAligner, Piece, uses_attention
from asr.alignment.matching import compare, match_whole
from asr.alignment.text import Integers, Text
from asr.alignment.text_files import read_known_text
from asr.audio import AudioSource, Recording, open_source, read_audio, stream_audio
from asr.errors import AsrError
from asr.transcription.options import resolve_options, shows_options
from asr.transcription.recognizer import Recognizer
from asr.transcription.speakers import Diarization, SpeakerTurns
from asr.transcription.timestamps import segment_of, sentences
from asr.transcription.transcript import Segment, Span, Transcript, Verdict, Word
from asr.vad.options import DEFAULT_VAD
from asr.vad.silero import speech_probabilities
from asr.vad.windows import Window

# About this share of the work is the transcription.
FIRST_PASS_SHARE = 0.7

# A line that lasts longer is divided into sentences, and any line is divided at so long a pause.
LONGEST_LINE_SECONDS = 40
LONGEST_PAUSE_SECONDS = 4
# A line differs if so much less of it was recognized than of the others, and by more than chance.
SHORTFALL, DEVIATIONS = 0.2, 3.5
# A short text has no other lines to go by, so so many letters count as recognized at this share.
PRIOR_LETTERS, PRIOR_SHARE = 50, 0.9
# Where the first pass is no guide, a line differs if its fit is lower.
LEAST_FIT = 0.35
# A model that knows the language gives its own words this probability. A decoder hedges more.
SURE_PROBABILITY, SURE_DECODER_PROBABILITY = 0.85, 0.65
MOST_LETTERS_PER_SECOND = 100  # Several times what anyone says


class MismatchError(AsrError):
    """The text cannot be of this recording."""


@shows_options
def align(
    model: Recognizer,
    audio: AudioSource,
    text: str | Path,
    *,
    trust_text: bool = False,
    progress: Callable[[float], object] = lambda seconds: None,
    **options: Any,
) -> Transcript:
    """The given words and their letters with their times, and a verdict on each line.

    `text` is the text itself, or the `Path` of a UTF-8 file. With `trust_text`, all of it is taken
    to be all of the speech, whatever the model hears. `progress` is told how many seconds' worth
    of the recording are done.
    """
    given = checked_text(read_known_text(text) if isinstance(text, Path) else text)
    options = first_pass_options(model, options)
    resolved = resolve_options(model.model, options)
    audio = open_source(audio, sample_rate=resolved.sample_rate, track=resolved.audio_track)
    turns = Diarization(resolved.speakers, is_for_one=True).of(audio) if resolved.speakers else None
    first_pass = transcribed(model, audio, options, lambda s: progress(FIRST_PASS_SHARE * s))
    transcript = first_pass.transcript
    if not (len(first_pass.letters) or (first_pass.speech > DEFAULT_VAD.certain_threshold).any()):
        raise MismatchError("no speech was found in the recording")
    # Where several models wrote it, only the one for any language can spell all of it.
    is_mixed = len({segment.model for segment in transcript.segments}) > 1
    writer = model.writer(None if is_mixed else transcript.language, resolved.task)
    aligner = ForcedAligner(model, writer, resolved)
    plan = Plan.by_first_pass(aligner, audio, given, first_pass, trust_text)

    def reported(pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            if len(piece.window):
                done = FIRST_PASS_SHARE * transcript.duration
                progress(done + (1 - FIRST_PASS_SHARE) * piece.window.start)
            yield piece

    result = plan.transcript(aligner.align(reported(plan.pieces)), turns)
    is_wrong = plan.is_in_doubt and all(each.match != "matched" for each in result.segments)
    if is_wrong and _is_sure(aligner, first_pass) and not trust_text:
        raise MismatchError(
            f'the text does not match the speech, in which the model hears "{transcript.text[:60]}'
            '..."; check the files and the language, or align it regardless with --trust-text'
        )
    progress(transcript.duration)
    return result


def first_pass_options(model: Recognizer, options: dict[str, Any]) -> dict[str, Any]:
    if model.model.translator is not None:  # Its translator reads text, and never hears the speech.
        if options.get("task") == "translate":
            raise AsrError("this model is a cascade, which aligns transcripts only; omit --task")
        options = options | {"task": "transcribe"}
    # The text has one word after another, so the two sides of a call are not kept apart.
    return options | {"word_timestamps": True, "mix_channels": True, "n_best": 1}


def checked_text(text: str) -> Text:
    if len(text) > limits.ALIGNED_CHARACTERS:
        raise AsrError(
            f"the text has {len(text):,} characters, and the limit is "
            f"{limits.ALIGNED_CHARACTERS:,}; align it a part at a time"
        )
    given = Text.of(text)
    if not len(given.letters):
        raise MismatchError("the text has no words")
    return given


def transcribed(
    model: Recognizer,
    audio: Recording,
    options: dict[str, Any],
    progress: Callable[[float], object],
) -> FirstPass:
    for update in model.stream([audio], **options):
        if update.error:
            raise update.error
        progress(update.seconds)
    assert update.transcript is not None
    with model.running():
        speech = speech_probabilities(stream_audio(audio))
    return FirstPass.of(update.transcript, speech)


@dataclass(frozen=True)
class Plan:
    """A text and its recording, ready for forced alignment."""

    text: Text
    first_pass: FirstPass
    coarse: CoarseAlignment
    pieces: Iterable[Piece]  # They hold the words of the passages, in order.
    is_in_doubt: bool  # Whether nothing has shown yet that this is the right text

    @classmethod
    def by_first_pass(
        cls,
        aligner: ForcedAligner,
        audio: Recording,
        text: Text,
        first_pass: FirstPass,
        trust_text: bool,
    ) -> "Plan":
        duration, spellings = first_pass.transcript.duration, aligner.spellings(text)
        loads, seconds = aligner.loads(spellings), aligner.model.window_seconds
        is_heard, is_sure = len(first_pass.letters) > 0, _is_sure(aligner, first_pass)
        is_short = duration <= seconds and loads.sum() <= 1
        # A weak model's few letters cannot tell which words of a short text were left out.
        is_guide = is_heard and not trust_text and (is_sure or not is_short)
        match = compare(text, first_pass) if is_guide else None
        if match is None and not trust_text:
            check_pace(text, duration)
        if match is None and is_short:
            return cls.in_one_piece(
                aligner, Window.of(read_audio(audio), first_pass.speech), text, first_pass
            )
        if not is_heard:
            raise MismatchError("the model hears no words in the recording")
        coarse = align_coarsely(text, first_pass, match or match_whole(text, first_pass))
        cuts = list(cut(text, first_pass, coarse, loads, seconds))
        pieces = (
            _piece(text, spellings, each.words, window, first_pass, is_in_doubt=match is None)
            for each, window in zip(cuts, windows_of(audio, first_pass, cuts), strict=True)
        )
        return cls(text, first_pass, coarse, pieces, is_in_doubt=match is None)

    @classmethod
    def in_one_piece(
        cls, aligner: ForcedAligner, window: Window, text: Text, first_pass: FirstPass
    ) -> "Plan":
        coarse = CoarseAlignment.whole(text, window.seconds)
        words, spellings = coarse.passages[0].words, aligner.spellings(text)
        piece = _piece(text, spellings, words, window, first_pass, is_in_doubt=True)
        return cls(text, first_pass, coarse, [piece], is_in_doubt=True)

    def transcript(
        self, aligned: Iterable[AlignedPiece], turns: SpeakerTurns | None = None
    ) -> Transcript:
        text, first_pass, coarse = self.text, self.first_pass, self.coarse
        passages = np.full(len(text.words), -1)  # Skipped words are in none.
        for number, passage in enumerate(coarse.passages):
            passages[passage.words] = number
        read = passages >= 0
        timed = [(word, piece.fit or 0.0) for piece in aligned for word in piece.words]
        words, fits = [Word(word, 0, 0, 0) for word in text.words], np.zeros(len(read))
        for index, (word, fit) in zip(np.flatnonzero(read).tolist(), timed, strict=True):
            words[index], fits[index] = word, fit
        words = list(_in_order(words, first_pass.transcript.duration))
        judge = _Judge(text, coarse, read, fits if self.is_in_doubt else None)
        speakers = turns.speakers_of(words) if turns else [None] * len(words)
        segments = []
        for first, last in pairwise(_borders(text, words, passages, speakers)):
            segment = segment_of(words[first:last], first_pass.language_at(words[first].start))
            segment = replace(segment, line=int(text.lines[first]), match="skipped", fit=0.0)
            if read[first]:
                verdict, fit = judge.verdict(slice(first, last))
                fit = round(max(fit, 0), 3)
                segment = replace(segment, match=verdict, fit=fit, speaker=speakers[first])
            segments.append(segment)
        added = tuple(_added(span, first_pass) for span in coarse.added)
        return replace(first_pass.transcript, segments=tuple(segments), missing=(), added=added)


class _Judge:
    """Says how well a line fits: by its recognized letters, unless `fits` are given for words."""

    def __init__(
        self, text: Text, coarse: CoarseAlignment, read: NDArray[np.bool_], fits: NDArray | None
    ) -> None:
        # Digits are left out, since the recognizer may spell them.
        self.letters, self.fits = text.letters.word_sums(~text.letters.wild), fits
        self.hits = np.minimum(coarse.hits, self.letters)
        self.share = self.hits[read].sum() / max(1, self.letters[read].sum())
        self.usual = (self.hits[read].sum() + PRIOR_SHARE * PRIOR_LETTERS) / (
            self.letters[read].sum() + PRIOR_LETTERS
        )

    def verdict(self, words: slice) -> tuple[Verdict, float]:
        hits, letters = self.hits[words].sum(), self.letters[words].sum()
        expected = self.usual * letters
        chance = DEVIATIONS * math.sqrt(expected * (1 - self.usual))
        differs = expected - hits > max(SHORTFALL * expected, chance)
        fit = float(hits / expected) if letters else 1.0
        # A trusted text is in doubt too, but a good recognizer still tells one line from the next.
        if self.fits is not None and self.share < RELIABLE_ACCURACY:
            fit = float(self.fits[words].mean())
            differs = fit < LEAST_FIT
        return "differs" if differs else "matched", fit


def _is_sure(aligner: ForcedAligner, first_pass: FirstPass) -> bool:
    hedges = uses_attention(aligner.model, aligner.options)
    least = SURE_DECODER_PROBABILITY if hedges else SURE_PROBABILITY
    return len(first_pass.letters) > 0 and bool(first_pass.confidences.mean() >= least)


def check_pace(text: Text, seconds: float) -> None:
    if len(text.letters) > MOST_LETTERS_PER_SECOND * seconds:
        raise MismatchError(
            f"the text does not match the speech: nobody says {len(text.letters):,} letters "
            f"in {seconds:.2f} s"
        )


def _piece(
    text: Text,
    spellings: Sequence[str],
    words: Integers,
    window: Window,
    first_pass: FirstPass,
    *,
    is_in_doubt: bool,
) -> Piece:
    language = first_pass.language_at((window.start + window.end) / 2) if len(window) else None
    given, spelled = ([each[word] for word in words] for each in (text.words, spellings))
    return Piece(given, spelled, window, language, is_in_doubt)


def _in_order(words: Iterable[Word], duration: float) -> Iterator[Word]:
    """A word without a time takes none, where the word before it ends."""
    reached, limit = 0.0, math.floor(duration * 1000) / 1000
    for word in words:
        start = min(max(word.start, reached), limit)
        reached = min(max(word.end, start), limit)
        if (start, reached) != (word.start, word.end):
            letters = tuple(
                replace(
                    letter,
                    start=min(max(letter.start, start), reached),
                    end=min(max(letter.end, start), reached),
                )
                for letter in word.letters
            )
            word = replace(word, start=start, end=reached, letters=letters)
        yield word


def _borders(
    text: Text, words: Sequence[Word], passages: np.ndarray, speakers: Sequence[str | None]
) -> Iterator[int]:
    parted = text.line_breaks.copy()
    parted[1:-1] |= np.diff(passages) != 0
    parted[1:-1] |= np.array([one != other for one, other in pairwise(speakers)], bool)
    pauses = np.array([after.start - before.end for before, after in pairwise(words)])
    parted[1:-1] |= pauses >= LONGEST_PAUSE_SECONDS
    yield 0
    for first, last in pairwise(np.flatnonzero(parted).tolist()):
        if words[last - 1].end - words[first].start > LONGEST_LINE_SECONDS:
            lengths = [len(sentence) for sentence in sentences(words[first:last])]
            yield from (first + end for end in accumulate(lengths[:-1]))
        yield last


def _added(span: Span, first_pass: FirstPass) -> Segment:
    recognized = "".join(word.word for word in first_pass.words_in(span)).strip()
    language = first_pass.language_at(span.start)
    return Segment(round(span.start, 3), round(span.end, 3), recognized, language)
