"""From Whisper in the Hugging Face layout to our classes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from asr.checkpoint import SpeechModel
from asr.families.whisper.tokenizer import Tuning, WhisperTokenizer
from asr.features import FeatureConfig, FrontEnd
from asr.model.config import ModelConfig
from asr.model.network import Network

WINDOW_SECONDS = 30.0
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


def load_whisper(folder: Path) -> SpeechModel:
    published = json.loads((folder / "config.json").read_bytes())
    weights: dict[str, Tensor] = {}
    for shard in _weight_files(folder):
        weights |= safetensors.torch.load_file(shard)
    front_end, network = convert(published, weights)
    tuned = json.loads(path.read_bytes()) if (path := folder / TUNING_FILE).exists() else {}
    tuning = Tuning(tuned["task"], tuned["borrowed"]) if tuned else Tuning()
    tokenizer = WhisperTokenizer(folder, published, tuning)
    language = tuned.get("language") if tokenizer.language_tokens else "en"
    generation = json.loads((folder / "generation_config.json").read_bytes())
    heads = tuple((layer, head) for layer, head in generation.get("alignment_heads") or ())
    return SpeechModel(
        front_end,
        network,
        tokenizer,
        WINDOW_SECONDS,
        language,
        tuning.task,
        alignment_heads=heads,
        script=tuned.get("script"),
    )


def convert(
    published: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> tuple[FrontEnd, Network]:
    """Ours, from a config and weights as transformers has them."""
    mels = published["num_mel_bins"]
    front_end = FrontEnd(FeatureConfig(mels=mels, centering="none"))
    front_end.mean.fill_(-4)
    front_end.deviation.fill_(4)
    return front_end, Network.from_weights(_model_config(published), mels, _our_weights(weights))


def _weight_files(folder: Path) -> list[Path]:
    shards = sorted(folder.glob("model-*-of-*.safetensors"))
    return shards or [folder / "model.safetensors"]


def _model_config(published: Mapping[str, Any]) -> ModelConfig:
    return ModelConfig(
        width=published["d_model"],
        heads=published["encoder_attention_heads"],
        feed_forward=published["encoder_ffn_dim"],
        encoder_layers=published["encoder_layers"],
        decoder_layers=published["decoder_layers"],
        encoder="transformer",
        activation="gelu",
        dropout=0.0,
        subsampling="conv1d",
        encoder_positions=published["max_source_positions"],
        decoder_positions=published["max_target_positions"],
        tied_embedding=published.get("tie_word_embeddings", True),
        ctc_outputs=0,
    )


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
