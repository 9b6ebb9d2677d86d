"""Those who have a say in which token comes next. A search weighs any number of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from asr.backends import cuda
from asr.model.decoder import Decoder
from asr.model.state import DecoderState, StaticState

# Changes logits, (rows, vocabulary), in place, given the tokens written so far, (rows, length).
LogitFilter = Callable[[Tensor, Tensor], None]


class Scorer(Protocol):
    """Follows the beams of a batch. Its tensors start with (utterances, beams)."""

    def scores(self, written: Tensor) -> Tensor:
        """The log score of each whole hypothesis plus each token: (utterances, beams, vocabulary).

        The search may overwrite those of hypotheses that have ended.
        """

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        """Each beam becomes beam `parents` of its utterance plus `tokens`."""

    def select_utterances(self, indices: list[int]) -> None:
        """Go on with only these utterances."""


class PartialScorer(Protocol):
    """One that is too slow for the whole vocabulary. It has its say after the others."""

    def added_to(self, scores: Tensor) -> Tensor:
        """Their scores plus its own for their best tokens. The rest are ruled out."""

    def extend(self, parents: Tensor, tokens: Tensor) -> None: ...

    def select_utterances(self, indices: list[int]) -> None: ...

    def ending_scores(self, index: int) -> list[float]:
        """What each beam of an utterance gains by ending, for a search with no end token."""


class BanTokens:
    def __init__(self, tokens: Sequence[int], device: torch.device, *, only_first: bool = False):
        self.tokens = torch.tensor(tokens, dtype=torch.long, device=device)
        self.only_first = only_first

    def __call__(self, logits: Tensor, written: Tensor) -> None:
        if not (self.only_first and written.shape[1]):
            logits.index_fill_(1, self.tokens, -torch.inf)


class DecoderScorer:
    """The attention decoder's log probability of the text after its prompt."""

    def __init__(
        self,
        decoder: Decoder,
        state: DecoderState,
        prompts: Tensor,
        beams: int,
        most_tokens: int,
        filters: Sequence[LogitFilter] = (),
        *,
        keeps_queries: bool = False,
    ) -> None:
        """`prompts` are (utterances, tokens). The queries that it may keep give token times."""
        self.decoder, self.state, self.filters = decoder, state, filters
        self.unread = prompts.repeat_interleave(beams, dim=0)
        rows, self.prompt_length = self.unread.shape
        self.capacity = self.prompt_length + most_tokens
        state.reserve(rows, self.capacity)
        if keeps_queries:
            state.keep_queries(rows, self.capacity)
        self.next_logits: Callable[[Tensor, DecoderState], Tensor] = decoder.next_logits
        self.totals = torch.zeros(len(prompts), beams, device=prompts.device)
        self.log_probs = self.totals.new_zeros(len(prompts), beams, 0)  # Of each token
        # The row of the state from which each beam grew, until the state has been told
        self.rows: Tensor | None = None

    def scores(self, written: Tensor) -> Tensor:
        state = self.state
        if self.rows is not None:
            self.unread = written[:, :, -1].reshape(-1, 1)
            if self.rows.shape[1] > 1:
                state.select(self.rows.flatten())
        logits = self.next_logits(self.unread, state)
        is_first = state.length == self.prompt_length < self.capacity - 1
        if is_first and cuda.can_capture(logits.device):
            self.next_logits = GraphedSteps(self.decoder, state)
        for rule in self.filters:
            rule(logits, written.flatten(0, 1))
        log_probs = logits.log_softmax(1).view(*self.totals.shape, -1)
        self.candidates = log_probs.add_(self.totals[..., None])
        return self.candidates

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        count, beams = parents.shape
        utterances = torch.arange(count, device=parents.device)[:, None]
        lineage = ... if beams == 1 else (utterances, parents)  # A lone beam is its own parent.
        before, self.totals = self.totals[lineage], self.candidates[utterances, parents, tokens]
        gained = (self.totals - before)[..., None]
        self.log_probs = torch.cat([self.log_probs[lineage], gained], dim=2)
        self.rows = utterances * beams + parents

    def select_utterances(self, indices: list[int]) -> None:
        assert self.rows is not None
        kept = torch.tensor(indices, device=self.rows.device)
        self.totals, self.log_probs = self.totals[kept], self.log_probs[kept]
        self.state.select_utterances(indices)
        self.state.select(self.rows[kept].flatten())
        self.rows = torch.arange(self.totals.numel(), device=kept.device).view_as(self.totals)

    def traces(self, utterances: Tensor, beams: Tensor) -> tuple[list[list[float]], Tensor | None]:
        """For these hypotheses, each token's probability and (layers, them, tokens, width)."""
        assert self.rows is not None
        queries = self.state.queries
        if queries is not None:
            choosing = slice(self.prompt_length - 1, self.state.length)
            queries = queries[:, self.rows[utterances, beams], choosing]
        return self.log_probs[utterances, beams].exp().tolist(), queries


