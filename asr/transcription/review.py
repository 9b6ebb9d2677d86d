"""Whether a reading can be trusted and, if not, what to try next."""

from dataclasses import replace

import numpy as np

from asr.checkpoint import SpeechModel
from asr.text.words import has_letters
from asr.transcription.attempts import Attempt, Reading
from asr.transcription.hints import is_respelling, uses_hints
from asr.transcription.languages import LanguageTally
from asr.transcription.options import writes_characters
from asr.transcription.scheduling import padded_length
from asr.transcription.transcript import Span
from asr.transcription.words import unwritten_speech
from asr.voice import FRAME_SECONDS

# Where the detector was unsure and nothing stands out, the model can rule that nobody spoke.
NO_SPEECH_PROBABILITY, SURE_CONTRAST = 0.6, 2.5
# Silence that was only sampled can make Whisper say a short clip twice.
REPEAT_TOKENS, REPEAT_WINDOW_SECONDS = 5, 10

# This much speech between two tokens was skipped. A translation follows the speech only loosely.
GAP_SECONDS = {"transcribe": 2.0, "translate": 6.0}
# This many tokens in so little time were never said.
CROWD_TOKENS, CROWD_SECONDS = 8, 0.12

MOST_SPLITS = 3
SHORTEST_SPLIT_SECONDS = 3.0
RETRY_BEAM_SIZE = 5


def review(model: SpeechModel, reading: Reading, tally: LanguageTally) -> Reading | list[Attempt]:
    """The reading that stands, or the attempts that are to take its place."""
    attempt = reading.attempt
    if attempt.final:
        return reading
    hinted = attempt.hinted
    if hinted and is_respelling(hinted.text, reading.text, hinted.attempt.options.hints):
        return hinted
    attempt = replace(attempt, hinted=None)
    window, language = attempt.window, reading.language
    if attempt.options.vad and _is_no_speech(reading):
        return []
    if reading.language_scores:
        language = tally.choose(reading.language_scores, window.speech_seconds)
    attempt = replace(attempt, options=replace(attempt.options, language=language))
    if language != reading.language:
        return [attempt]
    full = replace(attempt, padded_in_full=True)
    was_short = padded_length(model, attempt) < padded_length(model, full)
    if was_short and window.seconds < REPEAT_WINDOW_SECONDS and _repeats(reading):
        return [full]
    retries = []
    if _has_fault(reading):
        retries = [full] if was_short else _another_way(model, attempt)
    if not retries and uses_hints(reading.text, attempt.options.hints):
        retries = [replace(attempt, options=attempt.options.without_hints(), hinted=reading)]
    return retries or reading


def gaps(reading: Reading) -> list[Span]:
    """The speech that has no text, in seconds into the window."""
    window = reading.attempt.window
    if not has_letters(reading.text):
        return [Span(*span) for span in (window.passages * FRAME_SECONDS).tolist()]
    return unwritten_speech(reading.timing, window, GAP_SECONDS[reading.attempt.options.task])


def _is_no_speech(reading: Reading) -> bool:
    window = reading.attempt.window
    is_unsure = not window.is_clear and window.contrast < SURE_CONTRAST
    return is_unsure and reading.no_speech > NO_SPEECH_PROBABILITY


def _repeats(reading: Reading) -> bool:
    tokens = reading.hypothesis.tokens
    runs = [tuple(tokens[i : i + REPEAT_TOKENS]) for i in range(len(tokens) - REPEAT_TOKENS + 1)]
    return len(set(runs)) < len(runs)


def _has_fault(reading: Reading) -> bool:
    peaks = reading.timing.peaks
    is_crowded = np.any(peaks[CROWD_TOKENS:] - peaks[:-CROWD_TOKENS] < CROWD_SECONDS)
    if is_crowded and reading.attempt.options.task == "transcribe":
        return True
    return not reading.hypothesis.ended or bool(gaps(reading))


def _another_way(model: SpeechModel, attempt: Attempt) -> list[Attempt]:
    """Halves give the decoder less to get lost in. Then a beam, which is slow, has a try."""
    window, options = attempt.window, attempt.options
    if attempt.splits < MOST_SPLITS and window.seconds >= SHORTEST_SPLIT_SECONDS:
        halves = window.split_between(len(window) // 4, 3 * len(window) // 4)
        return [Attempt(half, options, splits=attempt.splits + 1) for half in halves]
    if options.beam_size < RETRY_BEAM_SIZE and not writes_characters(model):
        options = replace(options.without_hints(), beam_size=RETRY_BEAM_SIZE, temperature=0.0)
        return [replace(attempt, options=options)]
    return []
