"""From timed tokens to timed words, and from words to segments."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from asr.text.words import has_letters, split_words
from asr.transcription.timing import Timing
from asr.transcription.transcript import Segment, Word
from asr.vad.silero import FRAME_SECONDS
from asr.vad.windows import Window

# No token has a pause this long in it, or lasts much longer than this.
PAUSE_SECONDS = 0.2
LONGEST_TOKEN_SECONDS = 2.0
# A faint sound may lie this far outside what the detector takes for speech.
STRAY_SECONDS = 0.1
# A pause this long ends a segment, and so does the end of a sentence.
SEGMENT_PAUSE_SECONDS = 0.6
SENTENCE_END = re.compile(r"[.?!。？！।؟…][\"'”’»」』)]*$")
_ABBREVIATION = re.compile(
    r"\W*(Mr|Mrs|Ms|Dr|Prof|St|Mme|Sr|Sra|Jr|Nr|vs|[A-HJ-Z]|\w(\.\w)+|\d{1,2})\."
)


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

    speech = (window.speech_runs(PAUSE_SECONDS) * FRAME_SECONDS).tolist()
    words, position, reached = [], 0, 0.0
    for word in split_words(text):
        places = range(position, position + len(word))
        position += len(word)
        spoken = [place for place in places if text[place].isalnum()] or places
        first, last = tokens[spoken[0]], tokens[spoken[-1]]
        start, end = edge(spoken[0], first), edge(spoken[-1] + 1, last)
        if text[offsets[first] : spoken[0]].isspace():
            start = timing.starts[firsts[first]]
        start, end = _on_speech(start, timing.peaks[first : last + 1].tolist(), end, speech)
        start = max(reached, start)
        end = reached = max(start, end)
        probability = timing.probabilities[firsts[first] : last + 1].mean()
        words.append(Word(word, float(start), float(end), float(probability)))
    return words


def _on_speech(
    start: float, peaks: list[float], end: float, speech: list[list[float]]
) -> tuple[float, float]:
    """A word's start and end, without the pauses that its first and last tokens took in."""

    def nearest(time: float) -> list[float]:
        return min(speech, key=lambda run: max(run[0] - time, time - run[1]))

    peaks = [min(max(peak, start), end) for peak in peaks]
    # One token alone does not carry a word across a pause.
    inner = peaks[1:-1] or peaks[:1]
    earliest, latest = nearest(inner[0])[0], nearest(inner[-1])[1]
    if (stray := max(earliest - peaks[-1], peaks[0] - latest) - STRAY_SECONDS) > 0:
        # A word in a pause goes to the nearest speech.
        shift = stray if peaks[-1] < earliest else -stray
        start, peaks, end = start + shift, [peak + shift for peak in peaks], end + shift
    start = max(start, earliest - STRAY_SECONDS, peaks[0] - LONGEST_TOKEN_SECONDS)
    return start, min(end, latest + STRAY_SECONDS, peaks[-1] + LONGEST_TOKEN_SECONDS)


def sentences(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Punctuation alone is not one."""
    return (own for own in _stretches(words) if any(has_letters(word.word) for word in own))


def _stretches(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    start = 0
    for place, (word, following) in enumerate(pairwise(words), start=1):
        can_part = following.word[0].isspace() or not following.word[0].isascii()
        if following.start - word.end >= SEGMENT_PAUSE_SECONDS or (
            can_part and SENTENCE_END.search(word.word) and not _ABBREVIATION.fullmatch(word.word)
        ):
            yield words[start:place]
            start = place
    yield words[start:]


def segment_of(words: Sequence[Word], language: str | None) -> Segment:
    text = "".join(word.word for word in words).strip()
    return Segment(words[0].start, words[-1].end, text, language, tuple(words))
