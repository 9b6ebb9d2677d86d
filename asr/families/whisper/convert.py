"""From Whisper in the Hugging Face layout to our classes."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import permutations, product
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from asr import limits
from asr.config import PositiveCount, Range
from asr.errors import AsrError
from asr.families import files
from asr.families.whisper.model import WhisperModel
from asr.families.whisper.tokenizer import TIMESTAMP_SECONDS, Tuning, WhisperTokenizer
from asr.features import FeatureConfig, LogMel
from asr.model.config import ModelConfig
from asr.model.empty import without_weights
from asr.model.network import Network
from asr.text.chinese import Script
from asr.text.tokenizer import Task

# What the Hugging Face layout has no place for. Only a model that was fine-tuned here has one.
TUNING_FILE = "tuning.json"

# Parts of a published weight's name, and ours. They are replaced in this order.
NAMES = {
    "model.": "",
    "proj_out": "decoder.output",
    "conv1": "subsampling.first",
    "conv2": "subsampling.second",
    "embed_tokens": "embedding",
    "embed_positions.weight": "positions.table",
    "layers": "blocks",
    "self_attn_layer_norm": "attention.norm",
    "encoder_attn_layer_norm": "cross_attention.norm",
    "final_layer_norm": "feed_forward.norm",
    "layer_norm": "norm",
    "self_attn": "attention.layer",
    "encoder_attn": "cross_attention.layer",
    "out_proj": "output",
    "fc1": "feed_forward.layer.expand",
    "fc2": "feed_forward.layer.output",
}
# Our projections, and the published ones that are stacked to make each.
STACKS = {
    "attention": {"query_key_value": "qkv"},
    "cross_attention": {"query": "q", "key_value": "kv"},
}


@dataclass(frozen=True)
class WhisperConfig:
    """What is read of config.json, with transformers' defaults."""

    vocab_size: PositiveCount = 51_865
    num_mel_bins: Annotated[int, Range(1, 256)] = 80
    d_model: Annotated[int, Range(1, limits.MODEL_WIDTH)] = 384
    encoder_layers: Annotated[int, Range(1, limits.MODEL_LAYERS)] = 4
    decoder_layers: Annotated[int, Range(1, limits.MODEL_LAYERS)] = 4
    encoder_attention_heads: PositiveCount = 6
    decoder_attention_heads: PositiveCount = 6
    encoder_ffn_dim: Annotated[int, Range(1, 8 * limits.MODEL_WIDTH)] = 1536
    decoder_ffn_dim: Annotated[int, Range(1, 8 * limits.MODEL_WIDTH)] = 1536
    max_source_positions: PositiveCount = 1500
    max_target_positions: PositiveCount = 448
    activation_function: Literal["gelu", "relu"] = "gelu"
    tie_word_embeddings: bool = True


@dataclass(frozen=True)
class Taught:
    """What is read of the tuning file, beside its borrowed tokens."""

    task: Task = "transcribe"
    language: str | None = None
    script: Script | None = None


def load_whisper(folder: Path) -> WhisperModel:
    published = _read_config(folder / "config.json")
    front_end, network = convert(published, files.read_weights(folder), folder)
    if (path := folder / TUNING_FILE).exists():
        tuned = files.read_json(path)
        taught = files.checked(Taught(), tuned, path)
        with files.reading(path):
            tuning = Tuning(taught.task, dict(tuned["borrowed"]))
            tokenizer = WhisperTokenizer(folder, published, tuning)
        language = taught.language if tokenizer.language_tokens else "en"
    else:
        taught, tokenizer = Taught(), WhisperTokenizer(folder, published)
        language = tokenizer.saved_language()
    # Some fine-tuned models have a shorter window than OpenAI's 30 s.
    window_seconds = round(network.config.encoder_positions * TIMESTAMP_SECONDS, 2)
    return WhisperModel(
        front_end,
        network,
        tokenizer,
        window_seconds,
        language,
        tokenizer.tuning.task,
        alignment_heads=_alignment_heads(tokenizer, network.config),
        script=taught.script,
    )


def convert(
    published: Mapping[str, Any], weights: Mapping[str, Tensor], folder: Path = Path()
) -> tuple[LogMel, Network]:
    """Ours, from a config and weights as transformers has them. Errors name the `folder`."""
    config = files.checked(WhisperConfig(), published, folder / "config.json")
    weights = _completed(weights)
    files.check_shapes(weights, _published_shapes(config), folder)
    # As in transformers, an output layer that was stored with values of its own is not tied.
    output, embedding = weights["proj_out.weight"], weights["decoder.embed_tokens.weight"]
    is_tied = config.tie_word_embeddings and (output is embedding or torch.equal(output, embedding))
    shape = _model_config(config, is_tied)
    ours = _our_weights(_widened(weights, shape.feed_forward))
    return _front_end(config), Network.from_weights(shape, config.num_mel_bins, ours)


def empty_encoder(
    published: Mapping[str, Any], _preprocessor: Mapping[str, Any], path: Path
) -> tuple[LogMel, Network]:
    config = files.checked(WhisperConfig(), published, path)
    front_end = _front_end(config)
    with without_weights():
        return front_end, Network(_model_config(config, is_tied=False), config.num_mel_bins, 1)


