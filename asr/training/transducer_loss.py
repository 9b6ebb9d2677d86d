"""The RNN-Transducer's loss (Graves, 2012), on a lattice that has no dimension of vocabulary."""

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.hardware import NON_BLOCKING, in_float64


def transducer_losses(
    tokens: Tensor, blanks: Tensor, frame_counts: Tensor, token_counts: Tensor
) -> Tensor:
    """Each clip's negative log likelihood, summed over all alignments.

    `tokens` and `blanks` are (batch, frames, tokens written + 1): the log probabilities of the
    text's next token, and of a blank. Sums of so many need float64.
    """
    # With `waited` taken out, the recursion over frames is one cumulative sum for each token.
    waited = F.pad(in_float64(blanks).cumsum(1), (0, 0, 1, 0))
    gains = waited[:, :-1, :-1] + in_float64(tokens[..., :-1]) - waited[:, :-1, 1:]
    columns = [torch.zeros_like(waited[:, :-1, 0])]
    for gain in gains.unbind(2):
        columns.append((columns[-1] + gain).logcumsumexp(1))
    totals = torch.stack(columns, dim=2) + waited[:, 1:]
    rows = torch.arange(len(totals), device=totals.device)
    frames, written = (
        counts.to(rows.device, non_blocking=NON_BLOCKING) for counts in (frame_counts, token_counts)
    )
    return -totals[rows, frames - 1, written].float().to(blanks.device)
