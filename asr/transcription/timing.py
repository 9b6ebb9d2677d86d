"""When each token is spoken, by a CTC head or by where the decoder looks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.checkpoint import SpeechModel
from asr.model.kernels import attention_weights
from asr.search.alignment import align_ctc, best_path
from asr.text.characters import BOUNDARY

# A CTC head marks an instant in each letter. The letter's sound reaches at most this far from it.
CTC_REACH_SECONDS = 0.25


@dataclass(frozen=True)
class Timing:
    """For each token, seconds into its window."""

    starts: NDArray[np.float64]
    peaks: NDArray[np.float64]  # Where it is heard best. Its start and end may take in a pause.
    ends: NDArray[np.float64]
    probabilities: NDArray[np.float64]


class Trace(NamedTuple):
    """What a decoder did as it went through a text."""

    queries: Tensor  # (layers, tokens, width), with one more for the end if the text reached it
    probabilities: list[float]


def time_by_ctc(
    texts: Sequence[list[int]], logits: Tensor, lengths: Tensor, frame_seconds: float
) -> list[Timing]:
    log_probs = logits.float().log_softmax(2).cpu()
    tokens = pad_sequence([torch.tensor([*text, BOUNDARY]) for text in texts], True, BOUNDARY)
    spans = align_ctc(log_probs, tokens, torch.tensor([len(text) for text in texts]), lengths)
    firsts = spans[:, :, 0].clamp(max=log_probs.shape[1] - 1)
    probabilities = log_probs[torch.arange(len(texts))[:, None], firsts, tokens].exp().numpy()
    timings = []
    for row, text in enumerate(texts):
        starts, ends = spans[row, : len(text)].numpy().T * frame_seconds
        between = (ends[:-1] + starts[1:]) / 2
        timings.append(
            Timing(
                starts=np.maximum(starts - CTC_REACH_SECONDS, np.r_[0, between]),
                peaks=(starts + ends) / 2,
                ends=np.minimum(ends + CTC_REACH_SECONDS, np.r_[between, np.inf]),
                probabilities=probabilities[row, : len(text)],
            )
        )
    return timings


def time_by_attention(
    model: SpeechModel,
    traces: Sequence[Trace],
    keys: Sequence[Sequence[Tensor]],
    lengths: Tensor,
    frame_seconds: float,
) -> list[Timing]:
    """`keys` are (heads, frames, head width), for each layer of each utterance."""
    counts = torch.tensor([trace.queries.shape[1] for trace in traces])
    scores = keys[0][0].new_zeros(
        len(traces), int(counts.max()), int(lengths.max()), dtype=torch.float
    )
    heads, attention = _alignment_heads(model), []
    for row, (trace, layers, length) in enumerate(zip(traces, keys, lengths.tolist(), strict=True)):
        queries = trace.queries.unflatten(2, (model.network.config.heads, -1))
        query = torch.stack([queries[layer, :, head] for layer, head in heads])
        key = torch.stack([layers[layer][head, :length].T for layer, head in heads]).mT
        weights = attention_weights(query.float(), key.float())
        attention.append(weights.mean(0))
        scores[row, : query.shape[1], :length] = _standing_out(weights)
    scores = scores.cpu()
    edges = best_path(scores, torch.zeros(scores.shape[:2], dtype=torch.long), counts, lengths)
    timings = []
    for trace, weights, frames in zip(traces, attention, edges.numpy(), strict=True):
        count = len(trace.probabilities)
        starts, ends = frames[:count], frames[1 : count + 1]
        peaks = [
            start + row[start:end].argmax() if end > start else start
            for row, start, end in zip(weights.cpu().numpy(), starts, ends, strict=False)
        ]
        times = np.array([starts, peaks, ends]) * frame_seconds
        timings.append(Timing(times[0], times[1], times[2], np.array(trace.probabilities)))
    return timings


def _alignment_heads(model: SpeechModel) -> Sequence[tuple[int, int]]:
    config = model.network.config
    upper_half = range(config.decoder_layers // 2, config.decoder_layers)
    return model.alignment_heads or [
        (layer, head) for layer in upper_half for head in range(config.heads)
    ]


def _standing_out(weights: Tensor) -> Tensor:
    """From (heads, tokens, frames) to how far each token stands out from the rest at each frame."""
    centered = weights.sub_(weights.mean(1, keepdim=True))
    spread = centered.square().mean(1, keepdim=True).add_(1e-20).rsqrt_()
    return centered.mul_(spread).mean(0)
