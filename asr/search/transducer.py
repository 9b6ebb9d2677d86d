"""Decoding a transducer head, and aligning a known text with it.

A transducer's hypotheses move through the frames, and not a token at a time as the other heads' do,
so it has a loop of its own. Here too, greedy search is a beam of one.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asr.backends import cuda
from asr.model.transducer import Transducer
from asr.search.beam import GPU_CHECK_STEPS, Hypothesis, SearchOptions, closing_gaps, sample
from asr.search.scorers import PartialScorer, Scorer

HASH_MULTIPLIER = 1_000_003
# So many candidates for each beam are looked at, since some turn out to be the same hypothesis.
CANDIDATES = 3


@torch.inference_mode()
def transducer_search(
    head: Transducer,
    encoded: Tensor,
    lengths: Tensor,
    blank: int,
    options: SearchOptions,
    scorers: Sequence[tuple[Scorer, float]] = (),
    partial: PartialScorer | None = None,
    earlier: Sequence[Hypothesis | None] = (),
) -> list[list[Hypothesis]]:
    """Each utterance's n-best list. The scorers are shown blanks as well as tokens.

    For chunks of streams, `earlier` has the hypothesis of the chunk before, if there was one.
    """
    beams = TransducerBeams(head, encoded, lengths, blank, options, scorers, partial)
    for index, hypothesis in enumerate(earlier):
        if hypothesis and hypothesis.prediction:
            beams.text[index], beams.state[index] = hypothesis.prediction
    is_plain = options.beams == 1 and not (options.temperature or scorers or partial)
    if is_plain and not earlier and cuda.can_capture(encoded.device):
        beams.finish_on_graph()
        return list(beams.n_best(list(range(len(encoded)))).values())
    results: dict[int, list[Hypothesis]] = {}
    while True:
        beams.extend()
        done = beams.closed().all(1).tolist()
        if any(done):
            results |= beams.n_best([index for index, is_done in enumerate(done) if is_done])
            if all(done):
                return [results[utterance] for utterance in range(len(results))]
            beams.select_utterances(closing_gaps(done))


class TransducerBeams:
    """The hypotheses of the unfinished utterances. Tensors start with (utterances, beams).

    A step moves on only those that are furthest behind, so that those which spell one text meet on
    a frame and are merged.
    """

    def __init__(
        self,
        head: Transducer,
        encoded: Tensor,
        lengths: Tensor,
        blank: int,
        options: SearchOptions,
        scorers: Sequence[tuple[Scorer, float]],
        partial: PartialScorer | None = None,
    ) -> None:
        self.head, self.blank, self.options, self.scorers = head, blank, options, scorers
        self.partial = partial
        self.followers = [scorer for scorer, _ in scorers] + ([partial] if partial else [])
        self.generator = torch.Generator().manual_seed(options.seed)
        self.projected = head.frame_projection(encoded)
        self.durations = torch.tensor(head.config.durations, device=encoded.device)
        self.utterances = torch.arange(len(encoded), device=encoded.device)
        self.lengths = lengths.to(encoded.device)[:, None]
        shape = len(encoded), options.beams
        self.frames, self.hashes, self.stays = self.lengths.new_zeros(3, *shape)
        self.scores = torch.zeros(shape, device=encoded.device)  # The head's own
        self.scores[:, 1:] = -torch.inf  # At first the beams are copies of one.
        self.ranks = self.scores  # With the scorers' say
        # For each step: its token or blank, its frame, the frames that it took and its probability
        self.steps = self.scores.new_zeros(*shape, 0, 4)
        text, state = head.predict(self.lengths.new_full((1,), blank), head.start(1))
        self.text, self.state = text.repeat(*shape, 1), state.repeat(*shape, 1, 1, 1)

    def closed(self) -> Tensor:
        """Beams that are past the last frame, or hold nothing that is possible."""
        return (self.frames >= self.lengths) | self.scores.isneginf()

    def extend(self, *, keeps_shapes: bool = False) -> None:
        """With `keeps_shapes`, nothing waits for a GPU, and closed beams write blanks."""
        frames = self.projected[self.utterances[:, None], self.frames.minimum(self.lengths - 1)]
        log_probs, duration_log_probs = self.head.joint(frames, self.text)
        ranks = log_probs
        for scorer, weight in self.scorers:
            ranks = ranks + weight * scorer.scores(self.steps[..., 0])
        if self.partial:
            ranks = self.partial.added_to(ranks)
        if self.options.beams > 1:
            parents, tokens, advances = self._choose(log_probs, ranks, duration_log_probs)
            self._take_over(parents)
            chosen = log_probs.flatten(1).gather(1, parents * log_probs.shape[2] + tokens)
        else:
            tokens = sample(ranks, self.options.temperature, self.generator)
            parents, best = torch.zeros_like(tokens), duration_log_probs.max(2)
            chosen = log_probs.gather(2, tokens[..., None])[..., 0]
            scores = self.scores + chosen + best.values
            if keeps_shapes:
                closed = self.frames >= self.lengths
                tokens, scores = (
                    tokens.masked_fill(closed, self.blank),
                    self.scores.where(closed, scores),
                )
            advances = self._advances(tokens, self.durations[best.indices], self.stays)
            self.scores = self.ranks = scores
        step = torch.stack([tokens, self.frames, advances, chosen.exp()], dim=2)
        self.steps = torch.cat([self.steps, step[:, :, None]], dim=2)
        self.frames = self.frames + advances
        writes = tokens != self.blank
        self.stays = (self.stays + writes) * (advances == 0)
        if keeps_shapes:
            text, state = self.head.predict(tokens[:, 0], self.state[:, 0])
            self.text = text[:, None].where(writes[..., None], self.text)
            self.state = state[:, None].where(writes[..., None, None, None], self.state)
        elif len((writing := writes.nonzero(as_tuple=True))[0]):
            self.text[writing], self.state[writing] = self.head.predict(
                tokens[writing], self.state[writing]
            )
        for follower in self.followers:
            follower.extend(parents, tokens)

    def finish_on_graph(self) -> None:
        """Greedy search to the end. A GPU runs a step far sooner than Python launches it."""
        names, no_steps = ("scores", "frames", "stays", "text", "state"), self.steps
        fixed = {name: getattr(self, name).clone() for name in names}
        at_start = {name: getattr(self, name) for name in names}

        def step() -> Tensor:
            vars(self).update(fixed, steps=no_steps)
            self.extend(keeps_shapes=True)
            for name, tensor in fixed.items():
                tensor.copy_(getattr(self, name))
            return self.steps

        replay, steps = cuda.capture(step, no_steps.device), [no_steps]
        for name, tensor in fixed.items():  # Undoes the step that ran before the capture.
            tensor.copy_(at_start[name])
        while (fixed["frames"] < self.lengths).any():
            steps += [replay().clone() for _ in range(GPU_CHECK_STEPS)]
        vars(self).update(fixed, steps=torch.cat(steps, dim=2).cpu(), ranks=fixed["scores"].cpu())
        self.utterances = self.utterances.cpu()

    def n_best(self, indices: list[int]) -> dict[int, list[Hypothesis]]:
        """The lists at these indices of the batch, by utterance."""
        lists = {}
        for index in indices:
            ranks = self.ranks[index]
            if self.partial and self.options.beams > 1:
                ranks = ranks + ranks.new_tensor(self.partial.ending_scores(index))
            best = ranks.argsort(descending=True, stable=True)[: self.options.n_best].tolist()
            lists[int(self.utterances[index])] = [
                self._hypothesis(index, beam, float(ranks[beam]))
                for beam in best
                if beam == best[0] or ranks[beam] > -torch.inf
            ]
        return lists

    def select_utterances(self, indices: list[int]) -> None:
        kept = torch.tensor(indices, device=self.frames.device)
        for name, value in vars(self).items():
            if isinstance(value, Tensor) and name not in ("projected", "durations"):
                setattr(self, name, value[kept])
        for follower in self.followers:
            follower.select_utterances(indices)

    def _hypothesis(self, index: int, beam: int, score: float) -> Hypothesis:
        steps = self.steps[index, beam]
        tokens, frames, advances, probabilities = steps[steps[:, 0] != self.blank].T.tolist()
        return Hypothesis(
            list(map(int, tokens)),
            score,
            probabilities=probabilities,
            spans=[(int(a), int(a + max(1, b))) for a, b in zip(frames, advances, strict=True)],
            prediction=(self.text[index, beam].clone(), self.state[index, beam].clone()),
        )

    def _advances(self, tokens: Tensor, durations: Tensor, stays: Tensor) -> Tensor:
        """A blank always moves on, and so does the last token that one frame may have."""
        must_move = (tokens == self.blank) | (stays + 1 >= self.head.config.most_tokens_a_frame)
        return durations.maximum(must_move.long())

    def _choose(
        self, log_probs: Tensor, ranks: Tensor, duration_log_probs: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The parent, the token and the advance of each next hypothesis, the best first."""
        beams, closed = self.options.beams, self.closed()
        behind = self.frames.masked_fill(closed, 1 << 30).amin(1, keepdim=True)
        waits = (closed | (self.frames > behind))[..., None, None]
        # Candidates are (utterances, beams, tokens, durations).
        top_ranks, tokens = (top[..., None] for top in ranks.topk(min(beams, ranks.shape[2])))
        top_log_probs = log_probs.gather(2, tokens[..., 0])[..., None]
        scores = self.scores[..., None, None] + top_log_probs + duration_log_probs[:, :, None]
        ranks = scores + (top_ranks - top_log_probs)
        advances = self._advances(tokens, self.durations, self.stays[..., None, None])
        # A beam that waits has one candidate, which is a blank that goes nowhere.
        only_first = torch.full_like(scores[0, 0], -torch.inf)
        only_first[0, 0] = 0
        scores = (self.scores[..., None, None] + only_first).where(waits, scores).flatten(1)
        ranks = (self.ranks[..., None, None] + only_first).where(waits, ranks).flatten(1)
        tokens = tokens.expand_as(advances).masked_fill(waits, self.blank).flatten(1)
        advances = advances.masked_fill(waits, 0).flatten(1)

        ranks, order = ranks.topk(min(CANDIDATES * beams, ranks.shape[1]))
        parents = order // only_first.numel()
        scores, tokens, advances = (
            values.gather(1, order) for values in (scores, tokens, advances)
        )
        hashes = self.hashes.gather(1, parents)
        hashes = hashes.where(tokens == self.blank, hashes * HASH_MULTIPLIER + tokens + 1)
        frames = (self.frames.gather(1, parents) + advances).minimum(self.lengths)
        same = (hashes[:, :, None] == hashes[:, None]) & (frames[:, :, None] == frames[:, None])
        merged = scores[:, None].where(same, -torch.inf).logsumexp(2)
        is_void = same.tril(-1).any(2) | scores.isneginf()
        ranks = (ranks + merged - scores).masked_fill(is_void, -torch.inf)

        self.ranks, order = ranks.topk(beams)
        self.scores = merged.masked_fill(is_void, -torch.inf).gather(1, order)
        self.hashes = hashes.gather(1, order)
        return parents.gather(1, order), tokens.gather(1, order), advances.gather(1, order)

    def _take_over(self, parents: Tensor) -> None:
        lineage = torch.arange(len(parents), device=parents.device)[:, None], parents
        for name in ("frames", "stays", "steps", "text", "state"):
            setattr(self, name, getattr(self, name)[lineage])


