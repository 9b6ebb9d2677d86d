import pytest

from asr.text.words import split_words
from asr.transcription.transcript import Segment, Word


@pytest.fixture(scope="session")
def spoken():
    """Makes a segment at an even pace. `pauses` gives the silence after some of its words."""

    def make(text, start, end, pauses=(), **fields):
        pauses, spellings = dict(pauses), split_words(text)
        step = (end - start - sum(pauses.values())) / len(spellings)
        words, time = [], start
        for spelling in spellings:
            words.append(Word(spelling, time, time + step, 0.9))
            time += step + pauses.get(spelling.strip(), 0)
        return Segment(start, end, text, "en", tuple(words), **fields)

    return make
