"""Multi-head attention."""

from torch import Tensor, nn

from asr.backends.attention import attend
from asr.model.state import DecoderState, Memory
from asr.model.streaming import EncoderCache


def split_heads(projected: Tensor, parts: int, heads: int) -> Tensor:
    """From (batch, length, parts · width) to (parts, batch, heads, length, head width)."""
    split = projected.unflatten(2, (parts, heads, -1)).permute(2, 0, 3, 1, 4)
    return split if split.is_cuda else split.contiguous()  # CUDA's kernels take any strides.


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(
        self,
        sequence: Tensor,
        bias: Tensor | None,
        cache: DecoderState | EncoderCache | None = None,
        layer: int = 0,
    ) -> Tensor:
        query, keys_and_values, bias = self.project(sequence, bias)
        if cache is not None:
            keys_and_values = cache.remember(layer, keys_and_values)
        key, value = keys_and_values
        return self.output(attend(query.to(key.dtype), key, value, bias).to(query.dtype))

    def project(
        self, sequence: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The queries, the keys stacked with the values, and what is added to their scores."""
        projected = split_heads(self.query_key_value(sequence), 3, self.heads)
        return projected[0], projected[1:], bias


class CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def remember(self, encoded: Tensor) -> Memory:
        """The keys and values of the encoder's output, which every step reads."""
        return Memory(*split_heads(self.key_value(encoded), 2, self.heads))

    def forward(self, sequence: Tensor, state: DecoderState, layer: int) -> Tensor:
        key, value = state.memory[layer]
        queries = self.query(sequence)
        state.note_queries(layer, queries)
        # The beams of an utterance become extra queries on its one memory.
        query = split_heads(queries.view(len(key), -1, sequence.shape[2]), 1, self.heads)[0]
        return self.output(attend(query, key, value, state.memory_bias)).view_as(sequence)
