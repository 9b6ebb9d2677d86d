"""The one search. Greedy search is a beam of one, and sampling is a beam of one chosen by lot."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from torch import Tensor

from asr import limits
from asr.config import Amount, Range, Share
from asr.search.scorers import DecoderScorer, PartialScorer, Scorer

GPU_CHECK_STEPS, LOOP_CHECK_STEPS = 8, 16
# A loop is one run of tokens, said this many times over and for this many tokens.
LOOP_ROUNDS, LOOP_TOKENS = 3, 24
LONGEST_PERIOD = 64
# With an insertion bonus scores can rise, so a beam this many bonuses behind may yet win.
CATCH_UP_BONUSES = 4

BeamCount = Annotated[int, Range(1, limits.BEAM_SIZE)]


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    beam_size: BeamCount = 1
    n_best: BeamCount = 1
    ctc_weight: Share = 0.0
    length_penalty: float = 0.0
    lm_weight: Amount = 0.0
    insertion_bonus: float = 0.0
    temperature: Amount = 0.0
    seed: Annotated[int, Range(0, limits.SEED)] = 0

    @property
    def beams(self) -> int:
        return 1 if self.temperature else max(self.beam_size, self.n_best)


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # Without the prompt and the end token
    score: float  # The weighted sum of the scorers' log probabilities
    ended: bool = True  # False if it was stopped at its length limit
    probabilities: Sequence[float] = ()  # For each token, by a decoder or a transducer
    # A decoder's cross-attention queries as it chose each token and the end: (layers, tokens + 1,
    # width)
    queries: Tensor | None = None
    spans: Sequence[tuple[int, int]] = ()  # A transducer's start and end frames for each token
    prediction: tuple[Tensor, Tensor] | None = None  # Its prediction network's output and state

    def without_loop(self) -> "Hypothesis":
        count = len(self.tokens) - looping_tail(self.tokens)
        return replace(
            self,
            tokens=self.tokens[:count],
            probabilities=self.probabilities[:count],
            queries=None if self.queries is None else self.queries[:, : count + 1],
        )


@torch.inference_mode()
def search(
    scorers: Sequence[tuple[Scorer, float]],
    token_limits: Tensor,
    end: int,
    options: SearchOptions,
    partial: PartialScorer | None = None,
    *,
    stops_loops: bool = False,
) -> list[list[Hypothesis]]:
    """The n-best list of each utterance, by the scorers with their weights.

    `token_limits`, on the scorers' device, include the end token. With `stops_loops`, a loop is cut
    short as if it had reached its limit. Finished utterances leave the batch.
    """
    beams = Beams(scorers, token_limits, end, options, partial)
    results: dict[int, list[Hypothesis]] = {}
    while True:
        beams.extend()
        done = beams.finished(stops_loops)
        if any(done):
            results |= beams.n_best([index for index, is_done in enumerate(done) if is_done])
            if all(done):
                return [results[utterance] for utterance in range(len(results))]
            beams.select_utterances(closing_gaps(done))


def sample(scores: Tensor, temperature: float, generator: torch.Generator) -> Tensor:
    """A token for each of (utterances, 1, vocabulary): by lot, or at temperature 0 the best."""
    if not temperature:
        # numpy finds a maximum's index ten times as fast as torch does on a CPU.
        return torch.as_tensor((scores.numpy() if scores.is_cpu else scores).argmax(2))
    # One draw serves the whole batch, so that a clip's text ignores its batch mates.
    draw = 1 - float(torch.rand((), generator=generator))
    cumulative = (scores / temperature).softmax(2).cumsum(2)
    return (cumulative < draw * cumulative[..., -1:]).sum(2)


def looping_tail(tokens: Sequence[int]) -> int:
    """How many of the last tokens only repeat those before them. 0 if there is no loop."""
    for period in range(1, min(LONGEST_PERIOD, len(tokens) // LOOP_ROUNDS) + 1):
        repeated = 0
        while period + repeated < len(tokens) and tokens[~repeated] == tokens[~repeated - period]:
            repeated += 1
        if repeated + period >= max(LOOP_TOKENS, LOOP_ROUNDS * period):
            return repeated
    return 0


class Beams:
    """The hypotheses of the unfinished utterances. Tensors are (utterances, beams).

    A hypothesis that has ended keeps its row and its score until better ones push it out,
    and an utterance is done when its n best hypotheses have ended.
    """

    def __init__(
        self,
        scorers: Sequence[tuple[Scorer, float]],
        token_limits: Tensor,
        end: int,
        options: SearchOptions,
        partial: PartialScorer | None = None,
    ) -> None:
        self.scorers, self.limits, self.end, self.options = scorers, token_limits, end, options
        self.partial = partial
        self.followers = [scorer for scorer, _ in scorers] + ([partial] if partial else [])
        self.decoder = next(
            (scorer for scorer, _ in scorers if isinstance(scorer, DecoderScorer)), None
        )
        self.size, device = options.beams, token_limits.device
        shape = len(token_limits), self.size
        self.utterances = torch.arange(shape[0], device=device)
        self.tokens = torch.zeros(*shape, 0, dtype=torch.long, device=device)
        self.lengths = torch.zeros(shape, dtype=torch.long, device=device)
        self.ended = torch.zeros(shape, dtype=torch.bool, device=device)
        self.scores = torch.zeros(shape, device=device)
        self.scores[:, 1:] = -torch.inf  # At first the beams are copies of one.
        self.ranking = torch.zeros_like(self.lengths[:, : options.n_best])  # The best beams
        self.generator = torch.Generator().manual_seed(options.seed)
        # Whether an utterance that has ended may wait in the batch, writing more end tokens
        self.is_patient = device.type == "cuda" and self.size == 1
        self.stated_limits = set(token_limits.tolist())

    def extend(self) -> None:
        """Add a token to each beam."""
        scores = self._candidate_scores()
        lengths = self.lengths + ~self.ended
        parents, tokens = self._choose(scores, lengths)
        utterances = torch.arange(len(parents), device=parents.device)[:, None]
        lineage = ... if self.size == 1 else (utterances, parents)  # A lone beam is its own parent.
        self.scores = scores[utterances, parents, tokens]
        self.lengths = lengths[lineage]
        self.tokens = torch.cat([self.tokens[lineage], tokens[..., None]], dim=2)
        self.ended = tokens == self.end
        for follower in self.followers:
            follower.extend(parents, tokens)

    def finished(self, stops_loops: bool) -> list[bool]:
        """Which utterances to take out now. Asking waits for a GPU, so it is not done each step."""
        steps = self.tokens.shape[2]
        if self.is_patient and steps % GPU_CHECK_STEPS and steps not in self.stated_limits:
            return [False] * len(self.tokens)
        is_settled = self.ended[:, 0] if self.size == 1 else self._settled()
        done = (is_settled | (steps >= self.limits)).tolist()
        if stops_loops and steps % LOOP_CHECK_STEPS == 0:
            best = self.tokens.take_along_dim(self.ranking[:, :1, None], 1)[:, 0]
            tails = map(looping_tail, best.tolist())
            return [is_done or tail > 0 for is_done, tail in zip(done, tails, strict=True)]
        return done

    def n_best(self, indices: list[int]) -> dict[int, list[Hypothesis]]:
        """The lists at these indices of the batch, by utterance."""
        beams = self.ranking[indices]
        rows = torch.tensor(indices, device=beams.device).repeat_interleave(beams.shape[1])
        chosen = rows, beams.flatten()
        probabilities, queries = self.decoder.traces(*chosen) if self.decoder else ([], None)
        columns = [
            values[chosen].tolist()
            for values in (self.tokens, self.lengths, self.scores, self.ended)
        ]
        lists: dict[int, list[Hypothesis]] = {}
        for row, utterance in enumerate(self.utterances[rows].tolist()):
            tokens, length, score, ended = (column[row] for column in columns)
            if utterance not in lists or (ended and score > -torch.inf):
                hypothesis = Hypothesis(
                    tokens[: length - ended],
                    score,
                    ended,
                    probabilities[row][: length - ended] if probabilities else (),
                    None if queries is None else queries[:, row, :length],
                )
                lists.setdefault(utterance, []).append(hypothesis)
        return lists

    def select_utterances(self, indices: list[int]) -> None:
        kept = torch.tensor(indices, device=self.tokens.device)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value[kept])
        for follower in self.followers:
            follower.select_utterances(indices)

    def _closed(self) -> Tensor:
        """Beams that take no more tokens: they have ended, or hold nothing that is possible."""
        return self.ended | self.scores.isneginf()

    def _settled(self) -> Tensor:
        """Utterances whose n best hypotheses have ended, with no other about to overtake them."""
        closed, options = self._closed(), self.options
        settled = closed.gather(1, self.ranking).all(1)
        if options.lm_weight and options.insertion_bonus > 0 and not options.length_penalty:
            reach = self.scores + CATCH_UP_BONUSES * options.insertion_bonus
            settled &= (closed | (reach < self.scores.gather(1, self.ranking[:, -1:]))).all(1)
        return settled

    def _candidate_scores(self) -> Tensor:
        (first, weight), *others = self.scorers
        scores = first.scores(self.tokens)
        if others or weight != 1:
            scores = weight * scores
        for scorer, weight in others:
            scores.add_(scorer.scores(self.tokens), alpha=weight)
        if self.partial:
            scores = self.partial.added_to(scores)
        if self.size > 1 or self.is_patient:
            closed = self._closed()
            scores.masked_fill_(closed[..., None], -torch.inf)
            scores[..., self.end] = self.scores.where(closed, scores[..., self.end])
        return scores

    def _choose(self, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The parent beam and the new token of each next hypothesis."""
        if self.size == 1:
            tokens = sample(scores, self.options.temperature, self.generator)
            return torch.zeros_like(tokens), tokens
        ranks = scores / lengths[..., None] ** self.options.length_penalty
        choices = ranks.flatten(1).topk(self.size).indices
        order = _keeping_rows(choices // scores.shape[2])
        choices = choices.gather(1, order)
        self.ranking = order.argsort(1)[:, : self.options.n_best]
        return choices // scores.shape[2], choices % scores.shape[2]


def _keeping_rows(parents: Tensor) -> Tensor:
    """The order in which each beam's first child takes its row, so that few rows are copied."""
    beams = torch.arange(parents.shape[1], device=parents.device).expand_as(parents)
    has_child, order = (parents[:, :, None] == beams[:, None]).max(1)
    is_first = order.gather(1, parents) == beams
    return order.masked_scatter(~has_child, beams[~is_first])


def closing_gaps(done: list[bool]) -> list[int]:
    """The unfinished indices, with the last ones moved into the gaps so that few are copied."""
    kept = [index for index, is_done in enumerate(done) if not is_done]
    return [kept.pop() if done[index] else index for index in range(len(kept))]
