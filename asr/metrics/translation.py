"""BLEU and chrF, through sacrebleu."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from asr.errors import AsrError
from asr.metrics.counts import Integers
from asr.metrics.writing_systems import written_in
from asr.text.normalize import HAN, KANA, UNSPACED

if TYPE_CHECKING:
    from sacrebleu.metrics.base import Metric

NAMES = {"bleu": "BLEU", "chrf": "chrF"}
# sacrebleu holds the n-grams of all the references that it is given, at about 40 kB a sentence.
CHUNK_PAIRS = 64


@dataclass(frozen=True, slots=True)
class TranslationScore:
    metric: str
    score: float  # From 0 to 100.
    normalizer: str
    signature: str
    statistics: Integers = field(repr=False, compare=False)  # The n-gram counts of each pair.
    scorer: "Metric" = field(repr=False, compare=False)

    def value_of(self, totals: Integers) -> float:
        """The score of any sum of rows of `statistics`."""
        return _score_of(self.scorer, totals)

    def to_json(self) -> dict[str, Any]:
        return {"score": self.score, "normalizer": self.normalizer, "signature": self.signature}


def translation_score(
    references: list[str], hypotheses: list[str], metric: str, normalizer: str
) -> TranslationScore:
    """Score texts that `normalizer` has been applied to."""
    from sacrebleu.metrics import BLEU, CHRF

    if not references:
        raise AsrError(f"{NAMES[metric]} needs at least one pair of texts")
    scorer = BLEU(tokenize=_tokenizer_for(references)) if metric == "bleu" else CHRF()
    statistics = _statistics(scorer, references, hypotheses)
    score = _score_of(scorer, statistics.sum(axis=0))
    signature = str(scorer.get_signature())
    return TranslationScore(metric, score, normalizer, signature, statistics, scorer)


def _statistics(scorer: "Metric", references: list[str], hypotheses: list[str]) -> Integers:
    """Resampling needs each pair's counts. sacrebleu's own significance tests get them this way."""
    rows = []
    for first in range(0, len(references), CHUNK_PAIRS):
        chunk = slice(first, first + CHUNK_PAIRS)
        rows += scorer._extract_corpus_statistics(hypotheses[chunk], [references[chunk]])
    return np.array(rows, np.int64)


def _score_of(scorer: "Metric", totals: Integers) -> float:
    return float(scorer._compute_score_from_stats(totals.tolist()).score)


def _tokenizer_for(references: list[str]) -> str:
    if written_in(KANA, references):
        return "ja-mecab" if find_spec("MeCab") and find_spec("ipadic") else "char"
    if written_in(HAN, references):
        return "zh"
    return "char" if written_in(UNSPACED, references) else "13a"
