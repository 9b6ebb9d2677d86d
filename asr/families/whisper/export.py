"""From our classes back to Whisper in the Hugging Face layout."""

import json
from pathlib import Path
from typing import Any

import torch
from tokenizers.processors import TemplateProcessing
from torch import Tensor

from asr import atomic
from asr.errors import AsrError
from asr.families import files
from asr.families.base import save_tensors
from asr.families.whisper.convert import NAMES, STACKS, TUNING_FILE
from asr.families.whisper.model import WhisperModel
from asr.families.whisper.tokenizer import (
    LANGUAGES,
    TIMESTAMP_SECONDS,
    TIMESTAMPS,
    WhisperTokenizer,
)
from asr.model.network import Network

PUBLISHED_NAMES = {ours: theirs for theirs, ours in NAMES.items() if ours}
END = "<|endoftext|>"


def save_whisper(model: WhisperModel, folder: Path, dtype: torch.dtype = torch.float32) -> None:
    """Each file is replaced whole, and within a training run only the weights change.

    All that transformers 4 or 5 or a converter asks for is written, whatever the source lacked.
    """
    tokenizer = model.tokenizer
    weights = {name: weight.to(dtype) for name, weight in published_weights(model.network).items()}
    if dtype == torch.float16 and not all(map(files.is_finite, weights.values())):
        raise AsrError("this model has weights too large for float16; export it without --half")
    vocabulary = _complete_vocabulary(tokenizer)
    merges = ["#version: 0.2", *vocabulary["model"]["merges"], ""]
    atomic.write_text(folder / "merges.txt", "\n".join(merges))
    save_tensors(weights, folder / "model.safetensors", {"format": "pt"})
    tables = {
        **_tokenizer_files(vocabulary),
        "normalizer.json": files.read_json(tokenizer.folder / "normalizer.json", optional=True),
        "preprocessor_config.json": _preprocessor_config(model),
        TUNING_FILE: {**vars(tokenizer.tuning), "language": model.language, "script": model.script},
        "generation_config.json": _generation_config(model),
        "config.json": _config(model, dtype),  # Last, since it marks a whole model
    }
    for name, table in tables.items():
        atomic.write_text(folder / name, json.dumps(table, indent=2, ensure_ascii=False) + "\n")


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


def _complete_vocabulary(tokenizer: WhisperTokenizer) -> dict[str, Any]:
    """The content of tokenizer.json, with every special token and timestamp that the model has."""
    vocabulary, special = json.loads(tokenizer.vocabulary.to_str()), tokenizer.special_tokens
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    stamps = {
        f"{step * TIMESTAMP_SECONDS:.2f}": special["notimestamps"] + 1 + step
        for step in range(TIMESTAMPS)
    }
    added = {
        token: {"id": token, "content": f"<|{name}|>", **flags, "special": name not in stamps}
        for name, token in (stamps | special | {"endoftext": tokenizer.end}).items()
        if token < tokenizer.config["vocab_size"]
    }
    ids = {entry["content"]: token for token, entry in added.items()}
    # The source's own entries stand, unless its tokenizer has another Whisper's special tokens.
    if tokenizer.vocabulary.token_to_id("<|notimestamps|>") in (None, special["notimestamps"]):
        added |= {entry["id"]: entry for entry in vocabulary["added_tokens"]}
    vocabulary["added_tokens"] = [added[token] for token in sorted(added)]
    model = vocabulary["model"]
    plain = {text: token for text, token in model["vocab"].items() if token not in added}
    model["vocab"] = plain | {END: tokenizer.end}
    model["merges"] = [" ".join(pair) for pair in model["merges"]]  # As every release reads them
    if not vocabulary["post_processor"]:
        start = [f"<|{name}|>" for name in ("startoftranscript", "notimestamps")]
        template = TemplateProcessing(
            single=[*start, "$A", END],
            pair=[*start, "$A", "$B:1", f"{END}:1"],
            special_tokens=[(text, ids[text]) for text in (*start, END)],
        )
        vocabulary["post_processor"] = json.loads(template.__getstate__())
    return dict(vocabulary)


