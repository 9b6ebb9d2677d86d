"""The whole network: an encoder, and any of the heads that read its output."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from asr.model.config import ModelConfig
from asr.model.decoder import Decoder
from asr.model.empty import without_weights
from asr.model.encoder import Encoder, TransformerEncoder
from asr.model.transducer import Transducer, TransducerConfig

# On little text, a prediction network soon knows it by heart and stops listening.
PREDICTION_DROPOUT = 0.3


class Outputs(NamedTuple):
    """Of one pass over known text, from whichever heads there are."""

    logits: Tensor | None  # The decoder's
    ctc: tuple[Tensor, Tensor] | None  # The CTC head's logits, with their lengths
    lattice: Tensor | None  # The transducer's
    lengths: Tensor  # In the encoder's frames


class CtcHead(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.outputs = config.ctc_outputs
        self.projection = nn.Linear(config.width, self.outputs * vocabulary_size)

    def forward(self, encoded: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, (batch, CTC frames, vocabulary), and how many frames of each are real."""
        batch, frames, _ = encoded.shape
        logits = self.projection(encoded).view(batch, frames * self.outputs, -1)
        return logits, lengths * self.outputs


class Network(nn.Module):
    def __init__(
        self,
        config: ModelConfig,
        mels: int,
        vocabulary_size: int,
        encoder: Encoder | None = None,
        transducer: Transducer | None = None,
    ) -> None:
        """The encoder is the config's, unless one of another architecture is given."""
        super().__init__()
        self.config, self.vocabulary_size = config, vocabulary_size
        self.encoder = TransformerEncoder(config, mels) if encoder is None else encoder
        has_decoder = config.decoder == "attention" and config.decoder_layers
        self.decoder = Decoder(config, vocabulary_size) if has_decoder else None
        self.ctc_head = CtcHead(config, vocabulary_size) if config.ctc_outputs else None
        if config.decoder == "transducer":
            shape = TransducerConfig(
                config.width, 1, dropout=PREDICTION_DROPOUT * bool(config.dropout)
            )
            transducer = Transducer(shape, config.width, vocabulary_size)
        self.transducer = transducer
        self._tie()

    @classmethod
    def from_weights(
        cls, config: ModelConfig, mels: int, weights: Mapping[str, Tensor]
    ) -> "Network":
        """A network around these very tensors, with no time spent on random ones."""
        with without_weights():
            network = cls(config, mels, vocabulary_size_of(config, weights))
        return network.with_weights(weights)

    def with_weights(self, weights: Mapping[str, Tensor]) -> "Network":
        """Take over these tensors, without a copy, and be ready for inference."""
        if self.config.tied_embedding:
            weights = {"decoder.output.weight": weights["decoder.embedding.weight"], **weights}
        self.load_state_dict(weights, assign=True)
        self._tie()
        return self.eval()

    @property
    def dtype(self) -> torch.dtype:
        """That of its activations."""
        return self.encoder.like.dtype

    def forward(self, features: Tensor, lengths: Tensor, tokens: Tensor) -> Outputs:
        encoded, lengths = self.encoder(features, lengths)
        decoder, logits = self.decoder, None
        if decoder is not None:
            logits = decoder.output(decoder(tokens, decoder.start(encoded, lengths)))
        ctc = self.ctc_head(encoded, lengths) if self.ctc_head else None
        lattice = self.transducer.lattice(encoded, tokens) if self.transducer else None
        return Outputs(logits, ctc, lattice, lengths)

    def _tie(self) -> None:
        if self.decoder is not None and self.config.tied_embedding:
            self.decoder.output.weight = self.decoder.embedding.weight


def vocabulary_size_of(config: ModelConfig, weights: Mapping[str, Tensor]) -> int:
    if config.decoder == "ctc":
        return len(weights["ctc_head.projection.bias"]) // config.ctc_outputs
    head = "transducer" if config.decoder == "transducer" else "decoder"
    return len(weights[f"{head}.embedding.weight"])
