"""Whether a decoding result can be trusted and, if not, what to try next."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Indel

from asr.families.base import SpeechModel
from asr.text.normalize import HAN, simplified, without_punctuation
from asr.text.words import has_letters, split_words
from asr.transcription.decoding import DecodingRequest, DecodingResult
from asr.transcription.languages import LanguagePrior
from asr.transcription.options import translates_utterances
from asr.transcription.timestamps import SENTENCE_END
from asr.vad.false_alarms import is_burst, is_unvoiced
from asr.vad.frames import FRAME_SECONDS, frames_in
from asr.vad.windows import Window

# A hallucination is short, a loop or improbable. Text that is none of these stands, such as lyrics.
FLUENT_TOKENS, FLUENT_LOG_PROBABILITY = 10, -0.7
# On a clip this short, sampled silence may be the cause of a fault, or of tokens that come twice.
SHORT_SECONDS, REPEAT_TOKENS = 10, 5

# This many tokens in so little time were never said.
CROWD_TOKENS, CROWD_SECONDS = 8, 0.12

LAST_WORD_SECONDS = 0.6  # Of speech, after its last token is heard best

MOST_SPLITS = 3
SHORTEST_SPLIT_SECONDS = 3.0
REACH = frames_in(0.5)  # Of a cut, from the edge of a gap
RETRY_BEAM_SIZE = 5

# This much speech between two tokens was skipped. A translation follows the speech only loosely.
GAP_SECONDS = {"transcribe": 2.0, "translate": 6.0}
# Far less is enough if it is a phrase of its own, between pauses, and no token is near it.
PHRASE_SECONDS, PHRASE_PAUSE_SECONDS, NEAR_FRAMES = 0.6, 0.5, frames_in(0.2)

# A respelling is at most this much longer or shorter than what was heard without a hint.
GROWTH, SLACK_CHARACTERS = 2, 2
# It keeps this share of the letters, unless it is a name in Han characters, which show no sound.
LEAST_SIMILARITY, NAME_CHARACTERS = 0.35, 5
MOST_DROPPED_CHARACTERS = 10

_HAN = re.compile(f"[{HAN}]")
_LITTLE_WORD = re.compile(r"\b[a-z]{1,3}\b")


def fall_back(
    model: SpeechModel, result: DecodingResult, prior: LanguagePrior
) -> list[DecodingResult | DecodingRequest]:
    """What stands of a result, and the requests that are to take the place of the rest."""
    request = result.request
    if request.exact:
        return [result]
    hinted = request.hinted
    if hinted and is_respelling(hinted.text, result.text, hinted.request.options.hints):
        return [hinted]
    request = replace(request, hinted=None)
    window, language = request.window, result.language
    if request.options.vad and _is_no_speech(result):
        # Where the detector heard this much, it may be right, so the speech is listed as missing.
        is_disputed = window.speech_seconds >= window.options.unchecked_seconds
        return [replace(result, pieces=[])] if is_disputed else []
    if result.is_foreign:
        return [result]  # Another try with this model would not mend it.
    if result.language_scores:
        language = prior.choose(result.language_scores, window.speech_seconds)
    request = replace(request, options=replace(request.options, language=language))
    if language != result.language:
        return [request]
    gaps, is_runaway = find_gaps(result), not result.hypothesis.ended or _is_crowded(result)
    has_fault = bool(gaps) or is_runaway
    count = len(window.samples)
    could_pad = model.padded_length(count, request.padding) < model.padded_length(count, "full")
    if could_pad and window.seconds < SHORT_SECONDS and (has_fault or _repeats(result)):
        return [replace(request, padding="full")]
    if has_fault and (retries := _retries(model, request, gaps)):
        first, *rest = retries
        if rest and not is_runaway and _covers(result, first.window):
            return [*fall_back(model, replace(result, request=first), prior), *rest]
        return [*retries]
    if uses_hints(result.text, request.options.hints):
        return [replace(request, options=request.options.without_hints(), hinted=result)]
    return [result]


def _covers(result: DecodingResult, opening: Window) -> bool:
    """Whether the decoder stopped early, at the end of a sentence with which the opening ends."""
    peaks = result.word_peaks
    if result.request.options.task != "transcribe" or opening.shared[1] or not len(peaks):
        return False
    rest = opening[frames_in(peaks[-1]) :]
    is_last_word = len(rest) > 0 and rest.speech_seconds < LAST_WORD_SECONDS
    return is_last_word and bool(SENTENCE_END.search(result.text))


def _is_no_speech(result: DecodingResult) -> bool:
    """Whether the detector and the model together doubt that anyone spoke."""
    window, vad = result.request.window, result.request.window.options
    if window.is_certain or _is_fluent(result):
        return False
    is_faint = not window.is_clear and window.contrast < vad.clear_contrast
    if is_faint and result.no_speech > vad.no_speech_threshold:
        return True
    if result.request.is_one_word:
        return 1 - vad.model_weight * result.caption < vad.confidence_threshold
    if result.language_confidence < vad.language_threshold and is_burst(window):
        return True
    has_language = result.language_confidence >= vad.no_language_threshold
    if not has_language and is_unvoiced(window):
        return True
    weight = vad.model_weight if has_language else vad.no_language_weight
    return window.confidence - weight * result.caption < vad.confidence_threshold


def _is_fluent(result: DecodingResult) -> bool:
    is_varied = len(set(result.hypothesis.tokens)) >= FLUENT_TOKENS
    log_probability = float(np.log(result.timing.probabilities + 1e-10).mean())
    return is_varied and log_probability > FLUENT_LOG_PROBABILITY


def _repeats(result: DecodingResult) -> bool:
    tokens = result.hypothesis.tokens
    runs = [tuple(tokens[i : i + REPEAT_TOKENS]) for i in range(len(tokens) - REPEAT_TOKENS + 1)]
    return len(set(runs)) < len(runs)


def _is_crowded(result: DecodingResult) -> bool:
    peaks = result.timing.peaks
    is_crowded = np.any(peaks[CROWD_TOKENS:] - peaks[:-CROWD_TOKENS] < CROWD_SECONDS)
    return bool(is_crowded) and result.request.options.task == "transcribe"


def _retries(
    model: SpeechModel, request: DecodingRequest, gaps: list[tuple[int, int]]
) -> list[DecodingRequest]:
    """Two parts give the decoder less to get lost in. Then a beam, which is slow, has a try."""
    window, options = request.window, request.options
    unshared = window.without_overlap()
    can_split = unshared.seconds >= SHORTEST_SPLIT_SECONDS and not translates_utterances(
        model, options
    )
    if can_split and request.splits < MOST_SPLITS:
        first, last = window.shared[0], window.shared[0] + len(unshared)
        edges = [
            edge for gap in gaps for edge in gap if first + 2 * REACH <= edge <= last - 2 * REACH
        ]
        if edges:  # A decoder seldom skips what a window starts with. Each such cut gains ground.
            parts = window.split_between(edges[0] - REACH, edges[0] + REACH)
        else:
            parts = window.split_between(first + len(unshared) // 4, last - len(unshared) // 4)
            request = replace(request, splits=request.splits + 1)
        heard = [part for part in parts if part.without_overlap().speech_seconds or not options.vad]
        return [replace(request, window=part) for part in heard or parts]
    if options.beams < RETRY_BEAM_SIZE and not model.ctc_writes(options.task):
        options = replace(options.without_hints(), beam_size=RETRY_BEAM_SIZE, temperature=0.0)
        return [replace(request, options=options)]
    return []


def find_gaps(result: DecodingResult) -> list[tuple[int, int]]:
    """The start and end frames of each stretch of speech that has no text, in its window."""
    window, task = result.request.window, result.request.options.task
    if result.request.exact:  # No detector has told its speech from its silence.
        return []
    if not has_letters(result.text):
        return [(start, end) for start, end in window.passages.tolist() if window.speech_seconds]
    is_speech = window.speech >= window.options.likely_threshold
    is_speech[: window.shared[0]] = is_speech[len(window) - window.shared[1] :] = False
    spoken = np.r_[0, np.cumsum(is_speech)] * FRAME_SECONDS
    tokens = (result.word_peaks / FRAME_SECONDS).astype(int).clip(max=len(window))
    phrases = window.speech_runs(PHRASE_PAUSE_SECONDS).tolist() if task == "transcribe" else []
    gaps = []
    for before, after in pairwise([-len(window), *tokens.tolist(), 2 * len(window)]):
        first, last = max(0, before), min(len(window), after)
        if spoken[last] - spoken[first] < PHRASE_SECONDS:
            continue
        whole = [
            (start, end)
            for start, end in phrases
            if before + NEAR_FRAMES < start and end < after - NEAR_FRAMES
            if spoken[end] - spoken[start] >= PHRASE_SECONDS
        ]
        if spoken[last] - spoken[first] >= GAP_SECONDS[task]:
            frames = first + np.flatnonzero(is_speech[first:last])
            whole = whole or [(int(frames[0]), int(frames[-1]) + 1)]
        if whole:
            gaps.append((whole[0][0], whole[-1][1]))
    return gaps


def uses_hints(text: str, hints: str) -> bool:
    return bool(hints) and not _terms(hints).isdisjoint(_words(text))


def is_respelling(hinted: str, plain: str, hints: str) -> bool:
    """Hints may change how a word is spelled, but each must stand where its like was heard."""
    new, old, suggested = _words(hinted), _words(plain), _terms(hints)
    old_start = new_start = 0
    for block in Indel.editops(old, new).as_matching_blocks():
        added, replaced = new[new_start : block.b], old[old_start : block.a]
        old_start, new_start = block.a + block.size, block.b + block.size
        letters, heard = "".join(added), "".join(replaced)
        if len(heard) > GROWTH * len(letters) + MOST_DROPPED_CHARACTERS:
            return False
        if not suggested.isdisjoint(added) and not _could_be(letters, heard):
            return False
    return True


def _could_be(letters: str, heard: str) -> bool:
    shorter, longer = sorted([len(letters), len(heard)])
    if not shorter or longer > GROWTH * shorter + SLACK_CHARACTERS:
        return False
    is_han_name = _HAN.search(letters) is not None and len(letters) <= NAME_CHARACTERS
    return is_han_name or Indel.normalized_similarity(letters, heard) >= LEAST_SIMILARITY


def _terms(hints: str) -> set[str]:
    """Little words such as "the" come and go whatever the hints are."""
    return set(_words(_LITTLE_WORD.sub("", hints)))


def _words(text: str) -> list[str]:
    plain = without_punctuation(text)
    folded = simplified(plain) if _HAN.search(text) else plain
    return [word.strip().removesuffix("'s") for word in split_words(folded)]
