"""Partial text from a streaming model, which encodes each chunk once and searches it greedily."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asr.audio import Samples
from asr.families.base import SpeechModel
from asr.features import HOP_LENGTH, WINDOW_LENGTH, LogMel
from asr.model.encoder import TransformerEncoder
from asr.model.streaming import EncoderCache
from asr.search.beam import Hypothesis, SearchOptions
from asr.search.transducer import transducer_search

# A chunk's first window begins in the frames before it, and its last one ends after it.
LEAD_FRAMES, LOOKAHEAD = 2, WINDOW_LENGTH // 2 - HOP_LENGTH
GREEDY = SearchOptions(beam_size=1)


class Stream:
    """One utterance. Whoever has its samples keeps `samples` up to date, and calls `advance`."""

    def __init__(self, model: SpeechModel, chunk_seconds: float, task: str) -> None:
        front_end, network = model.front_end, model.network
        assert isinstance(front_end, LogMel)
        self.model, self.by_transducer = model, task == model.task and bool(network.transducer)
        self.chunk_length = model.frame_length * max(1, round(chunk_seconds / model.frame_seconds))
        self.samples: Samples = np.zeros(0, np.float32)  # From the utterance's start
        self.position = 0  # How many of them have been encoded
        self.tokens: list[int] = []
        self.level = front_end.no_level(1)
        self.cache = EncoderCache.empty(network.config, front_end.size, network.encoder.like)
        self.hypothesis: Hypothesis | None = None  # A transducer's, for the last chunk
        self.last_label = model.tokenizer.end  # The CTC head's, on its last frame

    @property
    def has_chunk(self) -> bool:
        return len(self.samples) >= self.position + self.chunk_length + LOOKAHEAD

    @property
    def text(self) -> str:
        return self.model.tokenizer.decode(self.tokens).strip()

    def next_clip(self) -> Samples:
        start = self.position - LEAD_FRAMES * HOP_LENGTH
        clip = self.samples[max(0, start) : self.position + self.chunk_length + LOOKAHEAD]
        return clip if start >= 0 else np.pad(clip, (-start, 0), mode="reflect")


@torch.inference_mode()
def advance(streams: Sequence[Stream]) -> list[str]:
    """Each stream's text, after all of the whole chunks that it has. They share batches."""
    while due := [stream for stream in streams if stream.has_chunk]:
        batches: defaultdict[object, list[Stream]] = defaultdict(list)
        for stream in due:
            batches[id(stream.model.network), stream.chunk_length, stream.by_transducer].append(
                stream
            )
        for batch in batches.values():
            encoded, level, cache = encode_chunks(batch)
            search = _search_transducer if batch[0].by_transducer else _search_ctc
            search(batch, encoded)
            for row, stream in enumerate(batch):
                stream.level, stream.cache = level[row : row + 1], cache.row(row)
                stream.position += stream.chunk_length
    return [stream.text for stream in streams]


def encode_chunks(streams: Sequence[Stream]) -> tuple[Tensor, Tensor, EncoderCache]:
    """The output for each one's next chunk, and the level and the cache after it."""
    front_end, encoder = streams[0].model.front_end, streams[0].model.network.encoder
    assert isinstance(front_end, LogMel) and isinstance(encoder, TransformerEncoder)
    log_mel, _ = front_end.extract([stream.next_clip() for stream in streams])
    level = torch.cat([stream.level for stream in streams])
    features, level = front_end.normalize_chunk(log_mel[:, LEAD_FRAMES:], level)
    cache = EncoderCache.joined([stream.cache for stream in streams])
    return encoder.forward_chunk(features, cache), level, cache


def _search_ctc(streams: Sequence[Stream], encoded: Tensor) -> None:
    head, blank = streams[0].model.network.ctc_head, streams[0].model.tokenizer.end
    assert head is not None
    logits, _ = head(encoded, torch.tensor(encoded.shape[1]))
    for stream, labels in zip(streams, logits.argmax(2).tolist(), strict=True):
        for label in labels:
            if label not in (blank, stream.last_label):
                stream.tokens.append(label)
            stream.last_label = label


def _search_transducer(streams: Sequence[Stream], encoded: Tensor) -> None:
    head, blank = streams[0].model.network.transducer, streams[0].model.tokenizer.end
    assert head is not None
    lengths = torch.full((len(streams),), encoded.shape[1])
    earlier = [stream.hypothesis for stream in streams]
    n_bests = transducer_search(head, encoded, lengths, blank, GREEDY, earlier=earlier)
    for stream, (best, *_) in zip(streams, n_bests, strict=True):
        stream.hypothesis = best
        stream.tokens += best.tokens
