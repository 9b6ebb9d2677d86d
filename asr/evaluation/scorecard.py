"""Every score asked for on one test set, each with how far it can be trusted."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from asr.errors import AsrError
from asr.evaluation.pairs import Pairs
from asr.metrics.bootstrap import Comparison, compare, confidence_interval
from asr.metrics.error_rate import ErrorRate
from asr.metrics.scoring import Score, score
from asr.metrics.writing_systems import written_in
from asr.text.normalize import UNSPACED

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Result:
    score: Score
    interval: tuple[float, float] | None  # None for a single utterance.
    comparison: Comparison | None

    def to_json(self) -> dict[str, Any]:
        compared = {"comparison": asdict(self.comparison)} if self.comparison else {}
        return {**self.score.to_json(), "interval": self.interval, **compared}


class Scorecard:
    """`options` are those of `score`. A baseline is another system's output for the same rows."""

    def __init__(
        self, pairs: Pairs, metrics: Sequence[str], baseline: Pairs | None = None, **options: Any
    ) -> None:
        if not pairs.references:
            raise AsrError("there is no reference to score against")
        if baseline and len(pairs.references) == 1:
            raise AsrError("comparing two systems takes more than one utterance")
        self.pairs = pairs
        self._options = options
        self._references = [entry.text or "" for entry in pairs.references]
        self._is_unspaced = written_in(UNSPACED, self._references)
        if "wer" in metrics and self._is_unspaced:
            log.warning("This script has no spaces between words, so WER says little; use CER.")

        speakers = [entry.speaker for entry in pairs.references]
        numbers = {speaker: number for number, speaker in enumerate(dict.fromkeys(speakers))}
        self.speaker_count = len(numbers) if len(numbers) > 1 and all(numbers) else None
        self._blocks = (
            [numbers[s] for s in speakers] if self.speaker_count else range(len(speakers))
        )
        self.results = {metric: self._result(metric, baseline) for metric in metrics}

    def to_json(self) -> dict[str, Any]:
        return {metric: result.to_json() for metric, result in self.results.items()}

    @cached_property
    def shown_errors(self) -> ErrorRate:
        """The error rate whose alignments best show what went wrong."""
        suitable = ("cer", "mer") if self._is_unspaced else ("wer", "cer", "mer")
        metric = next((name for name in self.results if name in suitable), suitable[0])
        result = self.results.get(metric)
        errors = result.score if result else self._score(metric, self.pairs)
        assert isinstance(errors, ErrorRate)
        return errors

    def worst_first(self) -> list[int]:
        """The pairs that have errors, those with the most first."""
        errors = self.shown_errors.statistics[:, 1:].sum(axis=1)
        return (-errors).argsort(kind="stable")[: (errors > 0).sum()].tolist()

    def _score(self, metric: str, pairs: Pairs) -> Score:
        return score(self._references, pairs.hypotheses, metric, **self._options)

    def _result(self, metric: str, baseline: Pairs | None) -> Result:
        ours = self._score(metric, self.pairs)
        interval = confidence_interval(ours, self._blocks) if len(self._blocks) > 1 else None
        comparison = None
        if baseline:
            comparison = compare(ours, self._score(metric, baseline), self._blocks)
        return Result(ours, interval, comparison)
