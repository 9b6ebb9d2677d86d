"""Shallow fusion: an n-gram language model's say in the search."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asr.search.beam import SearchOptions
from asr.text.language_model import LanguageModel, Prefix
from asr.text.ngram import END, UNKNOWN, Indices, NgramModel
from asr.text.tokenizer import Tokenizer

# A beam's text is read with so many next tokens, if they are this near the best in log probability.
CANDIDATES, CANDIDATE_MARGIN = 16, 12.0
CACHED_CANDIDATES, CACHED_PIECES = 10_000, 10_000
MOST_UNREAD_TOKENS = 8


class NgramScorer:
    """The weighted log probability of the text, and a bonus for each of its tokens."""

    def __init__(
        self,
        model: NgramModel,
        pieces: Sequence[str],
        end: int,
        utterances: int,
        options: SearchOptions,
        *,
        has_blanks: bool = False,
    ) -> None:
        """`pieces` are the text of each token. A transducer's blank leaves a text as it stands."""
        self.model, self.weight = model, options.lm_weight
        self.blank = end if has_blanks else None
        self.symbols = np.array([model.indices.get(piece, UNKNOWN) for piece in pieces])
        self.bonuses = np.full(len(pieces), options.insertion_bonus, np.float32)
        self.symbols[end], self.bonuses[end] = END, 0
        self.states: Indices = np.full((utterances, options.beams), model.start_state)
        self.totals = np.zeros(self.states.shape, np.float32)

    def scores(self, written: Tensor) -> Tensor:
        states, rows = np.unique(self.states, return_inverse=True)
        gains = self.weight * self.model.distributions(states).take(self.symbols, 1) + self.bonuses
        if self.blank is not None:
            gains[:, self.blank] = 0
        self.candidates = gains[rows.reshape(self.states.shape)]
        self.candidates += self.totals[..., None]
        return torch.from_numpy(self.candidates).to(written.device)

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        beams, chosen = parents.cpu().numpy(), tokens.cpu().numpy()
        utterances = np.arange(len(beams))[:, None]
        if self.blank is None:  # A transducer's beams keep their own totals.
            self.totals = self.candidates[utterances, beams, chosen]
        states = self.states[utterances, beams].ravel()
        _, following = self.model.advance(states, self.symbols[chosen].ravel())
        self.states = np.where(chosen.ravel() == self.blank, states, following).reshape(beams.shape)

    def select_utterances(self, indices: list[int]) -> None:
        self.states, self.totals = self.states[indices], self.totals[indices]


class TextScorer:
    """The same for a language model whose symbols are not the tokens, such as one of words.

    Each candidate's text has to be read, so this scores only the few that the others favour.
    """

    class Beam(NamedTuple):
        prefix: Prefix
        unread: tuple[int, ...] = ()  # The latest tokens, if they are not yet a whole character
        score: float = 0.0

    def __init__(
        self,
        model: LanguageModel,
        tokenizer: Tokenizer,
        utterances: int,
        options: SearchOptions,
        *,
        has_blanks: bool = False,
    ) -> None:
        """With blanks, as from a transducer, the end token leaves a text as it stands."""
        self.model, self.options, self.has_blanks = model, options, has_blanks
        self.end, self.pieces = tokenizer.end, lru_cache(CACHED_PIECES)(tokenizer.pieces)
        self.beams = [[self.Beam(model.start)] * options.beams for _ in range(utterances)]
        self.candidates: dict[tuple[TextScorer.Beam, int], TextScorer.Beam] = {}

    def added_to(self, scores: Tensor) -> Tensor:
        best, tokens = scores.topk(min(max(CANDIDATES, self.options.beams), scores.shape[2]))
        is_likely = best > best[..., :1] - CANDIDATE_MARGIN
        if len(self.candidates) > CACHED_CANDIDATES:
            self.candidates.clear()
        wanted = torch.cat([is_likely.nonzero()[:, :2], tokens[is_likely][:, None]], 1).tolist()
        own = [self._after(self.beams[row][beam], token).score for row, beam, token in wanted]
        added = torch.full_like(best, -torch.inf).masked_scatter_(is_likely, best.new_tensor(own))
        return torch.full_like(scores, -torch.inf).scatter_(2, tokens, best + added)

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        steps = torch.stack([parents, tokens], 2).tolist()
        self.beams = [
            [self._after(beams[parent], token) for parent, token in row]
            for beams, row in zip(self.beams, steps, strict=True)
        ]

    def select_utterances(self, indices: list[int]) -> None:
        self.beams = [self.beams[index] for index in indices]

    def ending_scores(self, index: int) -> list[float]:
        return [self._score(self.model.ended(b.prefix)) - b.score for b in self.beams[index]]

    def _after(self, beam: Beam, token: int) -> Beam:
        if token == self.end and self.has_blanks:
            return beam
        if (following := self.candidates.get((beam, token))) is None:
            following = self.candidates[beam, token] = self._read(beam, token)
        return following

    def _read(self, beam: Beam, token: int) -> Beam:
        if token == self.end:
            return beam._replace(score=self._score(self.model.ended(beam.prefix)))
        tokens = (*beam.unread[-MOST_UNREAD_TOKENS:], token)
        if not (text := self.pieces(tokens)[-1]):
            return beam._replace(unread=tokens)
        prefix = self.model.extended(beam.prefix, text)
        return self.Beam(prefix, (), self._score(self.model.look_ahead(prefix)))

    def _score(self, prefix: Prefix) -> float:
        options = self.options
        return options.lm_weight * prefix.log_prob + options.insertion_bonus * prefix.length
