"""Decoding a CTC head: its best path, and its prefix scores (Watanabe et al., 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.search.beam import Hypothesis

# Log probabilities are held above this, so that products of two stay normal float32 numbers.
FLOOR = -40.0
LOWEST = -1e30  # Stands in for the log of 0 where that is subtracted from itself
# A product of this many of them stays a normal float64.
BLOCK_FRAMES = 16
FEW_SUMS = 4000  # Are done sooner than blocks can be set up


def greedy_ctc(logits: Tensor, lengths: Tensor, blank: int) -> list[Hypothesis]:
    """The likeliest token of each frame, with repeats merged and blanks dropped."""
    log_probs, paths = (best.cpu() for best in logits.float().log_softmax(2).max(2))
    hypotheses = []
    for row, length in enumerate(lengths.tolist()):
        tokens = paths[row, :length].unique_consecutive()
        score = float(log_probs[row, :length].sum())
        hypotheses.append(Hypothesis(tokens[tokens != blank].tolist(), score))
    return hypotheses


class CtcPrefixScorer:
    """Scores each hypothesis by the probability that the head's text starts with it.

    Two running sums over frames describe a hypothesis: the log probability that the first `t`
    frames spell exactly it, and that they do so and end on a blank. Both are
    (utterances, beams, frames + 1).
    """

    def __init__(self, logits: Tensor, lengths: Tensor, beams: int, blank: int) -> None:
        """`logits` are (utterances, frames, vocabulary). The blank also ends the text."""
        self.blank = blank
        utterances, frames, _ = logits.shape
        self.lengths = lengths.to(logits.device)
        is_padding = torch.arange(frames, device=logits.device) >= self.lengths[:, None]
        log_probs = logits.float().log_softmax(2).clamp_(min=FLOOR).mT.contiguous()
        log_probs.masked_fill_(is_padding[:, None], FLOOR)
        self.probs = log_probs.exp().masked_fill_(is_padding[:, None], 0)
        # The log probability of each token's lasting through the first `t` frames
        self.lasting = F.pad(log_probs.cumsum(2), (1, 0))
        self.spelled = self.ends_on_blank = self.lasting[:, None, self.blank].expand(-1, beams, -1)
        self.last = self.lengths.new_full((utterances, beams, 1), self.blank)

    def scores(self, written: Tensor) -> Tensor:
        # Summing over the frame at which the token starts is a matrix product, out of log space.
        weights, scale = _out_of_log_space(self.spelled)
        scores = (weights @ self.probs.mT).log_() + scale
        # A doubled token needs a blank in between.
        weights, scale = _out_of_log_space(self.ends_on_blank)
        doubled = weights.mul_(_rows(self.probs, self.last)).sum(2, keepdim=True).log_() + scale
        scores.scatter_(2, self.last, doubled)
        # To end the text, all of the frames must spell it.
        scores[:, :, self.blank] = self.spelled[torch.arange(len(scores)), :, self.lengths]
        return scores

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        parents, tokens = parents[:, :, None], tokens[:, :, None]
        is_doubled = tokens == self.last.gather(1, parents)
        ready = _rows(self.ends_on_blank, parents).where(is_doubled, _rows(self.spelled, parents))
        ends_on_token = _enter_and_stay(ready, _rows(self.lasting, tokens))
        self.ends_on_blank = _enter_and_stay(ends_on_token, self.lasting[:, None, self.blank])
        self.spelled = torch.logaddexp(self.ends_on_blank, ends_on_token)
        self.last = tokens

    def select_utterances(self, indices: list[int]) -> None:
        kept = torch.tensor(indices, device=self.lengths.device)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value.index_select(0, kept))


def _rows(table: Tensor, rows: Tensor) -> Tensor:
    """For each utterance and beam, one row of that utterance's part of the table."""
    starts = torch.arange(len(table), device=rows.device)[:, None, None] * table.shape[1]
    return (
        table.flatten(0, 1).index_select(0, (rows + starts).flatten()).unflatten(0, rows.shape[:2])
    )


def _out_of_log_space(sums: Tensor) -> tuple[Tensor, Tensor]:
    """What the sums are before each frame, relative to their highest, and the log of that."""
    scale = sums[:, :, :-1].amax(2, keepdim=True)
    return (sums[:, :, :-1] - scale.clamp(min=LOWEST)).clamp_(min=FLOOR).exp_(), scale


def _enter_and_stay(ready: Tensor, lasting: Tensor) -> Tensor:
    """Solves p[t + 1] = (p[t] + ready[t]) · emission[t] in log space, with no loop over t."""
    entered = F.pad((ready - lasting)[:, :, :-1], (1, 0), value=-torch.inf)
    return _log_cumulative_sum(entered).add_(lasting)


def _log_cumulative_sum(logs: Tensor) -> Tensor:
    """`logs.logcumsumexp(2)`, which a CPU takes a frame at a time, and this a block at a time."""
    frames = logs.shape[2]
    if not logs.is_cpu or logs.numel() < FEW_SUMS:
        return logs.logcumsumexp(2)
    blocks = F.pad(logs, (0, -frames % BLOCK_FRAMES), value=-torch.inf).double()
    blocks = blocks.unflatten(2, (-1, BLOCK_FRAMES))
    peaks = blocks.amax(3, keepdim=True).cummax(2).values.clamp_(min=LOWEST)
    sums = blocks.sub_(peaks).exp_().cumsum_(3)
    totals = (sums[..., -1:].log() + peaks).logcumsumexp(2)
    sums[:, :, 1:] += (totals[:, :, :-1] - peaks[:, :, 1:]).exp_()
    return sums.log_().add_(peaks).flatten(2)[:, :, :frames].float()
