"""From timed words to a transcript: a segment for each line, and a verdict on it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from asr.alignment.hearing import Hearing
from asr.alignment.letters import Seconds
from asr.alignment.outline import Outline
from asr.alignment.text import Text
from asr.transcription.timestamps import segment_of, sentences
from asr.transcription.transcript import Segment, Span, Transcript, Verdict, Word

# A line that lasts longer is divided into sentences, and any line is divided at so long a pause.
LONGEST_LINE_SECONDS = 40
LONGEST_PAUSE_SECONDS = 4
# A line differs if so much less of it was heard than of the others, and by more than chance.
SHORTFALL, DEVIATIONS = 0.2, 3.5
# A short text has no other lines to go by, so so many letters count as heard at this share.
PRIOR_LETTERS, PRIOR_SHARE = 50, 0.9


def transcript_of(
    text: Text, hearing: Hearing, outline: Outline, times: Seconds, probabilities: np.ndarray
) -> Transcript:
    passages = np.full(len(text.words), -1)  # Skipped words are in none.
    for number, passage in enumerate(outline.passages):
        passages[passage.words] = number
    read = passages >= 0
    words = _words(text, np.where(read[:, None], times, 0), probabilities, hearing)
    # Digits are left out of the verdict, since the recognizer may spell them.
    letters = text.letters.word_sums(~text.letters.wild)
    hits = np.minimum(outline.hits, letters)
    usual = (hits[read].sum() + PRIOR_SHARE * PRIOR_LETTERS) / (letters[read].sum() + PRIOR_LETTERS)
    segments = []
    for first, last in pairwise(_borders(text, words, passages)):
        verdict: Verdict = "skipped"
        if read[first]:
            verdict = _verdict(hits[first:last].sum(), letters[first:last].sum(), usual)
        segment = segment_of(words[first:last], hearing.language_at(words[first].start))
        segments.append(replace(segment, line=int(text.lines[first]), match=verdict))
    added = tuple(_added(span, hearing) for span in outline.added)
    return replace(hearing.transcript, segments=tuple(segments), missing=(), added=added)


def _words(text: Text, times: Seconds, probabilities: np.ndarray, hearing: Hearing) -> list[Word]:
    """A word without a time takes none, where the word before it ends."""
    edges = np.maximum.accumulate(times.flatten()).clip(0, hearing.transcript.duration)
    spans = (np.floor(edges * 1000) / 1000).reshape(-1, 2).tolist()
    rows = zip(text.words, spans, probabilities.tolist(), strict=True)
    return [Word(word, start, end, probability) for word, (start, end), probability in rows]


def _borders(text: Text, words: Sequence[Word], passages: np.ndarray) -> Iterator[int]:
    parted = text.line_breaks.copy()
    parted[1:-1] |= np.diff(passages) != 0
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


def _added(span: Span, hearing: Hearing) -> Segment:
    heard = "".join(word.word for word in hearing.words_in(span)).strip()
    language = hearing.language_at(span.start)
    return Segment(round(span.start, 3), round(span.end, 3), heard, language)
