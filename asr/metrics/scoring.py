"""Scoring hypotheses against references: normalize, align, count."""

from collections.abc import Collection, Iterable
from itertools import repeat
from typing import TYPE_CHECKING, Any, Literal, overload

from asr.errors import AsrError
from asr.metrics import sclite
from asr.metrics.error_rate import COSTS, UNITS, ErrorRate, error_rate
from asr.metrics.translation import NAMES, TranslationScore, translation_score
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
    _check_choice("metric", metric, [*UNITS, *NAMES])
    _check_choice("costs", costs, COSTS)
    normalizer = Normalizer(normalize, fold_chinese)
    said, heard = _listed("references", references), _listed("hypotheses", hypotheses)
    if len(said) != len(heard):
        raise AsrError(f"there are {len(said)} references but {len(heard)} hypotheses")
    if costs == "sclite":
        for number, (reference, hypothesis) in enumerate(zip(said, heard, strict=True), start=1):
            sclite.refuse_markup(reference, f"reference {number}")
            sclite.refuse_markup(hypothesis, f"hypothesis {number}")

    said, heard = normalizer.apply(said), normalizer.apply(heard)
    if metric in NAMES:
        return translation_score(said, heard, metric, str(normalizer))
    return error_rate(said, heard, metric, str(normalizer), costs, device)


def _check_choice(argument: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise AsrError(f"{argument} must be one of {', '.join(choices)}, not {value!r}")


def _listed(argument: str, texts: Texts) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not all(map(isinstance, listed, repeat(str))):
        stray = next(text for text in listed if not isinstance(text, str))
        raise AsrError(f"{argument} must be strings, not {stray!r}")
    return listed
