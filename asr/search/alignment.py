"""When each token of a known text is spoken: the best path through scores for each frame."""

import torch
import torch.nn.functional as F
from torch import Tensor


def best_path(
    scores: Tensor, least_frames: Tensor, state_counts: Tensor, lengths: Tensor
) -> Tensor:
    """Share the frames out among states, in order, so that the sum of their scores is highest.

    `scores` are (batch, states, frames), and `least_frames`, (batch, states), is 0 or 1. Returns
    the frame at which each state starts, and the last one ends: (batch, states + 1).
    """
    batch, states, frames = scores.shape
    totals = F.pad(scores.double().cumsum(2), (1, 0))
    # The best score of the states so far, for each frame at which they might end
    best = totals.new_full((batch, frames + 1), -torch.inf)
    best[:, 0] = 0
    entries = []
    for state in range(states):
        entered, entry = (best - totals[:, state]).cummax(1)
        waited = F.pad(entered[:, :-1], (1, 0), value=-torch.inf)
        best = totals[:, state] + waited.where(least_frames[:, state, None] > 0, entered)
        entries.append(entry)
    edges = [lengths[:, None]]
    for state in reversed(range(states)):
        latest = (edges[-1] - least_frames[:, state, None]).clamp(min=0)
        edges.append(
            entries[state].gather(1, latest).where(state < state_counts[:, None], edges[-1])
        )
    return torch.cat(edges[::-1], dim=1)


def align_ctc(
    log_probs: Tensor, tokens: Tensor, counts: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """The start and end frame of each of (batch, tokens), for (batch, frames, vocabulary)."""
    blanks = torch.full_like(tokens, blank)
    labels = F.pad(torch.stack([blanks, tokens], dim=2).flatten(1), (0, 1), value=blank)
    scores = log_probs.mT[torch.arange(len(tokens))[:, None], labels]
    least_frames = (labels != blank).long()
    least_frames[:, 2:-1:2] = tokens[:, 1:] == tokens[:, :-1]  # A blank parts a doubled letter.
    least_frames[torch.arange(len(tokens)), 2 * counts] = 0
    # Text that has no room for that is squeezed in.
    room = least_frames.cumsum(1).gather(1, 2 * counts[:, None]) <= lengths[:, None]
    edges = best_path(scores, least_frames * room, 2 * counts + 1, lengths)
    return edges[:, 1:-1].unflatten(1, (-1, 2))
