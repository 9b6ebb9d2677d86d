"""The transducer head: a prediction network over the text so far, and a joint network.

A token-and-duration transducer (Xu et al., 2023) also says how many frames to move on by.
"""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from asr.model.dropout import Dropout

# The joint network holds about this many numbers at a time. All of a lattice's would be gigabytes.
JOINT_ELEMENTS = {"cpu": 1 << 22, "cuda": 1 << 27, "mps": 1 << 25}


@dataclass(frozen=True)
class TransducerConfig:
    width: int
    layers: int
    # A plain RNN-Transducer has only 0: a token stays on its frame, and a blank takes one.
    durations: tuple[int, ...] = (0,)
    most_tokens_a_frame: int = 10
    dropout: float = 0.0  # Of what the prediction network reads and gives


class Transducer(nn.Module):
    def __init__(self, config: TransducerConfig, encoder_width: int, vocabulary_size: int) -> None:
        super().__init__()
        self.config, self.vocabulary_size, width = config, vocabulary_size, config.width
        weight = torch.empty(vocabulary_size, width).uniform_(-1, 1)
        self.embedding = nn.Embedding.from_pretrained(weight, freeze=False)
        # LSTM cells, as linear layers over their input and their last output, which can be packed
        self.cells = nn.ModuleList(nn.Linear(2 * width, 4 * width) for _ in range(config.layers))
        self.dropout = Dropout(config.dropout)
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
        text, states = self.dropout(self.embedding(tokens)), []
        for layer, cell in enumerate(self.cells):
            output, memory = state[:, layer].unbind(1)
            gates = cell(torch.cat([text, output.to(text.dtype)], dim=1)).float()
            entering, kept, candidate, leaving = gates.chunk(4, dim=1)
            memory = kept.sigmoid() * memory + entering.sigmoid() * candidate.tanh()
            output = leaving.sigmoid() * memory.tanh()
            text = output.to(text.dtype)
            states += [output, memory]
        return self.text_projection(self.dropout(text)), torch.stack(states, dim=1).view_as(state)

    def joint(self, frames: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        """The log probabilities of the tokens and of the durations, for projected frames."""
        logits = self.output((frames + text).relu_()).float()
        tokens, durations = logits[..., : self.vocabulary_size], logits[..., self.vocabulary_size :]
        if not self.config.durations[1:]:
            durations = torch.zeros_like(tokens[..., :1])
        return tokens.log_softmax(-1), durations.log_softmax(-1)

    def lattice(self, encoded: Tensor, tokens: Tensor) -> Tensor:
        """For (batch, frames, width), and known texts that start with the blank.

        Gives (batch, frames, tokens written + 1, 2 + durations): the log probabilities of the next
        token, of a blank, and of each duration. The backward pass computes the logits again.
        """
        state, predictions = self.start(len(tokens)), []
        for column in tokens.unbind(1):
            prediction, state = self.predict(column, state)
            predictions.append(prediction)
        text = torch.stack(predictions, dim=1)[:, None]
        following, blanks = F.pad(tokens[:, 1:], (0, 1)), tokens[:, :1].expand_as(tokens)
        wanted = torch.stack([following, blanks], dim=2)[:, None]

        def scores(frames: Tensor) -> Tensor:
            log_probs, durations = self.joint(frames[:, :, None], text)
            return torch.cat([log_probs.take_along_dim(wanted, 3), durations], dim=3)

        per_frame = tokens.numel() * max(self.vocabulary_size, self.config.width)
        step = max(1, JOINT_ELEMENTS[encoded.device.type] // per_frame)
        parts = self.frame_projection(encoded).split(step, dim=1)
        again = partial(checkpoint, scores, use_reentrant=False, preserve_rng_state=False)
        return torch.cat(list(map(again, parts)), dim=1)
