"""From a model's name to the folder that holds it."""

import os
import re
from pathlib import Path

from asr.config import suggestion
from asr.errors import AsrError

# The smallest Whisper that is sound in many languages. It translates, and is quick on a laptop.
DEFAULT_MODEL = "small"

SHORT_NAMES = {
    name: f"openai/whisper-{name}"
    for size in ("tiny", "base", "small", "medium")
    for name in (size, f"{size}.en")
} | {
    "large-v2": "openai/whisper-large-v2",
    "large-v3": "openai/whisper-large-v3",
    "large": "openai/whisper-large-v3",
    "large-v3-turbo": "openai/whisper-large-v3-turbo",
    "turbo": "openai/whisper-large-v3-turbo",
}

_SHARDS = "model-*-of-*.safetensors"
# Repositories also hold the same weights for other frameworks.
_FILES = ["*.json", "model.safetensors", _SHARDS, "features.safetensors"]
# What a model needs beside its weights: one of our checkpoints, and Whisper
_LAYOUTS = (
    ("config.json", "vocabulary.json", "features.safetensors"),
    ("config.json", "generation_config.json", "tokenizer.json"),
)


def find_model(name: str | os.PathLike[str]) -> Path:
    """A folder on disk wins over a short name or a Hugging Face id."""
    folder = Path(name).expanduser()
    for candidate in (folder, folder / "model"):
        if (candidate / "config.json").is_file():
            return candidate
    if folder.is_dir() and name not in SHORT_NAMES:
        raise AsrError(f"{name}: no model in this folder: it has no config.json, nor has model/")
    repository = SHORT_NAMES.get(str(name), str(name))
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise AsrError(
            f"{name}: no such model: not a folder with a config.json, a Hugging Face id "
            f"or a Whisper size{suggestion(str(name), SHORT_NAMES)}"
        )
    return _cached(repository) or _download(repository)


def _cached(repository: str) -> Path | None:
    """A model that is all here starts without the network, and without the hub's slow imports."""
    from huggingface_hub.constants import HF_HUB_CACHE

    home = Path(HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    try:
        snapshot = home / "snapshots" / (home / "refs" / "main").read_text().strip()
    except OSError:
        return None
    has_files = any(all((snapshot / name).is_file() for name in names) for names in _LAYOUTS)
    return snapshot if has_files and _has_weights(snapshot) else None


def _has_weights(folder: Path) -> bool:
    """A download that was interrupted leaves only some of the shards."""
    if shards := [path for path in folder.glob(_SHARDS) if path.is_file()]:
        return shards[0].stem.rpartition("-")[2].lstrip("0") == str(len(shards))
    return (folder / "model.safetensors").is_file()


def _download(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=_FILES))
    except Exception as error:  # The hub's client passes on errors of several libraries.
        cause = str(error).strip().partition("\n")[0]
        raise AsrError(
            f"{repository}: no such model folder, and it could not be fetched from Hugging Face "
            f"({cause})"
        ) from error
