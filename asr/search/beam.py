"""The one search. Greedy search is a beam of one, and sampling is a beam of one chosen by lot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from asr.model.decoder import Decoder
from asr.model.state import DecoderState
from asr.search.ctc import CtcPrefixScorer
from asr.search.filters import LogitFilter
from asr.search.graphs import GraphedSteps
from asr.search.loops import looping_tail
from asr.search.options import SearchOptions

GPU_CHECK_STEPS, LOOP_CHECK_STEPS = 8, 16


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # Without the prompt and the end token
    score: float  # The log probability, or the weighted sum of two with CTC
    ended: bool  # False if it was stopped at its length limit
    probabilities: list[float]  # The decoder's, for each token
    queries: Tensor | None  # (layers, tokens + 1, width), as each token and the end were chosen


@dataclass(frozen=True)
class Request:
    """What to write for a batch of utterances."""

    prompts: Tensor  # (utterances, tokens)
    limits: Tensor  # The most tokens for each utterance, the end token included
    end: int
    filters: Sequence[LogitFilter] = ()
    ctc_logits: tuple[Tensor, Tensor] | None = None  # (utterances, frames, vocabulary), lengths
    stops_loops: bool = False  # Whether a loop is cut short, as if it had reached its limit
    keeps_queries: bool = False


@torch.inference_mode()
def search(
    decoder: Decoder, state: DecoderState, request: Request, options: SearchOptions
) -> list[Hypothesis]:
    """The best hypothesis for each utterance. Finished utterances leave the batch."""
    beams = Beams(request, options)
    unread = request.prompts.repeat_interleave(beams.size, dim=0)
    prompt_length = unread.shape[1]
    state.reserve(len(unread), capacity := prompt_length + int(request.limits.max()))
    if request.keeps_queries:
        state.keep_queries(len(unread), capacity)
    next_logits: Callable[[Tensor, DecoderState], Tensor] = decoder.next_logits
    results: dict[int, Hypothesis] = {}
    while True:
        logits = next_logits(unread, state)
        if logits.is_cuda and state.length == prompt_length < capacity - 1:
            next_logits = GraphedSteps(decoder, state)
        for rule in request.filters:
            rule(logits, beams.tokens.flatten(0, 1))
        rows = beams.extend(logits.log_softmax(1))
        done = _finished(beams, request)
        if any(done):
            places = [place for place, is_done in enumerate(done) if is_done]
            queries = None
            if state.queries is not None:
                sources = beams.of_best(rows)[places]
                queries = state.queries[:, sources, prompt_length - 1 : state.length]
            results |= beams.best(places, queries)
            if all(done):
                return [results[utterance] for utterance in range(len(results))]
            places = _closing_gaps(done)
            kept = torch.tensor(places, device=logits.device)
            beams.select_utterances(kept)
            state.select_utterances(places)
            rows = rows[kept]
        if any(done) or beams.size > 1:
            state.select(rows.flatten())
        unread = beams.tokens[:, :, -1].reshape(-1, 1)


def _finished(beams: "Beams", request: Request) -> list[bool]:
    """Which utterances to take out now. Asking waits for a GPU, so that is not done every step."""
    steps = beams.tokens.shape[2]
    if beams.is_patient and steps % GPU_CHECK_STEPS and steps not in beams.stated_limits:
        return [False] * len(beams.tokens)
    done = beams.done().tolist()
    if request.stops_loops and steps % LOOP_CHECK_STEPS == 0:
        tails = map(looping_tail, beams.of_best(beams.tokens).tolist())
        return [is_done or tail > 0 for is_done, tail in zip(done, tails, strict=True)]
    return done


class Beams:
    """The hypotheses of the unfinished utterances. Tensors are (utterances, beams).

    A hypothesis that has ended keeps its place and its score until better ones push it out,
    and an utterance is done when its best hypothesis has ended.
    """

    def __init__(self, request: Request, options: SearchOptions) -> None:
        self.options = options
        self.end = request.end
        self.size = 1 if options.temperature else options.beam_size
        device = request.prompts.device
        shape = len(request.prompts), self.size
        self.utterances = torch.arange(shape[0], device=device)
        self.limits = request.limits.to(device)
        self.tokens = torch.zeros(*shape, 0, dtype=torch.long, device=device)
        self.log_probs = torch.zeros(*shape, 0, device=device)  # Of each token
        self.lengths = torch.zeros(shape, dtype=torch.long, device=device)
        self.ended = torch.zeros(shape, dtype=torch.bool, device=device)
        self.decoder_scores = torch.zeros(shape, device=device)
        self.decoder_scores[:, 1:] = -torch.inf  # At first the beams are copies of one.
        self.scores = self.decoder_scores
        self.best_beams = torch.zeros(shape[0], dtype=torch.long, device=device)
        self.generator = torch.Generator().manual_seed(options.seed)
        self.ctc = None
        if request.ctc_logits is not None and options.ctc_weight:
            self.ctc = CtcPrefixScorer(*request.ctc_logits, self.size)
        # Whether an utterance that has ended may wait in the batch, writing more end tokens
        self.is_patient = device.type == "cuda" and self.size == 1 and self.ctc is None
        self.stated_limits = set(request.limits.tolist())

    def extend(self, log_probs: Tensor) -> Tensor:
        """Add a token to each beam, and return the decoder row that each one grew from."""
        log_probs = log_probs.view(*self.ended.shape, -1)
        if self.is_patient:
            log_probs.masked_fill_(self.ended[..., None], -torch.inf)
            log_probs[..., self.end].masked_fill_(self.ended, 0)
        decoder_scores = log_probs.add_(self.decoder_scores[..., None])
        scores = decoder_scores
        if self.ctc is not None:
            weight = self.options.ctc_weight
            scores = weight * self.ctc.scores() + (1 - weight) * decoder_scores.nan_to_num()
            scores.masked_fill_(decoder_scores.isneginf(), -torch.inf)
        lengths = self.lengths + ~self.ended
        parents, tokens = self._choose(scores, lengths)

        utterances = torch.arange(len(parents), device=parents.device)[:, None]
        lineage = ... if self.size == 1 else (utterances, parents)  # A lone beam is its own parent.
        self.scores = scores[utterances, parents, tokens]
        before = self.decoder_scores[lineage]
        self.decoder_scores = decoder_scores[utterances, parents, tokens]
        gained = (self.decoder_scores - before)[..., None]
        self.log_probs = torch.cat([self.log_probs[lineage], gained], dim=2)
        self.lengths = lengths[lineage]
        self.tokens = torch.cat([self.tokens[lineage], tokens[..., None]], dim=2)
        self.ended = tokens == self.end
        if self.ctc is not None:
            self.ctc.extend(parents, tokens)
        return utterances * self.size + parents

    def _choose(self, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The parent beam and the new token of each next hypothesis."""
        if self.options.temperature:
            # One draw serves the whole batch, so that a clip's text ignores its batch mates.
            draw = 1 - float(torch.rand((), generator=self.generator))
            cumulative = (scores / self.options.temperature).softmax(2).cumsum(2)
            tokens = (cumulative < draw * cumulative[..., -1:]).sum(2)
            return torch.zeros_like(tokens), tokens
        if self.size == 1:
            # numpy finds a maximum's place ten times as fast as torch does on a CPU.
            tokens = torch.as_tensor((scores.numpy() if scores.is_cpu else scores).argmax(2))
            return torch.zeros_like(tokens), tokens
        scores.masked_fill_(self.ended[..., None], -torch.inf)
        scores[..., self.end] = torch.where(self.ended, self.scores, scores[..., self.end])
        ranks = scores / lengths[..., None] ** self.options.length_penalty
        choices = ranks.flatten(1).topk(self.size).indices
        order = _keeping_places(choices // scores.shape[2])
        choices, self.best_beams = choices.gather(1, order), order.argmin(1)
        return choices // scores.shape[2], choices % scores.shape[2]

    def of_best(self, values: Tensor) -> Tensor:
        """From (utterances, beams, ...) to what belongs to each utterance's best hypothesis."""
        if self.size == 1:
            return values[:, 0]
        return values[torch.arange(len(values), device=values.device), self.best_beams]

    def done(self) -> Tensor:
        return self.of_best(self.ended) | (self.tokens.shape[2] >= self.limits)

    def best(self, places: list[int], queries: Tensor | None) -> dict[int, Hypothesis]:
        """The best hypotheses at these places in the batch, by utterance."""
        columns = self.tokens, self.lengths, self.scores, self.ended, self.log_probs.exp()
        rows = zip(*(self.of_best(column)[places].tolist() for column in columns), strict=True)
        hypotheses = [
            Hypothesis(
                tokens[: length - ended],
                score,
                ended,
                probabilities[: length - ended],
                None if queries is None else queries[:, row, :length],
            )
            for row, (tokens, length, score, ended, probabilities) in enumerate(rows)
        ]
        return dict(zip(self.utterances[places].tolist(), hypotheses, strict=True))

    def select_utterances(self, places: Tensor) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value[places])
        if self.ctc is not None:
            self.ctc.select_utterances(places)


def _keeping_places(parents: Tensor) -> Tensor:
    """The order in which each beam's first child takes its place, so that few rows are copied."""
    beams = torch.arange(parents.shape[1], device=parents.device).expand_as(parents)
    has_child, order = (parents[:, :, None] == beams[:, None]).max(1)
    is_first = order.gather(1, parents) == beams
    return order.masked_scatter(~has_child, beams[~is_first])


def _closing_gaps(done: list[bool]) -> list[int]:
    """The unfinished places, with the last ones moved into the gaps so that few are copied."""
    kept = [place for place, is_done in enumerate(done) if not is_done]
    return [kept.pop() if done[place] else place for place in range(len(kept))]
