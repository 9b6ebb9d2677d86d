"""Parting a window's passages by language, so that each is written in its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from operator import add

from asr.checkpoint import SpeechModel
from asr.transcription.attempts import Attempt
from asr.transcription.languages import LanguageTally, Scores
from asr.transcription.reading import score_languages
from asr.vad.windows import PASSAGE_PAUSE_SECONDS, Window, frames_in

# A passage's first seconds nearly always tell. One that seems foreign is then heard out.
OPENING_FRAMES = frames_in(3.2)
LEAD_IN_FRAMES = frames_in(0.2)


@dataclass
class _Passage:
    attempt: Attempt
    tally: LanguageTally
    scores: Scores = field(default_factory=dict)

    def opening(self) -> Attempt:
        window = self.attempt.window
        start = max(0, window.passages[0, 0] - LEAD_IN_FRAMES)
        return replace(self.attempt, window=window[start : start + OPENING_FRAMES], is_glance=True)

    def language(self) -> str:
        return self.tally.choose(self.scores, self.attempt.window.speech_seconds)


def part_by_language(
    model: SpeechModel, attempts: Sequence[tuple[Attempt, LanguageTally]]
) -> list[list[Attempt]]:
    """What takes the place of each attempt. A lone passage is detected as it is decoded."""
    parts = [
        [
            _Passage(replace(attempt, window=window), tally)
            for window in attempt.window.split_at_pauses(PASSAGE_PAUSE_SECONDS)
        ]
        if _needs_parting(model, attempt)
        else []
        for attempt, tally in attempts
    ]
    passages = [passage for own in parts for passage in own]
    openings = score_languages(model, [passage.opening() for passage in passages])
    for passage, scores in zip(passages, openings, strict=True):
        passage.scores = scores
        passage.tally.count(scores, passage.attempt.window.speech_seconds)
    foreign = [passage for passage in passages if passage.language() != passage.tally.main]
    wholes = score_languages(model, [passage.attempt for passage in foreign])
    for passage, scores in zip(foreign, wholes, strict=True):
        passage.scores = scores
    return [_joined(own) or [attempt] for own, (attempt, _) in zip(parts, attempts, strict=True)]


def _needs_parting(model: SpeechModel, attempt: Attempt) -> bool:
    detects = attempt.options.language is None and bool(model.tokenizer.language_tokens)
    return detects and len(attempt.window.passages) > 1


def _joined(passages: list[_Passage]) -> list[Attempt]:
    attempts = []
    for language, run in groupby(passages, _Passage.language):
        parts = [passage.attempt for passage in run]
        window: Window = reduce(add, (part.window for part in parts))
        options = replace(parts[0].options, language=language)
        attempts.append(replace(parts[0], window=window, options=options))
    return attempts
