"""The way from a recording and its text to a transcript, with a verdict on each line.

A first pass transcribes the recording, and the text is matched to that hypothesis. This coarse
alignment tells which words were read, and roughly when. Forced alignment then times the given words
themselves, a window at a time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from asr import limits
from asr.alignment.coarse import CoarseAlignment, align_coarsely
from asr.alignment.first_pass import FirstPass
from asr.alignment.forced import ForcedAligner
from asr.alignment.matching import compare, match_whole
from asr.alignment.text import Seconds, Text
from asr.audio import AudioSource, open_source, stream_audio
from asr.errors import AsrError
from asr.text.files import read_text
from asr.transcription.options import resolve_options, shows_options
from asr.transcription.recognizer import Recognizer
from asr.transcription.speakers import Diarization, SpeakerTurns
from asr.transcription.timestamps import segment_of, sentences
from asr.transcription.transcript import Segment, Span, Transcript, Verdict, Word
from asr.vad.silero import speech_probabilities

# About this share of the work is the transcription.
FIRST_PASS_SHARE = 0.7

# A line that lasts longer is divided into sentences, and any line is divided at so long a pause.
LONGEST_LINE_SECONDS = 40
LONGEST_PAUSE_SECONDS = 4
# A line differs if so much less of it was recognized than of the others, and by more than chance.
SHORTFALL, DEVIATIONS = 0.2, 3.5
# A short text has no other lines to go by, so so many letters count as recognized at this share.
PRIOR_LETTERS, PRIOR_SHARE = 50, 0.9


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
    """The given words with their times, and a verdict on each line.

    `text` is the text itself, or the `Path` of a UTF-8 file. With `trust_text`, all of it is taken
    to be all of the speech, whatever the model hears. `progress` is told how many seconds' worth
    of the recording are done.
    """
    text = read_text(text) if isinstance(text, Path) else text
    if len(text) > limits.ALIGNED_CHARACTERS:
        raise AsrError(
            f"the text has {len(text):,} characters, and the limit is "
            f"{limits.ALIGNED_CHARACTERS:,}; align it a part at a time"
        )
    given = Text.of(text)
    if not len(given.letters):
        raise MismatchError("the text has no words")
    # The text has one word after another, so the two sides of a call are not kept apart.
    options |= {"word_timestamps": True, "mix_channels": True, "n_best": 1}
    resolved = resolve_options(model.model, options)
    audio = open_source(audio, sample_rate=resolved.sample_rate, track=resolved.audio_track)
    turns = Diarization(resolved.speakers, is_for_one=True).of(audio) if resolved.speakers else None
    first_pass = _first_pass(
        model, audio, options, lambda seconds: progress(FIRST_PASS_SHARE * seconds)
    )
    if not len(first_pass.letters):
        raise MismatchError("no speech was found in the recording")
    match = match_whole(given, first_pass) if trust_text else compare(given, first_pass)
    if match is None:
        opening = first_pass.transcript.text[:60]
        raise MismatchError(
            f'the text does not match the speech, in which the model hears "{opening}..."; '
            "check the files and the language, or align it regardless with --trust-text"
        )
    coarse = align_coarsely(given, first_pass, match)
    aligner = ForcedAligner(model, resolved, given, first_pass)
    for seconds in aligner.align(audio, coarse):
        progress(
            FIRST_PASS_SHARE * first_pass.transcript.duration + (1 - FIRST_PASS_SHARE) * seconds
        )
    return transcript_of(given, first_pass, coarse, aligner.times, aligner.probabilities, turns)


def _first_pass(
    model: Recognizer,
    audio: AudioSource,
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


def transcript_of(
    text: Text,
    first_pass: FirstPass,
    coarse: CoarseAlignment,
    times: Seconds,
    probabilities: np.ndarray,
    turns: SpeakerTurns | None = None,
) -> Transcript:
    passages = np.full(len(text.words), -1)  # Skipped words are in none.
    for number, passage in enumerate(coarse.passages):
        passages[passage.words] = number
    read = passages >= 0
    words = _words(text, np.where(read[:, None], times, 0), probabilities, first_pass)
    # Digits are left out of the verdict, since the recognizer may spell them.
    letters = text.letters.word_sums(~text.letters.wild)
    hits = np.minimum(coarse.hits, letters)
    usual = (hits[read].sum() + PRIOR_SHARE * PRIOR_LETTERS) / (letters[read].sum() + PRIOR_LETTERS)
    speakers = turns.speakers_of(words) if turns else [None] * len(words)
    segments = []
    for first, last in pairwise(_borders(text, words, passages, speakers)):
        verdict: Verdict = "skipped"
        if read[first]:
            verdict = _verdict(hits[first:last].sum(), letters[first:last].sum(), usual)
        segment = segment_of(words[first:last], first_pass.language_at(words[first].start))
        speaker = speakers[first] if read[first] else None
        segments.append(
            replace(segment, line=int(text.lines[first]), match=verdict, speaker=speaker)
        )
    added = tuple(_added(span, first_pass) for span in coarse.added)
    return replace(first_pass.transcript, segments=tuple(segments), missing=(), added=added)


def _words(
    text: Text, times: Seconds, probabilities: np.ndarray, first_pass: FirstPass
) -> list[Word]:
    """A word without a time takes none, where the word before it ends."""
    edges = np.maximum.accumulate(times.flatten()).clip(0, first_pass.transcript.duration)
    spans = (np.floor(edges * 1000) / 1000).reshape(-1, 2).tolist()
    rows = zip(text.words, spans, probabilities.tolist(), strict=True)
    return [Word(word, start, end, probability) for word, (start, end), probability in rows]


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


def _verdict(hits: int, letters: int, usual: float) -> Verdict:
    chance = DEVIATIONS * math.sqrt(letters * usual * (1 - usual))
    allowed = max(SHORTFALL * usual * letters, chance)
    return "differs" if usual * letters - hits > allowed else "matched"


def _added(span: Span, first_pass: FirstPass) -> Segment:
    recognized = "".join(word.word for word in first_pass.words_in(span)).strip()
    language = first_pass.language_at(span.start)
    return Segment(round(span.start, 3), round(span.end, 3), recognized, language)
