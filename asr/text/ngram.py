"""A backoff n-gram language model, and its estimation from sentences."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from asr import atomic
from asr.errors import AsrError

Indices = NDArray[np.int64]
LogProbs = NDArray[np.float32]

MARKERS = ("<unk>", "<s>", "</s>")  # The first symbols of every model
UNKNOWN, START, END = range(3)
ROOT = 0  # The node of the empty context
NEVER = -99 * np.log(10)  # ARPA's log probability for <s>, which is only ever a context
# Of n-grams seen 0, 1, 2 and more times, where the text is too little to estimate discounts from
FALLBACK_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)
LEAST_DISCOUNT = 0.05  # Any less would all but rule out what the text happens to lack.
STORED_ARRAYS = ("keys", "log_probs", "backoffs")


class NgramModel:
    """A trie in flat arrays. Logarithms are natural.

    Each n-gram is a node, whose key is `its context's node * len(symbols) + its last symbol`. Nodes
    are in the order of their keys: the root, a unigram for every symbol, the bigrams and so on.
    The state after a text is the node of the longest n-gram with which it ends.
    """

    def __init__(
        self, symbols: Sequence[str], keys: Indices, log_probs: LogProbs, backoffs: LogProbs
    ) -> None:
        self.symbols, self.keys, self.log_probs, self.backoffs = symbols, keys, log_probs, backoffs
        self.indices = {symbol: index for index, symbol in enumerate(symbols)}
        self.start_state, self.unigrams = 1 + START, log_probs[1 : 1 + len(symbols)]
        contexts, last = np.divmod(keys, len(symbols))
        # A node's children are from its entry here up to the next node's.
        self._children = np.bincount(contexts + 1, minlength=len(keys) + 1).cumsum()
        self._suffixes = np.zeros(len(keys), np.int64)  # The state to which each backs off
        self.order, start = 1, 1 + len(symbols)
        while start < len(keys):
            nodes = slice(start, self._children[start])
            self._suffixes[nodes] = self.advance(self._suffixes[contexts[nodes]], last[nodes])[1]
            self.order, start = self.order + 1, nodes.stop

    @classmethod
    def estimate(cls, sentences: Iterable[Sequence[str]], order: int) -> "NgramModel":
        """By interpolated modified Kneser-Ney smoothing (Chen and Goodman, 1998)."""
        sentences = list(sentences)
        if order < 1 or not sentences:
            raise AsrError("an n-gram model needs a sentence or more, and an order of 1 or more")
        symbols = [*MARKERS, *sorted(set(chain.from_iterable(sentences)).difference(MARKERS))]
        text = _encoded(sentences, {symbol: index for index, symbol in enumerate(symbols)})
        return cls(symbols, *_kneser_ney(text, len(symbols), order))

    def advance(self, states: Indices, symbols: Indices) -> tuple[LogProbs, Indices]:
        """The log probability of each symbol after its state, and the state that follows."""
        log_probs, following = np.zeros(len(states), np.float32), np.empty_like(states)
        rows = np.arange(len(states))
        while len(rows):
            wanted = states * len(self.symbols) + symbols[rows]
            nodes = np.minimum(self.keys.searchsorted(wanted), len(self.keys) - 1)
            is_missing = self.keys[nodes] != wanted
            following[rows] = nodes
            rows, states = rows[is_missing], states[is_missing]
            log_probs[rows] += self.backoffs[states]
            states = self._suffixes[states]
        return log_probs + self.log_probs[following], following

    def step(self, state: int, symbol: int) -> tuple[float, int]:
        """`advance` for one state, which is ten times as quick without arrays."""
        keys, backoff = self.keys.data, 0.0
        while True:
            first, last = self._children.item(state), self._children.item(state + 1)
            node = bisect_left(keys, wanted := state * len(self.symbols) + symbol, first, last)
            if node < last and keys[node] == wanted:
                return backoff + self.log_probs.item(node), node
            backoff, state = backoff + self.backoffs.item(state), self._suffixes.item(state)

    def distributions(self, states: Indices) -> LogProbs:
        """The log probability of every symbol after each state: (states, symbols)."""
        contexts = np.empty((self.order, len(states)), np.int64)  # The longest last
        for level in reversed(range(self.order)):
            contexts[level], states = states, self._suffixes[states]
        backoffs = self.backoffs[contexts]
        through = backoffs[::-1].cumsum(0)[::-1]  # The cost of backing off from each context too
        table = through[0, :, None] + self.unigrams
        levels, rows = (contexts != ROOT).nonzero()
        contexts, costs = contexts[levels, rows], (through - backoffs)[levels, rows]
        owners, nodes = _spread(self._children[contexts], self._children[contexts + 1])
        cells = self.keys[nodes] + ((rows - contexts) * len(self.symbols))[owners]
        # Of the n-grams that end in one symbol, the longest is written last, and stays.
        table.put(cells, self.log_probs[nodes] + costs[owners])
        return table

    def perplexity(self, sentences: Iterable[Sequence[str]]) -> float:
        """For each symbol, with the ends of sentences. One that the model lacks counts as <unk>."""
        text = _encoded(sentences, self.indices)
        positions = np.flatnonzero(text == START)
        states = np.full(len(positions), self.start_state)
        total, count = 0.0, len(text) - len(positions)
        while len(positions):
            symbols = text[positions + 1]
            log_probs, states = self.advance(states, symbols)
            total += float(log_probs.sum(dtype=np.float64))
            positions, states = positions[symbols != END] + 1, states[symbols != END]
        return float(np.exp(-total / max(count, 1)))

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in STORED_ARRAYS}
        with atomic.replacing(path) as draft:
            draft.write_bytes(safetensors.numpy.save(arrays, {"symbols": json.dumps(self.symbols)}))

    @classmethod
    def load(cls, path: Path) -> "NgramModel":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                symbols = json.loads(file.metadata()["symbols"])
                keys, log_probs, backoffs = map(file.get_tensor, STORED_ARRAYS)
            _check_trie(symbols, keys, log_probs, backoffs)
            return cls(symbols, keys, log_probs, backoffs)
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise AsrError(f"{path}: cannot be read as an n-gram model: {error}") from error


def _spread(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """For every number in these ranges: which range it is in, and the number."""
    counts = stops - starts
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) + (stops - counts.cumsum())[owners]


def _check_trie(
    symbols: Sequence[str], keys: Indices, log_probs: LogProbs, backoffs: LogProbs
) -> None:
    size = len(symbols)
    if not (
        tuple(symbols[: len(MARKERS)]) == MARKERS
        and (keys.dtype, log_probs.dtype, backoffs.dtype) == (np.int64, np.float32, np.float32)
        and keys.shape == log_probs.shape == backoffs.shape
        and np.array_equal(keys[: 1 + size], np.arange(-1, size))
        and (keys[1:] > keys[:-1]).all()
        and (keys // size < np.arange(len(keys))).all()
        and np.isfinite([log_probs, backoffs]).all()
    ):
        raise ValueError("its tables are damaged")


def _encoded(sentences: Iterable[Sequence[str]], indices: dict[str, int]) -> Indices:
    """All of the sentences in one array, each between <s> and </s>."""
    inner = {**indices, MARKERS[START]: UNKNOWN, MARKERS[END]: UNKNOWN}
    parts = ([START, *map(inner.get, sentence, repeat(UNKNOWN)), END] for sentence in sentences)
    return np.fromiter(chain.from_iterable(parts), np.int64)


def _count(text: Indices, size: int, order: int) -> list[tuple[Indices, Indices, Indices]]:
    """For each order, its n-grams' keys, their suffixes, and their counts as Kneser-Ney has them.

    Contexts and suffixes are numbered within the order below.
    """
    counts = np.bincount(text[text != START], minlength=size)
    levels = [(np.arange(size), np.zeros(size, np.int64), counts)]
    ending = text.copy()  # The n-gram of the latest order that ends at each position
    positions = np.arange(len(text))
    while len(levels) < order and len(positions := positions[text[positions] != END] + 1):
        keys, found, counts = np.unique(
            ending[positions - 1] * size + text[positions], return_inverse=True, return_counts=True
        )
        suffixes = np.empty_like(keys)
        suffixes[found], ending[positions] = ending[positions], found
        # A lower order counts the symbols that come before an n-gram. None comes before <s>.
        lower_counts = levels[-1][2]
        continuations = np.bincount(suffixes, minlength=len(lower_counts))
        np.copyto(lower_counts, continuations, where=continuations > 0)
        levels.append((keys, suffixes, counts))
    return levels


def _discounts(counts: Indices) -> NDArray[np.float64]:
    """What is taken from each of the counts of one order."""
    seen = np.bincount(counts.clip(max=5), minlength=6)[1:5]  # How many are 1, 2, 3 and 4
    discounts, times = np.array(FALLBACK_DISCOUNTS), np.arange(1, 4)
    if seen.all():
        estimates = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
        if (estimates >= LEAST_DISCOUNT).all():
            discounts[1:] = estimates
    return discounts[counts.clip(max=3)]


def _kneser_ney(text: Indices, size: int, order: int) -> tuple[Indices, LogProbs, LogProbs]:
    keys, log_probs, backoffs = [np.array([-1])], [np.zeros(1, np.float32)], []
    probs, first_context = (
        np.array([1 / (size - 1)]),
        ROOT,
    )  # Below unigrams, all but <s> are equal.
    for level_keys, suffixes, counts in _count(text, size, order):
        contexts, discounts = level_keys // size, _discounts(counts)
        totals = np.bincount(contexts, counts, len(probs))
        spared = np.bincount(contexts, discounts, len(probs))
        shares = np.divide(spared, totals, out=np.ones(len(probs)), where=totals > 0)
        keys.append(level_keys + first_context * size)
        first_context += len(probs)
        probs = (counts - discounts) / totals[contexts] + shares[contexts] * probs[suffixes]
        log_probs.append(np.log(probs).astype(np.float32))
        backoffs.append(np.log(shares).astype(np.float32))
    log_probs[1][START], backoffs[0][ROOT] = NEVER, 0
    backoffs.append(np.zeros(len(probs), np.float32))
    return np.concatenate(keys), np.concatenate(log_probs), np.concatenate(backoffs)
