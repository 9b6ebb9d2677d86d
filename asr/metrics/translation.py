"""BLEU and chrF. The tokenizers and formulas are sacrebleu's, and the n-grams are counted here."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from asr.errors import AsrError
from asr.metrics.counts import Integers, lengths_of
from asr.metrics.ngram_matches import clipped_matches
from asr.metrics.writing_systems import written_in
from asr.text.normalize import HAN, KANA, UNSPACED

if TYPE_CHECKING:
    from sacrebleu.metrics.base import Metric

NAMES = {"bleu": "BLEU", "chrf": "chrF"}
BLEU_ORDERS, CHRF_ORDERS = 4, 6
CHUNK_CHARACTERS = 1 << 15  # Are counted at once, which keeps their arrays in the cache
CACHED_WORDS = 1 << 17
# The stretches that a tokenizer splits alike whatever their neighbours, so each is split only once
_WORDS: dict[str, Callable[[str], list[str]]] = {
    "13a": str.split,
    "char": re.compile(r"\S").findall,
    "zh": re.compile(r"[一-龥]|[^\s一-龥]+").findall,
}
# 13a joins hyphenated lines, and zh leaves a number at a text's edge with its stop or comma.
_SPANS_WORDS = {"13a": re.compile("\n"), "zh": re.compile(r"^\s*[.,]|[0-9][.,]\s*$")}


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
    scorer: Metric
    count: Callable[[list[str]], Integers]
    if metric == "bleu":
        scorer = bleu = BLEU(tokenize=(name := _tokenizer_for(references)))
        count = partial(_bleu_statistics, tokenize=_word_by_word(bleu.tokenizer, name))
    else:
        scorer, count = CHRF(), _chrf_statistics
    scorer.num_refs = 1  # For its signature
    chunk_of = np.cumsum(lengths_of(references) + lengths_of(hypotheses)) // CHUNK_CHARACTERS
    chunks = pairwise(np.flatnonzero(np.diff(chunk_of, prepend=-1, append=-1)))
    statistics = np.vstack([count(references[i:j] + hypotheses[i:j]) for i, j in chunks])
    score = _score_of(scorer, statistics.sum(axis=0))
    signature = str(scorer.get_signature())
    return TranslationScore(metric, score, normalizer, signature, statistics, scorer)


def _chrf_statistics(texts: list[str]) -> Integers:
    """For references and then their hypotheses, a row for each pair as sacrebleu has it."""
    texts = ["".join(text.split()) for text in texts]
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    lengths = lengths_of(texts).reshape(2, -1)
    in_reference, in_hypothesis = _ngram_counts(lengths, CHRF_ORDERS)
    matches = clipped_matches(codes.astype(np.int64), lengths, CHRF_ORDERS)
    columns = in_hypothesis * (in_reference > 0), in_reference, matches
    return np.stack(columns, axis=2).reshape(len(matches), -1)


def _bleu_statistics(texts: list[str], tokenize: Callable[[str], list[str]]) -> Integers:
    """The same for BLEU."""
    split = list(map(tokenize, texts))
    tokens = list(chain.from_iterable(split))
    ids = dict(zip(tokens, range(len(tokens)), strict=True))
    lengths = np.array(list(map(len, split))).reshape(2, -1)
    codes = np.fromiter(map(ids.__getitem__, tokens), np.int64, len(tokens))
    matches = clipped_matches(codes, lengths, BLEU_ORDERS)
    return np.hstack([lengths[::-1].T, matches, _ngram_counts(lengths[1], BLEU_ORDERS)])


def _ngram_counts(lengths: Integers, orders: int) -> Integers:
    return np.maximum(lengths[..., None] - np.arange(orders), 0)


def _word_by_word(tokenizer: Callable[[str], str], name: str) -> Callable[[str], list[str]]:
    """What the tokenizer makes of a text, with its rules run once for each distinct word."""
    words_of, spans_words = _WORDS.get(name), _SPANS_WORDS.get(name)

    @lru_cache(CACHED_WORDS)
    def tokens_of(word: str) -> list[str]:
        if word.isascii() and word.isalpha():
            return [word]
        return tokenizer(f"a {word} a").split()[1:-1]

    def tokenize(text: str) -> list[str]:
        if words_of is None or (spans_words and spans_words.search(text)):
            return tokenizer(text.rstrip()).split()
        return list(chain.from_iterable(map(tokens_of, words_of(text))))

    return tokenize


def _score_of(scorer: "Metric", totals: Integers) -> float:
    return float(scorer._compute_score_from_stats(totals.tolist()).score)


def _tokenizer_for(references: list[str]) -> str:
    if written_in(KANA, references):
        return "ja-mecab" if find_spec("MeCab") and find_spec("ipadic") else "char"
    if written_in(HAN, references):
        return "zh"
    return "char" if written_in(UNSPACED, references) else "13a"
