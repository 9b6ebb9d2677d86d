"""From timed tokens to timed words, and from words to segments."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from asr.text.words import has_letters, split_words
from asr.transcription.timing import Timing
from asr.transcription.transcript import Segment, Word
from asr.transcription.windows import Window
from asr.voice import FRAME_SECONDS

# No word has a pause this long in it, or lasts much longer than this.
PAUSE_SECONDS = 0.2
LONGEST_WORD_SECONDS = 2.0
# A faint sound may lie this far outside what the detector takes for speech.
STRAY_SECONDS = 0.1
# A pause this long ends a segment, and so does the end of a sentence.
SEGMENT_PAUSE_SECONDS = 0.7
_SENTENCE_END = re.compile(r"[.?!。？！।؟…][\"'”’»」』)]*$")
_ABBREVIATION = re.compile(r"\W*([A-Z][a-z]{0,2}|\w(\.\w)+|\d{1,2})\.")


def timed_words(pieces: Sequence[str], timing: Timing, window: Window) -> list[Word]:
    """Words from the text of each token, with times in seconds into the window."""
    text = "".join(pieces)
    # A token may hold several words, which share its time, or only the first bytes of a letter.
    tokens = [place for place, piece in enumerate(pieces) for _ in piece]
    firsts = {token: previous + 1 for previous, token in pairwise([-1, *dict.fromkeys(tokens)])}
    offsets = [0, *accumulate(map(len, pieces))]

    def edge(character: int, token: int) -> float:
        start, end = timing.starts[firsts[token]], timing.ends[token]
        return start + (end - start) * (character - offsets[token]) / len(pieces[token])

    speech = window.speech_runs(PAUSE_SECONDS) * FRAME_SECONDS
    # Each stretch of speech claims half of the pause on either side.
    borders = (speech[:-1, 1] + speech[1:, 0]) / 2
    words, position, reached = [], 0, 0.0
    for word in split_words(text):
        places = range(position, position + len(word))
        position += len(word)
        spoken = [place for place in places if text[place].isalnum()] or places
        first, last = tokens[spoken[0]], tokens[spoken[-1]]
        start, end = edge(spoken[0], first), edge(spoken[-1] + 1, last)
        if text[offsets[first] : spoken[0]].isspace():
            start = timing.starts[firsts[first]]
        peak = min(max(timing.peaks[last], start), end)
        earliest, latest = speech[np.searchsorted(borders, peak)]
        if (stray := max(earliest - peak, peak - latest)) > STRAY_SECONDS:
            # A word in a pause goes to the nearest speech.
            shift = (stray - STRAY_SECONDS) * (1 if peak < earliest else -1)
            start, peak, end = start + shift, peak + shift, end + shift
        start = max(reached, min(max(start, earliest, peak - LONGEST_WORD_SECONDS), peak))
        end = reached = max(start, min(end, latest, peak + LONGEST_WORD_SECONDS), peak)
        probability = timing.probabilities[firsts[first] : last + 1].mean()
        words.append(Word(word, float(start), float(end), float(probability)))
    return words


def sentences(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    start = 0
    for place, (word, following) in enumerate(pairwise(words), start=1):
        can_part = following.word[0].isspace() or not word.word[-1].isascii()
        if following.start - word.end >= SEGMENT_PAUSE_SECONDS or (
            can_part and _SENTENCE_END.search(word.word) and not _ABBREVIATION.fullmatch(word.word)
        ):
            yield words[start:place]
            start = place
    if any(has_letters(word.word) for word in words[start:]):
        yield words[start:]


def segment_of(words: Sequence[Word], language: str | None) -> Segment:
    text = "".join(word.word for word in words).strip()
    return Segment(words[0].start, words[-1].end, text, language, tuple(words))
