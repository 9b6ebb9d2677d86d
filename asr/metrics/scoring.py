"""Scoring hypotheses against references: normalize, align, count."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TYPE_CHECKING, Any, Literal, overload

from asr.errors import AsrError
from asr.limits import SCORED_CHARACTERS
from asr.metrics import sclite
from asr.metrics.error_rate import COSTS, UNITS, ErrorRate, error_rate
from asr.metrics.translation import NAMES, TranslationScore, translation_score
from asr.text.cleaning import CleaningRules
from asr.text.normalize import Normalizer

if TYPE_CHECKING:
    import torch

Score = ErrorRate | TranslationScore
Texts = str | Iterable[str]


@overload
def score(
    references: Texts,
    hypotheses: Texts,
    metric: Literal["wer", "cer", "mer", "ser"] = ...,
    *args: Any,
    **options: Any,
) -> ErrorRate: ...
@overload
def score(
    references: Texts,
    hypotheses: Texts,
    metric: Literal["bleu", "chrf"],
    *args: Any,
    **options: Any,
) -> TranslationScore: ...
@overload
def score(
    references: Texts, hypotheses: Texts, metric: str, *args: Any, **options: Any
) -> Score: ...
def score(
    references: Texts,
    hypotheses: Texts,
    metric: str = "wer",
    normalize: str = "basic",
    device: "str | torch.device | None" = None,
    *,
    costs: str = "unit",
    fold_chinese: bool = False,
) -> Score:
    """Score each hypothesis against the reference in the same place, and pool the counts.

    wer, cer, mer and ser give an `ErrorRate`; bleu and chrf give a `TranslationScore`. Without a
    `device`, edit distances run wherever they are expected to finish first.
    """
    check_metric(metric)
    scorer = Scorer(Normalizer(normalize, fold_chinese), costs, device)
    references, hypotheses = _listed("references", references), _listed("hypotheses", hypotheses)
    if len(references) != len(hypotheses):
        raise AsrError(f"there are {len(references)} references but {len(hypotheses)} hypotheses")
    normalized = (
        scorer.normalize(references, "reference"),
        scorer.normalize(hypotheses, "hypothesis"),
    )
    return scorer.score(*normalized, metric)


@dataclass(frozen=True, slots=True)
class Scorer:
    """The two steps of `score`, so that texts are normalized once for several metrics."""

    normalizer: Normalizer
    costs: str = "unit"
    device: "str | torch.device | None" = None

    def __post_init__(self) -> None:
        _check_choice("costs", self.costs, COSTS)

    def with_cleaning(self, rules: CleaningRules) -> "Scorer":
        return replace(self, normalizer=replace(self.normalizer, cleaning=rules))

    def normalize(self, texts: list[str], role: str) -> list[str]:
        if max(map(len, texts), default=0) > SCORED_CHARACTERS:
            longest = max(texts, key=len)
            raise AsrError(
                f"{role} {texts.index(longest) + 1} is longer than the limit of "
                f"{SCORED_CHARACTERS:,} characters; score it as several utterances"
            )
        if self.costs == "sclite":
            for number, text in enumerate(texts, start=1):
                sclite.refuse_markup(text, f"{role} {number}")
        return self.normalizer.apply(texts)

    def score(self, references: list[str], hypotheses: list[str], metric: str) -> Score:
        normalizer = str(self.normalizer)
        if metric in NAMES:
            return translation_score(references, hypotheses, metric, normalizer)
        return error_rate(references, hypotheses, metric, normalizer, self.costs, self.device)


def check_metric(metric: str) -> None:
    _check_choice("metric", metric, [*UNITS, *NAMES])


def _check_choice(argument: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise AsrError(f"{argument} must be one of {', '.join(choices)}, not {value!r}")


def _listed(argument: str, texts: Texts) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not all(map(isinstance, listed, repeat(str))):
        stray = next(text for text in listed if not isinstance(text, str))
        raise AsrError(f"{argument} must be strings, not {stray!r}")
    return listed
