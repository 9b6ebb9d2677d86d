"""Every score asked for on one test set, with how far it can be trusted and how to read it."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from asr.errors import AsrError
from asr.evaluation.pairs import Pairs
from asr.metrics.alignment import Step
from asr.metrics.bootstrap import Comparison, compare, confidence_interval
from asr.metrics.error_rate import UNITS, ErrorRate
from asr.metrics.scoring import Score, Scorer, check_metric
from asr.metrics.translation import NAMES
from asr.metrics.writing_systems import chinese_scripts, different_scripts, written_in
from asr.text.normalize import UNSPACED

if TYPE_CHECKING:
    from asr.corpus.manifest import Problem

logger = logging.getLogger(__name__)

_NAMED_IDS = 5


@dataclass(frozen=True, slots=True)
class Result:
    score: Score
    interval: tuple[float, float] | None  # None for a single utterance.
    comparison: Comparison | None

    def to_json(self) -> dict[str, Any]:
        compared = {"comparison": asdict(self.comparison)} if self.comparison else {}
        return {**self.score.to_json(), "interval": self.interval, **compared}


class Headline(NamedTuple):
    """A result in words, the same for the terminal and the report."""

    name: str
    value: str
    interval: str
    detail: str
    comparison: str


class Scorecard:
    """What `asr.score_files` and `asr.evaluate` return. Printed, it is the commands' summary.

    scores: By metric, an `ErrorRate` or a `TranslationScore`, as `asr.score` gives.
    results: By metric, the `score` with its 95% `interval` and any `comparison` with a baseline.
    references, hypotheses: The texts that were scored, in order and as they were written.
    problems: The rows that could not be used, each with its `origin`, `cause` and `detail`.
    notes: What to know before trusting the figures. They are also logged as warnings.
    """

    def __init__(
        self,
        pairs: Pairs,
        metrics: Sequence[str],
        scorer: Scorer,
        baseline: Pairs | None = None,
        problems: Sequence["Problem"] = (),
        notes: Sequence[str] = (),
    ) -> None:
        if not pairs.references:
            raise AsrError("there is no reference to score against")
        if baseline and len(pairs.references) == 1:
            raise AsrError("comparing two systems takes more than one utterance")
        self.pairs, self.scorer = pairs, scorer
        self.references = [entry.text or "" for entry in pairs.references]
        self.hypotheses = pairs.hypotheses
        self.problems = list(dict.fromkeys(problems))
        self._references = scorer.normalize(self.references, "reference")
        self._hypotheses = scorer.normalize(self.hypotheses, "hypothesis")
        self._is_unspaced = written_in(UNSPACED, self.references)

        speakers = [entry.speaker for entry in pairs.references]
        numbers = {speaker: number for number, speaker in enumerate(dict.fromkeys(speakers))}
        self.speaker_count = len(numbers) if len(numbers) > 1 and all(numbers) else None
        self._blocks = (
            [numbers[s] for s in speakers] if self.speaker_count else range(len(speakers))
        )
        others = scorer.normalize(baseline.hypotheses, "baseline hypothesis") if baseline else None
        self.results = {metric: self._result(metric, others) for metric in metrics}
        self.scores = {metric: result.score for metric, result in self.results.items()}

        self.notes = [*notes, *_missing_note("hypotheses", pairs)]
        self.notes += _missing_note("hypotheses of the baseline", baseline) + self._script_notes()
        for note in self.notes:
            logger.warning("%s", note)

    def __repr__(self) -> str:
        figures = ", ".join(f"{line.name} {line.value}" for line in self.headlines())
        return f"<{type(self).__name__}: {figures}, {counted(len(self.problems), 'problems')}>"

    def __str__(self) -> str:
        headlines, lines = self.headlines(), []
        width = max(len(line.interval) for line in headlines)
        for line in headlines:
            lines.append(f"{line.name:<4} {line.value:>7}  {line.interval:<{width}}  {line.detail}")
            if line.comparison:
                lines.append(f"{'':<5}{line.comparison}")
        return "\n".join([*lines, self.conditions()])

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {metric: result.to_json() for metric, result in self.results.items()}

    def headlines(self) -> list[Headline]:
        return [_headline(result) for result in self.results.values()]

    def conditions(self) -> str:
        """What a reader needs to know to compare these figures with others."""
        count, speakers = len(self.references), self.speaker_count
        parts = [counted(count, "utterances"), f"normalizer {self.scorer.normalizer}"]
        if rules := self.scorer.normalizer.cleaning:
            parts[-1] += f" ({rules})"
        if UNITS.keys() & self.results.keys():
            parts.append(f"{self.scorer.costs} costs")
        if count > 1:
            blocks = f"{speakers} speakers" if speakers else "utterances"
            parts.append(f"95% intervals over {blocks}")
        return ", ".join(parts)

    @cached_property
    def shown_errors(self) -> ErrorRate:
        """The error rate whose alignments best show what went wrong."""
        suitable = ("cer", "mer") if self._is_unspaced else ("wer", "cer", "mer")
        metric = next((name for name in self.results if name in suitable), suitable[0])
        errors = self.scores.get(metric) or self._score(metric, self._hypotheses)
        assert isinstance(errors, ErrorRate)
        return errors

    def alignment(self, pair: int) -> list[Step]:
        """Each step's `edit`, `reference` token and `hypothesis` token, for one utterance."""
        return self.shown_errors.alignment(pair)

    def worst_first(self) -> list[int]:
        """The indices of the utterances that have errors, those with the most first."""
        errors = self.shown_errors.statistics[:, 1:].sum(axis=1)
        return (-errors).argsort(kind="stable")[: (errors > 0).sum()].tolist()

    def _score(self, metric: str, hypotheses: list[str]) -> Score:
        return self.scorer.score(self._references, hypotheses, metric)

    def _result(self, metric: str, baseline: list[str] | None) -> Result:
        ours = self._score(metric, self._hypotheses)
        interval = confidence_interval(ours, self._blocks) if len(self._blocks) > 1 else None
        comparison = None
        if baseline:
            comparison = compare(ours, self._score(metric, baseline), self._blocks)
        return Result(ours, interval, comparison)

    def _script_notes(self) -> list[str]:
        notes = []
        if "wer" in self.results and self._is_unspaced:
            notes.append("This script has no spaces between words, so WER says little; use CER.")
        if scripts := different_scripts(self._references, self._hypotheses):
            notes.append(
                f"The scripts differ: the references are in {scripts[0]} and the hypotheses in "
                f"{scripts[1]}. Check the language and the task."
            )
        elif scripts := chinese_scripts(self._references, self._hypotheses):
            notes.append(
                f"The scripts differ: the references are in {scripts[0].title()} Chinese and the "
                f"hypotheses in {scripts[1].title()}. --fold-chinese counts the two as equal."
            )
        return notes