class GraphedSteps:
    """Stands in for `decoder.next_logits`, one token at a time, on the tensors of one state.

    A search keeps its live rows at the front of those tensors. The graph steps them all.
    """

    def __init__(self, decoder: Decoder, state: DecoderState) -> None:
        assert state.cache is not None
        _, _, rows, _, capacity, _ = state.cache.shape
        device = state.cache.device
        state.cache[:, :, :, :, state.length :] = 0  # Whatever is hidden must still be finite.
        position = torch.tensor([state.length - 1], device=device)
        self.static = StaticState(**vars(state))
        self.static.length, self.static.positions = capacity, position
        self.tokens = torch.zeros(rows, 1, dtype=torch.long, device=device)
        self.replay = cuda.capture(lambda: decoder.next_logits(self.tokens, self.static), device)
        position -= 1  # Undoes the step that ran before the capture.

    def __call__(self, tokens: Tensor, state: DecoderState) -> Tensor:
        self.tokens[: len(tokens)] = tokens
        state.length += 1
        return self.replay()[: len(tokens)]


class Hotwords:
    """Contextual biasing: a bonus for each token that carries a phrase on.

    It is taken back if the phrase is left unfinished.
    """

    # In log probability: enough to settle a doubt, and too little to overrule what is heard.
    BONUS = 1.0

    class Match(NamedTuple):
        begun: tuple[int, ...] = ()  # The longest end of the text with which a phrase starts
        earned: float = 0.0  # By finished phrases
        pending: float = 0.0  # By the phrase that is under way

    def __init__(self, phrases: Sequence[Sequence[int]], blank: int | None = None) -> None:
        """A transducer's `blank` leaves a phrase as it stands."""
        self.blank = blank
        self.phrases = set(map(tuple, phrases))
        self.following: dict[tuple[int, ...], set[int]] = {phrase: set() for phrase in self.phrases}
        for phrase in self.phrases:
            for length in range(1, len(phrase)):
                self.following.setdefault(phrase[:length], set()).add(phrase[length])

    def after(self, match: Match, token: int) -> Match:
        if token == self.blank:
            return match
        text = (*match.begun, token)
        begun = next((text[n:] for n in range(len(text)) if text[n:] in self.following), ())
        if len(begun) <= 1:  # A first token earns nothing, as it is no sign of the phrase.
            return self.Match(begun, match.earned)
        pending = match.pending + self.BONUS if begun == text else self.BONUS * (len(begun) - 1)
        if begun in self.phrases:
            return self.Match(begun, match.earned + pending)
        return self.Match(begun, match.earned, pending)

    def bonuses(self, match: Match) -> dict[int, float]:
        """The whole bonus after each token that carries a phrase on. Any other leaves `earned`."""
        ends = (match.begun[start:] for start in range(len(match.begun)))
        tokens = set().union(*(self.following.get(end, ()) for end in ends))
        if self.blank is not None:
            tokens.add(self.blank)
        return {token: sum(self.after(match, token)[1:]) for token in tokens}


class HotwordScorer:
    def __init__(self, hotwords: Hotwords, utterances: int, beams: int, vocabulary: int) -> None:
        self.hotwords, self.vocabulary = hotwords, vocabulary
        self.matches = [[Hotwords.Match()] * beams for _ in range(utterances)]

    def scores(self, written: Tensor) -> Tensor:
        scores = np.empty((*written.shape[:2], self.vocabulary), np.float32)
        for rows, matches in zip(scores, self.matches, strict=True):
            for row, match in zip(rows, matches, strict=True):
                bonuses = self.hotwords.bonuses(match)
                row[:] = match.earned
                row[list(bonuses)] = list(bonuses.values())
        return torch.from_numpy(scores).to(written.device)

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        self.matches = [
            [self.hotwords.after(matches[parent], token) for parent, token in steps]
            for matches, steps in zip(
                self.matches, torch.stack([parents, tokens], 2).tolist(), strict=True
            )
        ]

    def select_utterances(self, indices: list[int]) -> None:
        self.matches = [self.matches[index] for index in indices]
