"""Shallow fusion: an n-gram language model's say in the search."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asr.search.beam import SearchOptions
from asr.text.ngram import END, UNKNOWN, NgramModel


class NgramScorer:
    """The weighted log probability of the text, and a bonus for each of its tokens."""

    def __init__(
        self,
        model: NgramModel,
        pieces: Sequence[str],
        end: int,
        utterances: int,
        options: SearchOptions,
    ) -> None:
        """`pieces` are the text of each token."""
        self.model, self.weight = model, options.lm_weight
        self.symbols = np.array([model.indices.get(piece, UNKNOWN) for piece in pieces])
        self.bonuses = np.full(len(pieces), options.insertion_bonus, np.float32)
        self.symbols[end], self.bonuses[end] = END, 0
        self.states = np.full((utterances, options.beams), model.start_state)
        self.totals = np.zeros(self.states.shape, np.float32)

    def scores(self, written: Tensor) -> Tensor:
        states, rows = np.unique(self.states, return_inverse=True)
        gains = self.weight * self.model.distributions(states).take(self.symbols, 1) + self.bonuses
        self.candidates = gains[rows.reshape(self.states.shape)]
        self.candidates += self.totals[..., None]
        return torch.from_numpy(self.candidates).to(written.device)

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        beams, chosen = parents.cpu().numpy(), tokens.cpu().numpy()
        utterances = np.arange(len(beams))[:, None]
        self.totals = self.candidates[utterances, beams, chosen]
        states = self.states[utterances, beams].ravel()
        self.states = self.model.advance(states, self.symbols[chosen].ravel())[1].reshape(
            beams.shape
        )

    def select_utterances(self, indices: list[int]) -> None:
        self.states, self.totals = self.states[indices], self.totals[indices]
