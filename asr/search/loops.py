"""Telling a decoder that is going round in circles from a speaker who repeats a word."""

from collections.abc import Sequence

# A loop is one run of tokens, said this many times over and for this many tokens.
LOOP_ROUNDS, LOOP_TOKENS = 3, 24
LONGEST_PERIOD = 64


def looping_tail(tokens: Sequence[int]) -> int:
    """How many of the last tokens only repeat those before them. 0 if there is no loop."""
    for period in range(1, min(LONGEST_PERIOD, len(tokens) // LOOP_ROUNDS) + 1):
        repeated = 0
        while period + repeated < len(tokens) and tokens[~repeated] == tokens[~repeated - period]:
            repeated += 1
        if repeated + period >= max(LOOP_TOKENS, LOOP_ROUNDS * period):
            return repeated
    return 0
