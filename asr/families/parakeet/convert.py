"""From Parakeet in the Hugging Face layout to our classes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from asr import limits
from asr.config import Count, PositiveCount, Range, Share
from asr.errors import AsrError
from asr.families import files
from asr.families.base import SpeechModel
from asr.families.parakeet.tokenizer import ParakeetTokenizer
from asr.families.rounded import with_rounded_weights
from asr.features import StandardizedLogMel
from asr.model.config import Layers, ModelConfig
from asr.model.conformer import FastConformerEncoder
from asr.model.empty import without_weights
from asr.model.network import Network
from asr.model.transducer import Transducer, TransducerConfig

WINDOW_SECONDS = 40.0  # It makes fewer errors in long windows, which cost it little more.
BATCH_NORM_EPSILON = 1e-5

# Patterns for the names of published weights, and ours. They are replaced in this order.
NAMES = {
    r"^encoder\.layers": "encoder.blocks",
    r"subsampling\.linear": "subsampling.projection",
    r"\.norm_feed_forward1": ".first_feed_forward.norm",
    r"\.norm_feed_forward2": ".feed_forward.norm",
    r"norm_self_att": "attention.norm",
    r"norm_conv": "convolution.norm",
    r"norm_out": "norm",
    r"feed_forward1": "first_feed_forward.layer",
    r"feed_forward2": "feed_forward.layer",
    r"linear1": "expand",
    r"linear2": "output",
    r"self_attn\.([qkv]_proj)": r"attention.\1",
    r"self_attn": "attention.layer",
    r"o_proj": "output",
    r"relative_k_proj": "distance_key",
    r"bias_u": "content_bias",
    r"bias_v": "distance_bias",
    r"\.conv\.": ".convolution.layer.",
    r"pointwise_conv1": "gated",
    r"depthwise_conv": "depthwise",
    r"pointwise_conv2": "output",
    r"^ctc_head": "ctc_head.projection",
    r"^encoder_projector": "transducer.frame_projection",
    r"^decoder\.decoder_projector": "transducer.text_projection",
    r"^decoder": "transducer",
    r"^joint\.head": "transducer.output",
}

Width = Annotated[int, Range(2, limits.MODEL_WIDTH)]


@dataclass(frozen=True)
class EncoderConfig:
    hidden_size: Width = 1024
    num_hidden_layers: Layers = 24
    num_attention_heads: PositiveCount = 8
    intermediate_size: PositiveCount = 4096
    hidden_act: Literal["silu"] = "silu"
    subsampler_hidden_act: Literal["relu"] = "relu"
    conv_kernel_size: PositiveCount = 9
    subsampling_factor: Literal[2, 4, 8, 16] = 8
    subsampling_conv_channels: PositiveCount = 256
    subsampling_conv_kernel_size: Literal[3] = 3
    subsampling_conv_stride: Literal[2] = 2
    num_mel_bins: Annotated[int, Range(16, 256)] = 80
    scale_input: bool = True


@dataclass(frozen=True)
class ParakeetConfig:
    """What is read of config.json, with transformers' defaults."""

    model_type: str = "parakeet_tdt"
    encoder_config: EncoderConfig = field(default_factory=EncoderConfig)
    vocab_size: PositiveCount = 8193
    pad_token_id: Count = 1024  # A CTC head's blank
    blank_token_id: Count = 8192  # A transducer's
    decoder_hidden_size: Width = 640
    num_decoder_layers: Layers = 2
    hidden_act: Literal["relu"] = "relu"
    max_symbols_per_step: Annotated[int, Range(1, 100)] = 10
    durations: tuple[Count, ...] = (0, 1, 2, 3, 4)


@dataclass(frozen=True)
class PreprocessorConfig:
    sampling_rate: Literal[16_000] = 16_000
    hop_length: Literal[160] = 160
    win_length: Literal[400] = 400
    n_fft: Literal[512] = 512
    preemphasis: Share = 0.97


def load_parakeet(folder: Path, *, rounds: bool) -> SpeechModel:
    table = files.read_json(path := folder / "config.json")
    config = _checked_config(table, path)
    front_end, network = empty_encoder(table, files.preprocessor_table(folder), path)
    blank = config.pad_token_id if network.transducer is None else config.blank_token_id
    if blank >= config.vocab_size:
        raise AsrError(f"{folder / 'config.json'}: the blank is not among its vocab_size tokens")
    tokenizer = ParakeetTokenizer(folder, config.vocab_size, blank)

    def read_weights() -> dict[str, Tensor]:
        shapes = {name: weight.shape for name, weight in network.state_dict().items()}
        published = files.read_weights(folder)
        with files.reading(folder / files.weight_files(folder)[0]):
            weights = _our_weights(published, shapes, config.encoder_config)
        files.check_shapes(weights, shapes, folder)
        return weights

    return SpeechModel(
        front_end,
        with_rounded_weights(network, folder, read_weights)
        if rounds
        else network.with_weights(read_weights()),
        tokenizer,
        WINDOW_SECONDS,
    )


