"""Language detection: each phrase by its own sound, and by the rest of its recording."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from asr.families.base import SpeechModel
from asr.transcription.batching import in_batches
from asr.transcription.decoding import DecodingRequest, DecodingResult, LanguageScores, encode
from asr.vad.frames import runs

# A model's opinion counts in full from this much speech. It can take "Yeah." for anything.
TELLING_SECONDS = 2.0
# The weight of a language that the recording has not had so far, beside 1 for its only one.
NEWCOMER_WEIGHT = 0.02
# A phrase is encoded alone if its window's language is this much less likely in it than in another.
SUSPECT_LOG_RATIO = 0.7
# It is then cut out if another language leads by this much. An accent alone seldom does that.
FOREIGN_LOG_RATIO = 1.5

Frames = tuple[int, int]  # Start and end frames in a window


class LanguagePrior:
    """How long each language has been heard in one recording."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    def count(self, scores: LanguageScores, speech_seconds: float) -> None:
        shares = np.exp(list(scores.values())) * speech_seconds
        self.seconds.update(dict(zip(scores, shares.tolist(), strict=True)))

    def count_result(self, result: DecodingResult) -> None:
        window = result.request.window
        if result.phrase_languages:
            for (start, end), scores in zip(window.phrases, result.phrase_languages, strict=True):
                self.count(scores, window[start:end].speech_seconds)
        elif result.language_scores:
            self.count(result.language_scores, window.speech_seconds)

    def choose(self, scores: LanguageScores, speech_seconds: float) -> str:
        trust, total = _trust(speech_seconds), self.seconds.total() or 1
        priors = np.log([self.seconds[code] / total + NEWCOMER_WEIGHT for code in scores])
        return list(scores)[np.argmax(priors + trust * np.array(list(scores.values())))]


def split_by_language(
    model: SpeechModel, results: Sequence[tuple[DecodingResult, LanguagePrior]]
) -> list[list[DecodingRequest]]:
    """For each result, the requests that take its place if its window has several languages."""
    suspects = [
        (index, span) for index, (result, _) in enumerate(results) for span in _suspects(result)
    ]
    requests = [_part(results[index][0], *span) for index, span in suspects]
    detected = in_batches(lambda *batch: encode(*batch).detect_language(), model, requests)
    cuts: list[set[int]] = [set() for _ in results]
    for (index, span), request, scores in zip(suspects, requests, detected, strict=True):
        (result, prior), seconds = results[index], request.window.speech_seconds
        lead = scores[prior.choose(scores, seconds)] - scores[str(result.language)]
        if _trust(seconds) * lead > FOREIGN_LOG_RATIO:
            cuts[index] |= {0, *span, len(result.request.window)}
    return [
        [_part(result, *span) for span in pairwise(sorted(edges))]
        for (result, _), edges in zip(results, cuts, strict=True)
    ]


def _suspects(result: DecodingResult) -> list[Frames]:
    """The runs of phrases that may not be in the language of their window. None is all of it."""
    if not result.phrase_languages:
        return []
    scores = np.array([phrase[str(result.language)] for phrase in result.phrase_languages])
    phrases = result.request.window.phrases
    return [
        (phrases[first][0], phrases[last - 1][1])
        for first, last in runs(scores < scores.max() - SUSPECT_LOG_RATIO)
    ]


def _part(result: DecodingResult, start: int, end: int) -> DecodingRequest:
    return replace(result.request, window=result.request.window[start:end])


def _trust(speech_seconds: float) -> float:
    return min(1.0, speech_seconds / TELLING_SECONDS)