def _front_end(config: WhisperConfig) -> LogMel:
    front_end = LogMel(FeatureConfig(mels=config.num_mel_bins, centering="none"))
    front_end.mean.fill_(-4)
    front_end.deviation.fill_(4)
    return front_end


def _read_config(path: Path) -> dict[str, Any]:
    """All of config.json, with the keys that matter here checked and filled in."""
    published = files.read_json(path)
    config = files.checked(WhisperConfig(), published, path)
    if published.get("quantization_config"):
        raise AsrError(
            f"{path}: the weights are quantized for another runtime; use the model that they "
            "were made from, in float32, float16 or bfloat16"
        )
    heads = config.encoder_attention_heads
    if config.d_model % heads:
        raise AsrError(
            f"{path}: d_model must be a multiple of encoder_attention_heads, not {config.d_model} "
            f"with {heads} heads; correct it, or {files.remedy(path)}"
        )
    if config.decoder_attention_heads != heads:
        raise AsrError(
            f"{path}: the encoder has {heads} attention heads and the decoder "
            f"{config.decoder_attention_heads}, and only equal numbers are supported; run this "
            "model with transformers"
        )
    return published | asdict(config)


def _alignment_heads(
    tokenizer: WhisperTokenizer, config: ModelConfig
) -> tuple[tuple[int, int], ...]:
    """A distilled model may list those of its teacher, which say nothing about its own."""
    listed = tokenizer.generation.alignment_heads
    existing = set(product(range(config.decoder_layers), range(config.heads)))
    return tuple((layer, head) for layer, head in listed) if existing.issuperset(listed) else ()


def _model_config(config: WhisperConfig, is_tied: bool) -> ModelConfig:
    return ModelConfig(
        width=config.d_model,
        heads=config.encoder_attention_heads,
        feed_forward=max(config.encoder_ffn_dim, config.decoder_ffn_dim),
        encoder_layers=config.encoder_layers,
        decoder_layers=config.decoder_layers,
        encoder="transformer",
        activation=config.activation_function,
        dropout=0.0,
        subsampling="conv1d",
        encoder_positions=config.max_source_positions,
        decoder_positions=config.max_target_positions,
        tied_embedding=is_tied,
        ctc_outputs=0,
    )


def _completed(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without the optional prefix, and with both of two tied weights, of which either is stored."""
    weights = {name.removeprefix("model."): tensor for name, tensor in stored.items()}
    for name, other in permutations(["decoder.embed_tokens.weight", "proj_out.weight"]):
        if other in weights:
            weights.setdefault(name, weights[other])
    return weights


def _published_shapes(config: WhisperConfig) -> dict[str, tuple[int, ...]]:
    """The weights that a config calls for."""
    width = config.d_model
    layers: dict[str, tuple[int, ...]] = {
        "encoder.conv1": (width, config.num_mel_bins, 3),
        "encoder.conv2": (width, width, 3),
        "encoder.embed_positions": (config.max_source_positions, width),
        "decoder.embed_positions": (config.max_target_positions, width),
        "decoder.embed_tokens": (config.vocab_size, width),
        "proj_out": (config.vocab_size, width),
    }
    for side, count, inner, attentions in [
        ("encoder", config.encoder_layers, config.encoder_ffn_dim, ["self"]),
        ("decoder", config.decoder_layers, config.decoder_ffn_dim, ["self", "encoder"]),
    ]:
        block = {"fc1": (inner, width), "fc2": (width, inner), "final_layer_norm": (width,)}
        for kind in attentions:
            block |= {f"{kind}_attn.{part}_proj": (width, width) for part in ("q", "k", "v", "out")}
            block[f"{kind}_attn_layer_norm"] = (width,)
        layers[f"{side}.layer_norm"] = (width,)
        layers |= {f"{side}.layers.{i}.{name}": block[name] for i in range(count) for name in block}
    return {f"{name}.weight": shape for name, shape in layers.items()} | {
        f"{name}.bias": shape[:1]
        for name, shape in layers.items()
        if not re.search("embed|proj_out|k_proj", name)
    }


def _widened(weights: Mapping[str, Tensor], feed_forward: int) -> dict[str, Tensor]:
    """Our encoder and decoder share one feed-forward size. Units of zeros change no output."""
    widened = dict(weights)
    for name, weight in weights.items():
        axis = 0 if ".fc1." in name else 1 if name.endswith(".fc2.weight") else None
        if axis is not None and (missing := feed_forward - weight.shape[axis]):
            widened[name] = F.pad(weight, (0, 0) * (weight.ndim - 1 - axis) + (0, missing))
    return widened


def _our_weights(published: Mapping[str, Tensor]) -> dict[str, Tensor]:
    weights = {our_name(name): tensor for name, tensor in published.items()}
    for name in list(weights):
        if match := re.fullmatch(r"(.*\.(\w+)\.layer)\.q_proj\.(weight|bias)", name):
            layer, attention, kind = match.groups()
            # Whisper's keys have no bias, since the softmax would cancel it.
            weights.setdefault(f"{layer}.k_proj.{kind}", torch.zeros_like(weights[name]))
            for ours, parts in STACKS[attention].items():
                stack = [weights.pop(f"{layer}.{part}_proj.{kind}") for part in parts]
                weights[f"{layer}.{ours}.{kind}"] = torch.cat(stack)
    return weights


def our_name(name: str) -> str:
    for theirs, ours in NAMES.items():
        name = name.replace(theirs, ours)
    return name