def empty_encoder(
    published: Mapping[str, Any], preprocessor: Mapping[str, Any], path: Path
) -> tuple[StandardizedLogMel, Network]:
    config, its_path = _checked_config(published, path), path.with_name("preprocessor_config.json")
    preemphasis = files.checked(PreprocessorConfig(), preprocessor, its_path).preemphasis
    front_end = StandardizedLogMel(config.encoder_config.num_mel_bins, preemphasis)
    with without_weights():
        return front_end, _network(config)


def _checked_config(published: Mapping[str, Any], path: Path) -> ParakeetConfig:
    table = dict(published)
    nested = table.pop("encoder_config", None)
    encoder = files.checked(EncoderConfig(), nested if isinstance(nested, dict) else {}, path)
    if encoder.hidden_size % (2 * encoder.num_attention_heads) or not encoder.conv_kernel_size % 2:
        raise AsrError(
            f"{path}: hidden_size must be an even multiple of num_attention_heads, and "
            f"conv_kernel_size odd; correct it, or {files.remedy(path)}"
        )
    return files.checked(ParakeetConfig(encoder_config=encoder), table, path)


def _network(published: ParakeetConfig) -> Network:
    shape, has_ctc = published.encoder_config, published.model_type == "parakeet_ctc"
    config = ModelConfig(
        width=shape.hidden_size,
        heads=shape.num_attention_heads,
        feed_forward=shape.intermediate_size,
        encoder_layers=shape.num_hidden_layers,
        decoder_layers=0,
        kernel_size=shape.conv_kernel_size,
        activation=shape.hidden_act,
        dropout=0.0,
        subsampling_channels=shape.subsampling_conv_channels,
        ctc_outputs=int(has_ctc),
    )
    halvings = shape.subsampling_factor.bit_length() - 1
    encoder, transducer = FastConformerEncoder(config, shape.num_mel_bins, halvings), None
    if not has_ctc:
        head = TransducerConfig(
            published.decoder_hidden_size,
            published.num_decoder_layers,
            published.durations if published.model_type == "parakeet_tdt" else (0,),
            published.max_symbols_per_step,
        )
        transducer = Transducer(head, config.width, published.vocab_size)
    return Network(config, shape.num_mel_bins, published.vocab_size, encoder, transducer)


def _our_weights(
    published: Mapping[str, Tensor], shapes: Mapping[str, torch.Size], config: EncoderConfig
) -> dict[str, Tensor]:
    weights = {}
    for name, weight in published.items():
        for theirs, ours in NAMES.items():
            name = re.sub(theirs, ours, name)
        if weight.ndim == 3:  # Our pointwise convolutions are linear layers, and the others are 2D.
            weight = weight[..., None] if "depthwise" in name else weight[..., 0]
        weights[name] = weight / 2 if "feed_forward.layer.output" in name else weight
    weights = files.stacked_projections(weights)
    for name, shape in shapes.items():
        if name.startswith("encoder.blocks") and name.endswith(".bias"):  # Some models have none.
            weights.setdefault(name, torch.zeros(shape))
    for name in [name for name in weights if name.endswith(".depthwise.weight")]:
        _fold_batch_norm(weights, name.removesuffix(".depthwise.weight"))
    for layer in range(sum(name.startswith("transducer.lstm.weight_ih") for name in weights)):
        taken = {
            kind: [weights.pop(f"transducer.lstm.{kind}_{part}_l{layer}") for part in ("ih", "hh")]
            for kind in ("weight", "bias")
        }
        weights[f"transducer.cells.{layer}.weight"] = torch.cat(taken["weight"], dim=1)
        weights[f"transducer.cells.{layer}.bias"] = torch.add(*taken["bias"])
    # Their rows run over channels and then frequencies, and ours the other way, as they are stored.
    name, gain = (
        "encoder.subsampling.projection",
        config.hidden_size**0.5 if config.scale_input else 1,
    )
    by_channel = weights[f"{name}.weight"].unflatten(1, (config.subsampling_conv_channels, -1))
    weights[f"{name}.weight"] = by_channel.mT.flatten(1) * gain
    weights[f"{name}.bias"] = weights[f"{name}.bias"] * gain
    return weights


def _fold_batch_norm(weights: dict[str, Tensor], module: str) -> None:
    parts = "weight", "bias", "running_mean", "running_var"
    gain, shift, mean, variance = (weights.pop(f"{module}.norm.{part}").float() for part in parts)
    weights.pop(f"{module}.norm.num_batches_tracked", None)
    scale = gain * (variance + BATCH_NORM_EPSILON).rsqrt()
    weight, bias = f"{module}.depthwise.weight", f"{module}.depthwise.bias"
    weights[weight] = weights[weight] * scale[:, None, None, None]
    weights[bias] = (weights[bias] - mean) * scale + shift
