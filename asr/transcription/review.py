"""Whether a reading can be trusted and, if not, what to try next."""

from dataclasses import replace

import numpy as np

from asr.checkpoint import SpeechModel
from asr.transcription.attempts import Attempt, Reading
from asr.transcription.gaps import find_gaps
from asr.transcription.hints import is_respelling, uses_hints
from asr.transcription.languages import LanguageTally
from asr.transcription.options import translates_utterances, writes_characters
from asr.transcription.silence import padded_length
from asr.transcription.words import SENTENCE_END
from asr.vad.chunking import SURE_CONTRAST
from asr.vad.windows import Window, frames_in

# Where the detector was unsure and nothing stands out, the model can rule that nobody spoke.
NO_SPEECH_PROBABILITY = 0.6
# On a clip this short, sampled silence may be the cause of a fault, or of tokens that come twice.
SHORT_SECONDS, REPEAT_TOKENS = 10, 5

# This many tokens in so little time were never said.
CROWD_TOKENS, CROWD_SECONDS = 8, 0.12

LAST_WORD_SECONDS = 0.6  # Of speech, after its last token is heard best

MOST_SPLITS = 3
SHORTEST_SPLIT_SECONDS = 3.0
REACH = frames_in(0.5)  # Of a cut, from the edge of a gap
RETRY_BEAM_SIZE = 5


def review(model: SpeechModel, reading: Reading, tally: LanguageTally) -> list[Reading | Attempt]:
    """What stands of a reading, and the attempts that are to take the place of the rest."""
    attempt = reading.attempt
    if attempt.final:
        return [reading]
    hinted = attempt.hinted
    if hinted and is_respelling(hinted.text, reading.text, hinted.attempt.options.hints):
        return [hinted]
    attempt = replace(attempt, hinted=None)
    window, language = attempt.window, reading.language
    if attempt.options.vad and _is_no_speech(reading):
        return []
    if reading.language_scores:
        language = tally.choose(reading.language_scores, window.speech_seconds)
    attempt = replace(attempt, options=replace(attempt.options, language=language))
    if language != reading.language:
        return [attempt]
    gaps, went_astray = find_gaps(reading), not reading.hypothesis.ended or _is_crowded(reading)
    has_fault = bool(gaps) or went_astray
    full = replace(attempt, padded_in_full=True)
    could_pad = padded_length(model, attempt) < padded_length(model, full)
    if could_pad and window.seconds < SHORT_SECONDS and (has_fault or _repeats(reading)):
        return [full]
    if has_fault and (retries := _another_way(model, attempt, gaps)):
        first, *rest = retries
        if rest and not went_astray and _covers(reading, first.window):
            return [*review(model, replace(reading, attempt=first), tally), *rest]
        return [*retries]
    if uses_hints(reading.text, attempt.options.hints):
        return [replace(attempt, options=attempt.options.without_hints(), hinted=reading)]
    return [reading]


def _covers(reading: Reading, opening: Window) -> bool:
    """Whether the decoder stopped early, at the end of a sentence with which the opening ends."""
    peaks = reading.word_peaks
    if reading.attempt.options.task != "transcribe" or opening.shared[1] or not len(peaks):
        return False
    rest = opening[frames_in(peaks[-1]) :]
    is_last_word = len(rest) > 0 and rest.speech_seconds < LAST_WORD_SECONDS
    return is_last_word and bool(SENTENCE_END.search(reading.text))


def _is_no_speech(reading: Reading) -> bool:
    window = reading.attempt.window
    is_unsure = not window.is_clear and window.contrast < SURE_CONTRAST
    return is_unsure and reading.no_speech > NO_SPEECH_PROBABILITY


def _repeats(reading: Reading) -> bool:
    tokens = reading.hypothesis.tokens
    runs = [tuple(tokens[i : i + REPEAT_TOKENS]) for i in range(len(tokens) - REPEAT_TOKENS + 1)]
    return len(set(runs)) < len(runs)


def _is_crowded(reading: Reading) -> bool:
    peaks = reading.timing.peaks
    is_crowded = np.any(peaks[CROWD_TOKENS:] - peaks[:-CROWD_TOKENS] < CROWD_SECONDS)
    return bool(is_crowded) and reading.attempt.options.task == "transcribe"


def _another_way(
    model: SpeechModel, attempt: Attempt, gaps: list[tuple[int, int]]
) -> list[Attempt]:
    """Two parts give the decoder less to get lost in. Then a beam, which is slow, has a try."""
    window, options = attempt.window, attempt.options
    own = window.own_part()
    can_split = own.seconds >= SHORTEST_SPLIT_SECONDS and not translates_utterances(model, options)
    if can_split and attempt.splits < MOST_SPLITS:
        first, last = window.shared[0], window.shared[0] + len(own)
        edges = [
            edge for gap in gaps for edge in gap if first + 2 * REACH <= edge <= last - 2 * REACH
        ]
        if edges:  # Whisper seldom skips what a window starts with. Each such cut gains ground.
            parts = window.split_between(edges[0] - REACH, edges[0] + REACH)
        else:
            parts = window.split_between(first + len(own) // 4, last - len(own) // 4)
            attempt = replace(attempt, splits=attempt.splits + 1)
        heard = [part for part in parts if part.own_part().speech_seconds or not options.vad]
        return [replace(attempt, window=part) for part in heard or parts]
    if options.beam_size < RETRY_BEAM_SIZE and not writes_characters(model):
        options = replace(options.without_hints(), beam_size=RETRY_BEAM_SIZE, temperature=0.0)
        return [replace(attempt, options=options)]
    return []
