"""The CTC head's opinion of a growing hypothesis (Watanabe et al., 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.text.characters import BOUNDARY

# Log probabilities are held above this, so that products of two stay normal float32 numbers.
FLOOR = -40.0
# A product of this many of them stays a normal float64.
BLOCK_FRAMES = 16
FEW_SUMS = 4000  # Are done sooner than blocks can be set up


class CtcPrefixScorer:
    """Scores each hypothesis by the probability that the head's text starts with it.

    Two running sums over frames describe a hypothesis: the log probability that the first `t`
    frames spell exactly it and end on a blank, or end on its last token. Both are
    (utterances, beams, frames + 1).
    """

    def __init__(self, logits: Tensor, lengths: Tensor, beams: int) -> None:
        """`logits` are (utterances, frames, vocabulary)."""
        utterances, frames, _ = logits.shape
        self.lengths = lengths.to(logits.device)
        real = torch.arange(frames, device=logits.device) < self.lengths[:, None]
        self.padding = real.float().log()[:, None]
        self.log_probs = logits.float().log_softmax(2).clamp_(min=FLOOR).mT.contiguous()
        self.probs = self.log_probs.exp()
        blanks = F.pad(self.log_probs[:, None, BOUNDARY].cumsum(2), (1, 0))
        self.ends_on_blank = blanks.expand(-1, beams, -1)
        self.ends_on_token = torch.full_like(self.ends_on_blank, -torch.inf)
        self.last = self.lengths.new_full((utterances, beams, 1), BOUNDARY)

    def scores(self) -> Tensor:
        """The score of each hypothesis plus each token: (utterances, beams, vocabulary)."""
        spelled = torch.logaddexp(self.ends_on_blank, self.ends_on_token)
        # Summing over the frame at which the token starts is a matrix product, out of log space.
        before = spelled[:, :, :-1] + self.padding
        scale = before.amax(2, keepdim=True)
        weights = (before - scale).nan_to_num_(neginf=-torch.inf).clamp_(min=FLOOR).exp_()
        scores = ((weights * self.padding.exp()) @ self.probs.mT).log_() + scale
        # A doubled token needs a blank in between.
        doubled = self.ends_on_blank[:, :, :-1] + self.padding + self._emissions(self.last)
        scores.scatter_(2, self.last, doubled.logsumexp(2, keepdim=True))
        # To end the text, all of the frames must spell it.
        scores[:, :, BOUNDARY] = spelled[torch.arange(len(spelled)), :, self.lengths]
        return scores

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        """Each beam becomes beam `parents` of its utterance plus `tokens`; (utterances, beams)."""
        index = torch.arange(len(parents))[:, None], parents
        on_blank, on_token = self.ends_on_blank[index], self.ends_on_token[index]
        tokens = tokens[:, :, None]
        doubled = tokens == self.last[index]
        ready = torch.logaddexp(on_blank, on_token.masked_fill(doubled, -torch.inf))
        self.ends_on_token = _enter_and_stay(ready, self._emissions(tokens))
        self.ends_on_blank = _enter_and_stay(self.ends_on_token, self.log_probs[:, None, BOUNDARY])
        self.last = tokens

    def select_utterances(self, utterances: Tensor) -> None:
        for name, tensor in vars(self).items():
            setattr(self, name, tensor[utterances])

    def _emissions(self, tokens: Tensor) -> Tensor:
        return self.log_probs[torch.arange(len(tokens))[:, None], tokens[:, :, 0]]


def _enter_and_stay(ready: Tensor, emissions: Tensor) -> Tensor:
    """Solves p[t + 1] = (p[t] + ready[t]) · emissions[t] in log space, with no loop over t."""
    stayed = emissions.cumsum(2)
    entered = _log_cumulative_sum(ready[:, :, :-1] - (stayed - emissions))
    return F.pad(entered + stayed, (1, 0), value=-torch.inf)


def _log_cumulative_sum(logs: Tensor) -> Tensor:
    """`logs.logcumsumexp(2)`, which a CPU takes a frame at a time, and this a block at a time."""
    frames = logs.shape[2]
    if not logs.is_cpu or logs.numel() < FEW_SUMS:
        return logs.logcumsumexp(2)
    blocks = F.pad(logs, (0, -frames % BLOCK_FRAMES), value=-torch.inf).double()
    blocks = blocks.unflatten(2, (-1, BLOCK_FRAMES))
    peaks = blocks.amax(3, keepdim=True).cummax(2).values.clamp_(min=-1e30)
    sums = blocks.sub_(peaks).exp_().cumsum_(3)
    totals = (sums[..., -1:].log() + peaks).logcumsumexp(2)
    sums[:, :, 1:] += (totals[:, :, :-1] - peaks[:, :, 1:]).exp_()
    return sums.log_().add_(peaks).flatten(2)[:, :, :frames].float()
