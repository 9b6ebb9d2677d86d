"""The decoder: from the tokens so far and the encoder's output to scores for the next token."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from asr.model.attention import CrossAttention, SelfAttention
from asr.model.config import ModelConfig
from asr.model.dropout import Dropout
from asr.model.padding import Padding
from asr.model.positions import Positions
from asr.model.state import DecoderState, Memory
from asr.model.sublayers import FeedForward, Residual


class DecoderBlock(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention = Residual(SelfAttention(config.width, config.heads), config)
        self.cross_attention = Residual(CrossAttention(config.width, config.heads), config)
        self.feed_forward = Residual(FeedForward(config), config)

    def forward(
        self, text: Tensor, future: Tensor | None, state: DecoderState, layer: int
    ) -> Tensor:
        text = self.attention(text, future, state, layer)
        text = self.cross_attention(text, state, layer)
        return self.feed_forward(text)


class Decoder(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary_size: int) -> None:
        super().__init__()
        # Handing over a weight skips the layer's own initialization, which is slow on `meta`.
        weight = torch.empty(vocabulary_size, config.width).uniform_(-1, 1)
        self.embedding = nn.Embedding.from_pretrained(weight, freeze=False)
        self.positions = Positions(config.decoder_positions, config.width)
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(DecoderBlock(config) for _ in range(config.decoder_layers))
        self.norm = nn.LayerNorm(config.width)
        self.output = nn.Linear(config.width, vocabulary_size, bias=False)
        self.rounds_memory = False  # Whether inference keeps what cross-attention reads in bytes

    def start(self, encoded: Tensor, lengths: Tensor) -> DecoderState:
        """The state before any token, for the encoder's output (utterances, frames, width)."""
        memory = list(self.memories(encoded))
        return DecoderState(memory, Padding(lengths, encoded).bias, list(range(len(encoded))))

    def memories(self, encoded: Tensor) -> Iterator[Memory]:
        return (block.cross_attention.layer.remember(encoded) for block in self.blocks)  # type: ignore[operator, union-attr]

    def forward(self, tokens: Tensor, state: DecoderState) -> Tensor:
        """Read (rows, new tokens), and give the vector after each: (rows, new tokens, width)."""
        future = state.advance(tokens.shape[1])
        text = self.dropout(self.positions(self.embedding(tokens), state.length, state.positions))
        for layer, block in enumerate(self.blocks):
            text = block(text, future, state, layer)
        return self.norm(text)

    def next_logits(self, tokens: Tensor, state: DecoderState) -> Tensor:
        """Read (rows, new tokens), and score what may follow the last: (rows, vocabulary)."""
        return self.output(self(tokens, state)[:, -1]).float()