def _tokenizer_files(vocabulary: dict[str, Any]) -> dict[str, Any]:
    """The source's are not copied: transformers 4 cannot read the config that 5 writes."""
    added = vocabulary["added_tokens"]
    roles = dict.fromkeys(["bos_token", "eos_token", "pad_token", "unk_token"], END) | {
        "additional_special_tokens": [entry["content"] for entry in added if entry["special"]]
    }
    return {
        "tokenizer.json": vocabulary,
        "vocab.json": vocabulary["model"]["vocab"],
        "added_tokens.json": {row["content"]: row["id"] for row in added if row["content"] != END},
        "special_tokens_map.json": roles,
        "tokenizer_config.json": {
            "tokenizer_class": "WhisperTokenizer",
            "processor_class": "WhisperProcessor",
            "add_prefix_space": False,
            "model_max_length": 1024,
            **roles,
            "added_tokens_decoder": {
                entry["id"]: {key: value for key, value in entry.items() if key != "id"}
                for entry in added
            },
        },
    }


def _preprocessor_config(model: WhisperModel) -> dict[str, Any]:
    return {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "processor_class": "WhisperProcessor",
        "feature_size": model.front_end.config.mels,
        "chunk_length": round(model.window_seconds),
        "sampling_rate": 16_000,
        "hop_length": 160,
        "n_fft": 400,
    }


def _config(model: WhisperModel, dtype: torch.dtype) -> dict[str, Any]:
    tokenizer = model.tokenizer
    shape, precision = model.network.config, str(dtype).removeprefix("torch.")
    return {
        **tokenizer.config,
        **_token_ids(tokenizer),
        "encoder_ffn_dim": shape.feed_forward,
        "decoder_ffn_dim": shape.feed_forward,
        "tie_word_embeddings": shape.tied_embedding,
        "forced_decoder_ids": None,
        "dtype": precision,
        "torch_dtype": precision,
    }


def _generation_config(model: WhisperModel) -> dict[str, Any]:
    """The published settings, alignment heads included, asking by default for what was taught."""
    tokenizer = model.tokenizer
    special, borrowed = tokenizer.special_tokens, tokenizer.tuning.borrowed
    config = {
        "max_length": model.network.config.decoder_positions,
        **files.read_json(tokenizer.folder / "generation_config.json", optional=True),
        **_token_ids(tokenizer),
        "no_timestamps_token_id": special["notimestamps"],
        "prev_sot_token_id": special["startofprev"],
        "suppress_tokens": tokenizer.generation.suppress_tokens,
        "begin_suppress_tokens": tokenizer.generation.begin_suppress_tokens,
        "is_multilingual": bool(tokenizer.language_tokens),
        "alignment_heads": model.alignment_heads,
        "_from_model_config": False,  # Otherwise transformers 4 may make it anew from config.json.
    }
    if not model.alignment_heads:
        del config["alignment_heads"]
    if tokenizer.language_tokens:
        language = borrowed.get(model.language or "", model.language)
        codes = [code for code in tokenizer.language_tokens if code in special]
        config |= {
            "forced_decoder_ids": None,
            # transformers takes a language that was added in fine-tuning only as its token.
            "language": language if language in (None, *LANGUAGES) else f"<|{language}|>",
            "task": "transcribe" if borrowed else model.task,
            "lang_to_id": {f"<|{code}|>": special[code] for code in codes},
            "task_to_id": {task: special[task] for task in ("transcribe", "translate")},
        }
    return config


def _token_ids(tokenizer: WhisperTokenizer) -> dict[str, int]:
    start = tokenizer.special_tokens["startoftranscript"]
    end = tokenizer.end
    return {"decoder_start_token_id": start, "eos_token_id": end, "pad_token_id": end}