def checked_metrics(metrics: str | Sequence[str]) -> list[str]:
    listed = [metrics] if isinstance(metrics, str) else list(metrics)
    for metric in listed:
        check_metric(metric)
    return listed


def default_metrics(task: str) -> list[str]:
    return ["chrf", "bleu"] if task == "translate" else ["wer", "cer"]


def counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def _missing_note(what: str, pairs: Pairs | None) -> list[str]:
    if not pairs or not pairs.missing:
        return []
    listed = ", ".join(pairs.missing[:_NAMED_IDS]) + ", ..." * (len(pairs.missing) > _NAMED_IDS)
    return [f"Missing {what} ({len(pairs.missing)}), counted as deletions: {listed}"]


def _headline(result: Result) -> Headline:
    score = result.score
    if isinstance(score, ErrorRate):
        name, value, form = score.metric.upper(), score.rate, ".2%"
        detail = f"{score.errors:,} / {counted(score.reference_length, UNITS[score.metric])}"
        if score.metric != "ser":
            detail += f": {score.substitutions:,} sub, {score.deletions:,} del"
            detail += f", {score.insertions:,} ins"
    else:
        name, value, form, detail = NAMES[score.metric], score.score, ".2f", score.signature

    def span(interval: tuple[float, float] | None) -> str:
        return f"[{interval[0]:{form}}, {interval[1]:{form}}]" if interval else ""

    comparison = ""
    if paired := result.comparison:
        comparison = (
            f"{paired.difference:+{form}} {span(paired.interval)} "
            f"from the baseline's {paired.baseline:{form}}, p = {paired.p_value:.3f}"
        )
    return Headline(name, f"{value:{form}}", span(result.interval), detail, comparison)
