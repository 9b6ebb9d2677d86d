"""Rules about which token may come next."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# Changes logits, (rows, vocabulary), in place, given the tokens written so far, (rows, length).
LogitFilter = Callable[[Tensor, Tensor], None]


class BanTokens:
    def __init__(self, tokens: Sequence[int], device: torch.device, *, only_first: bool = False):
        self.tokens = torch.tensor(tokens, dtype=torch.long, device=device)
        self.only_first = only_first

    def __call__(self, logits: Tensor, written: Tensor) -> None:
        if not (self.only_first and written.shape[1]):
            logits.index_fill_(1, self.tokens, -torch.inf)


class FavourPhrases:
    """Once a phrase has been begun, makes its next token likelier."""

    # In log probability: enough to settle a doubt, and too little to overrule what is heard.
    BONUS = 2.0

    def __init__(self, phrases: Sequence[Sequence[int]]) -> None:
        self.following: defaultdict[tuple[int, ...], set[int]] = defaultdict(set)
        for phrase in phrases:
            for length in range(1, len(phrase)):
                self.following[tuple(phrase[:length])].add(phrase[length])
        self.longest = max(map(len, phrases))

    def __call__(self, logits: Tensor, written: Tensor) -> None:
        rows: list[int] = []
        tokens: list[int] = []
        for row, recent in enumerate(written[:, -self.longest :].tolist()):
            starts = (tuple(recent[start:]) for start in range(len(recent)))
            favoured = set().union(*(self.following.get(start, ()) for start in starts))
            rows += [row] * len(favoured)
            tokens += favoured
        logits[rows, tokens] += self.BONUS
