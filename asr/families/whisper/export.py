"""From our classes back to Whisper in the Hugging Face layout."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asr import atomic
from asr.checkpoint import SpeechModel, save_tensors
from asr.families.whisper.convert import NAMES, STACKS, TUNING_FILE
from asr.families.whisper.tokenizer import WhisperTokenizer
from asr.model.network import Network

# Training changes none of these. They are passed on if the published model has them.
UNCHANGED_FILES = (
    "added_tokens.json",
    "merges.txt",
    "normalizer.json",
    "preprocessor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
)
PUBLISHED_NAMES = {ours: theirs for theirs, ours in NAMES.items() if ours}


def save_whisper(model: SpeechModel, folder: Path, dtype: torch.dtype = torch.float32) -> None:
    """Each file is replaced whole, and within a training run only the weights change."""
    tokenizer = model.tokenizer
    assert isinstance(tokenizer, WhisperTokenizer)
    for name in UNCHANGED_FILES:
        if (tokenizer.folder / name).exists():
            atomic.write_text(folder / name, (tokenizer.folder / name).read_text(encoding="utf-8"))
    weights = {name: weight.to(dtype) for name, weight in published_weights(model.network).items()}
    save_tensors(weights, folder / "model.safetensors", {"format": "pt"})
    precision = str(dtype).removeprefix("torch.")
    tables = {
        TUNING_FILE: {**vars(tokenizer.tuning), "language": model.language, "script": model.script},
        "generation_config.json": _generation_config(model, tokenizer),
        "config.json": {
            **tokenizer.config,
            "forced_decoder_ids": None,
            "dtype": precision,
            "torch_dtype": precision,
        },
    }
    for name, table in tables.items():
        atomic.write_text(folder / name, json.dumps(table, indent=2) + "\n")


def published_weights(network: Network) -> dict[str, Tensor]:
    weights = {}
    for name, weight in network.named_parameters():
        layer, projection, kind = name.rsplit(".", 2)
        attention = layer.removesuffix(".layer").rpartition(".")[2]
        if parts := STACKS.get(attention, {}).get(projection):
            for part, rows in zip(parts, weight.chunk(len(parts)), strict=True):
                if (part, kind) != ("k", "bias"):  # Whatever it holds, the softmax cancels it.
                    weights[f"{layer}.{part}_proj.{kind}"] = rows
        else:
            weights[name] = weight
    return {_published_name(name): weight.detach() for name, weight in weights.items()}


def _published_name(name: str) -> str:
    # Whole parts of the name are replaced, and the longest first, as ours overlap.
    name = f".{name}."
    for ours in sorted(PUBLISHED_NAMES, key=len, reverse=True):
        name = name.replace(f".{ours}.", f".{PUBLISHED_NAMES[ours]}.")
    name = name.strip(".")
    return name if name.startswith("proj_out") else f"model.{name}"


def _generation_config(model: SpeechModel, tokenizer: WhisperTokenizer) -> dict[str, Any]:
    """The published settings, alignment heads included, asking by default for what was taught."""
    config = json.loads((tokenizer.folder / "generation_config.json").read_bytes())
    if tokenizer.language_tokens:
        lender = tokenizer.tuning.borrowed.get(model.language or "")
        config["forced_decoder_ids"] = None
        config["language"] = lender or model.language
        config["task"] = "transcribe" if tokenizer.tuning.borrowed else model.task
    return dict(config)
