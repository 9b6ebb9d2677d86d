"""How many n-grams each hypothesis shares with its reference, for many pairs at once."""

import numpy as np

from asr.metrics.counts import Integers


def clipped_matches(tokens: Integers, lengths: Integers, orders: int) -> Integers:
    """(pairs, orders). An n-gram counts as often as it comes in whichever text has fewer of it.

    `tokens` are all references end to end, and then all hypotheses. `lengths` are (2, pairs).
    """
    pairs, counts = lengths.shape[1], lengths.ravel()
    matches = np.zeros((pairs, orders), np.int64)
    # A text's end is a token that no text of the other side has.
    ends, first_hypothesis = counts.cumsum(), counts[:pairs].sum() + pairs
    tokens = np.insert(tokens + 2, ends, np.repeat([0, 1], pairs))
    vocabulary_size = tokens.max() + 1
    pair_of = np.repeat(np.tile(np.arange(pairs), 2), counts + 1)
    # Where each n-gram ends, and a number for what came before that in its pair
    positions, prefixes = np.arange(len(tokens)), pair_of
    for order in range(orders):
        if not len(positions):
            break
        ngrams = prefixes * vocabulary_size + tokens[positions]
        by_ngram = ngrams.argsort()
        ngrams, positions = ngrams[by_ngram], positions[by_ngram]
        starts = np.flatnonzero(np.diff(ngrams, prepend=-1))
        in_both = np.diff(starts, append=len(ngrams))
        in_hypothesis = np.add.reduceat(positions >= first_hypothesis, starts)
        clipped = np.minimum(in_hypothesis, in_both - in_hypothesis)
        matches[:, order] = np.bincount(pair_of[positions[starts]], clipped, pairs)
        # Only an n-gram that matches can be the start of a longer one that does.
        shared = np.flatnonzero(clipped)
        positions = positions[np.repeat(clipped > 0, in_both)] + 1
        prefixes = np.repeat(shared, in_both[shared])
    return matches
