"""Word, character, mixed and sentence error rates."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from asr.metrics import placement, sclite
from asr.metrics.alignment import Costs, Step, align
from asr.metrics.counts import ErrorCounts, Integers
from asr.metrics.writing_systems import space_out_han_and_kana

if TYPE_CHECKING:
    import torch

UNITS = {"wer": "words", "cer": "characters", "mer": "tokens", "ser": "sentences"}
# Of two alignments with the fewest errors, unit costs prefer the one with more hits.
COSTS = {"unit": Costs(gap=1 << 32, substitution=(1 << 32) + 1), "sclite": sclite.COSTS}


@dataclass(frozen=True, slots=True)
class ErrorRate(ErrorCounts):
    """The counts summed over a corpus, and what they were made from."""

    metric: str
    normalizer: str
    costs: str
    statistics: Integers = field(repr=False, compare=False)  # The counts of each pair.
    references: list[str] = field(repr=False, compare=False)
    hypotheses: list[str] = field(repr=False, compare=False)

    def value_of(self, totals: Integers) -> float:
        """The rate of any sum of rows of `statistics`."""
        return ErrorCounts(*totals.tolist()).rate

    def counts_of(self, pairs: int | list[int]) -> ErrorCounts:
        return ErrorCounts(*self.statistics[pairs].reshape(-1, 4).sum(axis=0).tolist())

    def alignment(self, pair: int) -> list[Step]:
        texts = self.references[pair], self.hypotheses[pair]
        reference, hypothesis = (text if self.metric == "cer" else text.split() for text in texts)
        return align(reference, hypothesis, COSTS[self.costs], self.counts_of(pair))

    def to_json(self) -> dict[str, Any]:
        counts = ErrorCounts(self.hits, self.substitutions, self.deletions, self.insertions)
        settings = {"normalizer": self.normalizer, "costs": self.costs}
        return {"rate": self.rate, **asdict(counts), **settings}


def error_rate(
    references: list[str],
    hypotheses: list[str],
    metric: str,
    normalizer: str,
    costs: str,
    device: "str | torch.device | None",
) -> ErrorRate:
    """Score texts that `normalizer` has been applied to."""
    by_word = metric != "cer"
    if metric == "mer":
        references = list(map(space_out_han_and_kana, references))
        hypotheses = list(map(space_out_han_and_kana, hypotheses))
    if costs == "sclite":
        references = list(map(sclite.fold_case, references))
        hypotheses = list(map(sclite.fold_case, hypotheses))

    if metric == "ser":
        table = _count_sentences(references, hypotheses)
    elif costs == "sclite":
        table = sclite.count_edits(references, hypotheses, by_word)
    else:
        table = placement.count_edits(references, hypotheses, by_word, device)
    hits, substitutions, deletions, insertions = table.sum(axis=0).tolist()
    totals = hits, substitutions, deletions, insertions
    return ErrorRate(*totals, metric, normalizer, costs, table, references, hypotheses)


def _count_sentences(references: list[str], hypotheses: list[str]) -> Integers:
    """A sentence with any wrong word is one substitution, and any other is one hit."""
    pairs = zip(references, hypotheses, strict=True)
    is_wrong = np.array(
        [reference.split() != hypothesis.split() for reference, hypothesis in pairs], np.int64
    )
    return np.eye(4, dtype=np.int64)[is_wrong]
