"""The shape of a network."""

from dataclasses import dataclass
from typing import Annotated, Literal

from asr import limits
from asr.config import Count, Formerly, PositiveCount, Range
from asr.errors import AsrError

Layers = Annotated[int, Range(1, limits.MODEL_LAYERS)]


@dataclass(frozen=True)
class ModelConfig:
    width: Annotated[int, Range(1, limits.MODEL_WIDTH)] = 144
    heads: PositiveCount = 4
    feed_forward: PositiveCount = 576
    encoder_layers: Layers = 6
    decoder_layers: Layers = 3  # A published model with no attention decoder has 0.
    # "conformer" is a Transformer with the Conformer's convolution module in each block.
    encoder: Annotated[
        Literal["conformer", "transformer", "lstm", "gru"], Formerly(convolution="conformer")
    ] = "conformer"
    # What writes the text beside the CTC head. With "ctc", nothing does.
    decoder: Literal["attention", "transducer", "ctc"] = "attention"
    # Whether the encoder can also read a chunk at a time, with no sight of what follows it
    streaming: bool = False
    kernel_size: PositiveCount = 15
    # Layer normalization before or after each sublayer, or PowerNorm before it
    norm: Literal["pre", "post", "power"] = "pre"
    activation: Literal["relu", "gelu", "silu"] = "relu"
    dropout: Annotated[float, Range(0, 0.9)] = 0.1
    # "conv2d" shortens time by four, Whisper's "conv1d" by two, and "linear" by `stacked_frames`.
    subsampling: Literal["conv2d", "conv1d", "linear"] = "conv2d"
    stacked_frames: Annotated[int, Range(1, limits.CTC_OUTPUTS)] = 1
    input_dropout: Annotated[float, Range(0, 0.9)] = 0.0  # Of what a "linear" input layer reads
    subsampling_channels: PositiveCount = 32
    # The rows of a stored position table. 0 computes sinusoids, for any length.
    encoder_positions: Count = 0
    decoder_positions: Count = 0
    tied_embedding: bool = False
    # CTC outputs for each encoder frame; 0 is no CTC head. Fast speech needs more than one.
    ctc_outputs: Count = 2

    @property
    def is_narrow(self) -> bool:
        """Whether its products are so small that a CPU spends more on starting them."""
        return self.width <= 256

    @property
    def subsampling_factor(self) -> int:
        return {"conv2d": 4, "conv1d": 2, "linear": self.stacked_frames}[self.subsampling]

    def check(self) -> None:
        """The rules that tie one setting to another."""
        if self.width % self.heads or self.width % 2:
            raise AsrError(
                f"model.width must be even and a multiple of model.heads, "
                f"not {self.width} with {self.heads} heads"
            )
        if self.kernel_size % 2 == 0:
            raise AsrError(f"model.kernel_size must be odd, not {self.kernel_size}")
        if self.decoder == "ctc" and not self.ctc_outputs:
            raise AsrError("with model.decoder ctc, ctc_weight and model.ctc_outputs cannot be 0")
        if self.streaming and self.encoder in ("lstm", "gru"):
            raise AsrError(f"the {self.encoder} encoder reads both ways, and cannot be --streaming")
        if self.streaming and self.subsampling != "conv2d":
            raise AsrError(
                "--streaming needs an encoder of our own, with conv2d subsampling: a published one "
                "reads ahead. Leave out --from, or --streaming: any model works in asr listen"
            )
