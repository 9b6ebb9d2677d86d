"""The transducer head: a prediction network over the text so far, and a joint network.

A token-and-duration transducer (Xu et al., 2023) also says how many frames to move on by.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class TransducerConfig:
    width: int
    layers: int
    # A plain RNN-Transducer has only 0: a token stays on its frame, and a blank takes one.
    durations: tuple[int, ...] = (0,)
    most_tokens_a_frame: int = 10


class Transducer(nn.Module):
    def __init__(self, config: TransducerConfig, encoder_width: int, vocabulary_size: int) -> None:
        super().__init__()
        self.config, self.vocabulary_size, width = config, vocabulary_size, config.width
        weight = torch.empty(vocabulary_size, width).uniform_(-1, 1)
        self.embedding = nn.Embedding.from_pretrained(weight, freeze=False)
        # LSTM cells, as linear layers over their input and their last output, which can be packed
        self.cells = nn.ModuleList(nn.Linear(2 * width, 4 * width) for _ in range(config.layers))
        self.text_projection = nn.Linear(width, width)
        self.frame_projection = nn.Linear(encoder_width, width)
        durations = len(config.durations) if config.durations[1:] else 0
        self.output = nn.Linear(width, vocabulary_size + durations)

    def start(self, rows: int) -> Tensor:
        """The state before any token, in float32: (rows, layers, output and cell, width)."""
        shape = rows, self.config.layers, 2, self.config.width
        return torch.zeros(shape, device=self.embedding.weight.device)

    def predict(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Read a token for each row. Gives what the joint network reads, and the new state."""
        text, states = self.embedding(tokens), []
        for layer, cell in enumerate(self.cells):
            output, memory = state[:, layer].unbind(1)
            gates = cell(torch.cat([text, output.to(text.dtype)], dim=1)).float()
            entering, kept, candidate, leaving = gates.chunk(4, dim=1)
            memory = kept.sigmoid() * memory + entering.sigmoid() * candidate.tanh()
            output = leaving.sigmoid() * memory.tanh()
            text = output.to(text.dtype)
            states += [output, memory]
        return self.text_projection(text), torch.stack(states, dim=1).view_as(state)

    def joint(self, frames: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        """The log probabilities of the tokens and of the durations, for projected frames."""
        logits = self.output((frames + text).relu_()).float()
        tokens, durations = logits[..., : self.vocabulary_size], logits[..., self.vocabulary_size :]
        if not self.config.durations[1:]:
            durations = torch.zeros_like(tokens[..., :1])
        return tokens.log_softmax(-1), durations.log_softmax(-1)
