"""Language detection: each passage by its own sound, and by the rest of its recording."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from operator import add

import numpy as np

from asr.families.base import SpeechModel
from asr.transcription.batching import in_batches
from asr.transcription.decoding import DecodingRequest, LanguageScores, encode
from asr.vad.windows import PASSAGE_PAUSE_SECONDS, Window, frames_in

# A model's opinion counts in full from this much speech. It can take "Yeah." for anything.
TELLING_SECONDS = 2.0
# The weight of a language that the recording has not had so far, beside 1 for its only one.
NEWCOMER_WEIGHT = 0.02


# A passage's first seconds nearly always tell. One that seems foreign is then heard out.
OPENING_FRAMES = frames_in(3.2)
LEAD_IN_FRAMES = frames_in(0.2)


class LanguagePrior:
    """How long each language has been heard in one recording."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    @property
    def main(self) -> str:
        return self.seconds.most_common(1)[0][0]

    def count(self, scores: LanguageScores, speech_seconds: float) -> None:
        shares = np.exp(list(scores.values())) * speech_seconds
        self.seconds.update(dict(zip(scores, shares.tolist(), strict=True)))

    def choose(self, scores: LanguageScores, speech_seconds: float) -> str:
        trust, total = min(1.0, speech_seconds / TELLING_SECONDS), self.seconds.total() or 1
        priors = np.log([self.seconds[code] / total + NEWCOMER_WEIGHT for code in scores])
        return list(scores)[np.argmax(priors + trust * np.array(list(scores.values())))]


@dataclass
class _Passage:
    request: DecodingRequest
    prior: LanguagePrior
    scores: LanguageScores = field(default_factory=dict)

    def opening(self) -> DecodingRequest:
        window = self.request.window
        start = max(0, window.passages[0, 0] - LEAD_IN_FRAMES)
        return replace(self.request, window=window[start : start + OPENING_FRAMES], padding="least")

    def language(self) -> str:
        return self.prior.choose(self.scores, self.request.window.speech_seconds)


def split_by_language(
    model: SpeechModel, requests: Sequence[tuple[DecodingRequest, LanguagePrior]]
) -> list[list[DecodingRequest]]:
    """What takes the place of each request. A lone passage is detected as it is decoded."""
    parts = [
        [
            _Passage(replace(request, window=window), prior)
            for window in request.window.split_at_pauses(PASSAGE_PAUSE_SECONDS)
        ]
        if _needs_splitting(model, request)
        else []
        for request, prior in requests
    ]
    passages = [passage for own in parts for passage in own]
    openings = _detect(model, [passage.opening() for passage in passages])
    for passage, scores in zip(passages, openings, strict=True):
        passage.scores = scores
        passage.prior.count(scores, passage.request.window.speech_seconds)
    foreign = [passage for passage in passages if passage.language() != passage.prior.main]
    wholes = _detect(model, [passage.request for passage in foreign])
    for passage, scores in zip(foreign, wholes, strict=True):
        passage.scores = scores
    return [_joined(own) or [request] for own, (request, _) in zip(parts, requests, strict=True)]


def _detect(model: SpeechModel, requests: Sequence[DecodingRequest]) -> list[LanguageScores]:
    return in_batches(lambda *batch: encode(*batch).detect_language(), model, requests)


def _needs_splitting(model: SpeechModel, request: DecodingRequest) -> bool:
    detects = request.options.language is None and bool(model.tokenizer.language_tokens)
    return detects and len(request.window.passages) > 1


def _joined(passages: list[_Passage]) -> list[DecodingRequest]:
    requests = []
    for language, run in groupby(passages, _Passage.language):
        parts = [passage.request for passage in run]
        window: Window = reduce(add, (part.window for part in parts))
        options = replace(parts[0].options, language=language)
        requests.append(replace(parts[0], window=window, options=options))
    return requests
