"""Decoder steps as one CUDA graph. A GPU does a small kernel faster than Python can launch it."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from asr.model.decoder import Decoder
from asr.model.state import DecoderState


@dataclass
class StaticState(DecoderState):
    """Every step has the same shapes: it reads the whole cache, and its place is a tensor."""

    def advance(self, count: int) -> Tensor:
        assert isinstance(self.places, Tensor) and self.cache is not None
        self.places += 1
        written = torch.arange(self.length, device=self.places.device) <= self.places
        return written.to(self.cache.dtype).log()[None, None, None]


class GraphedSteps:
    """Stands in for `decoder.next_logits`, one token at a time, on the tensors of one state.

    A search keeps its live rows at the front of those tensors. The graph steps them all.
    """

    def __init__(self, decoder: Decoder, state: DecoderState) -> None:
        assert state.cache is not None
        _, _, rows, _, capacity, _ = state.cache.shape
        device = state.cache.device
        state.cache[:, :, :, :, state.length :] = 0  # Whatever is hidden must still be finite.
        place = torch.tensor([state.length - 1], device=device)
        self.static = StaticState(**vars(state))
        self.static.length, self.static.places = capacity, place
        self.tokens = torch.zeros(rows, 1, dtype=torch.long, device=device)
        self.graph = torch.cuda.CUDAGraph()
        stream = _capture_stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            decoder.next_logits(self.tokens, self.static)  # Libraries set up on their first call.
            place -= 1
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                self.logits = decoder.next_logits(self.tokens, self.static)
            finally:
                self.graph.capture_end()
        torch.cuda.current_stream(device).wait_stream(stream)

    def __call__(self, tokens: Tensor, state: DecoderState) -> Tensor:
        self.tokens[: len(tokens)] = tokens
        self.graph.replay()
        state.length += 1
        return self.logits[: len(tokens)]


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)