@torch.inference_mode()
def align_transducer(head: Transducer, encoded: Tensor, text: list[int], blank: int) -> Hypothesis:
    """The best path that spells a text in one utterance's (frames, width), by Viterbi's method."""
    written, blanks, duration_log_probs = _lattice(head, encoded, text, blank)
    durations, length = head.config.durations, len(encoded)
    # The best score with so many tokens written, on each frame and past the last; and the frame and
    # the token count before the step that gave it
    best = np.full((length + 1, len(text) + 1), -np.inf)
    best[0, 0] = 0
    origins = np.zeros((*best.shape, 2), np.int64)

    def step(frame: int, target: int, tokens: int, scores: NDArray[np.float64]) -> None:
        better = np.flatnonzero(scores > best[target, tokens:])
        best[target, better + tokens] = scores[better]
        origins[target, better + tokens] = np.stack(np.broadcast_arrays(frame, better), axis=1)

    for frame in range(length):
        if 0 in durations:  # Any run of tokens may stay on the frame.
            staying = written[frame] + duration_log_probs[frame, :-1, durations.index(0)]
            totals = np.r_[0, staying.cumsum()]
            reached = np.maximum.accumulate(best[frame] - totals) + totals
            step(frame, frame, 1, reached[:-1] + staying)
        for duration, log_probs in zip(durations, duration_log_probs[frame].T, strict=True):
            scores, target = best[frame] + log_probs, min(length, frame + max(1, duration))
            step(frame, target, 0, scores + blanks[frame])
            if duration:
                step(frame, target, 1, scores[:-1] + written[frame])
    spans, (frame, count) = [], (length, len(text))
    while count:
        before, fewer = origins[frame, count].tolist()
        if fewer < count:
            spans.append((before, max(before + 1, frame)))
        frame, count = before, fewer
    spans = [(0, 1)] * (len(text) - len(spans)) + spans[::-1]  # If the text has no room
    probabilities = [float(np.exp(written[start, n])) for n, (start, _) in enumerate(spans)]
    return Hypothesis(text, float(best[-1, -1]), probabilities=probabilities, spans=spans)


def _lattice(
    head: Transducer, encoded: Tensor, text: list[int], blank: int
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """By frame and tokens written: log probabilities of the next, of a blank, of each duration."""
    tokens = torch.tensor([[blank, *text]], device=encoded.device)
    lattice = head.lattice(encoded[None], tokens)[0].cpu().double().numpy()
    return lattice[:, :-1, 0], lattice[:, :, 1], lattice[:, :, 2:]
