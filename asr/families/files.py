"""Reading the files of a model's folder, for any family: JSON configs and weights.

What is wrong with a file is an `AsrError` that names it, the cause and the remedy. Importing this
module does not import torch.
"""

import dataclasses
import json
import pickle
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asr.config import updated
from asr.errors import AsrError

if TYPE_CHECKING:
    from torch import Tensor


# In order of preference. Either may be cut into shards, such as model-00001-of-00002.safetensors.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
MERGE_ADAPTER = (
    "merge it into its base model with PEFT's merge_and_unload(), and save the result with "
    "save_pretrained()"
)
_ANY_WEIGHTS = r"model(-\d{5}-of-\d{5})?\.safetensors|pytorch_model(-\d{5}-of-\d{5})?\.bin"
_OTHER_RUNTIMES = {
    r"model\.bin": "CTranslate2 (faster-whisper)",
    r"ggml.*\.bin|.*\.gguf": "ggml (whisper.cpp)",
    r"weights\.(npz|safetensors)": "MLX",
    r"onnx|.*\.onnx": "ONNX Runtime",
    r".*\.nemo": "NeMo",
    r"flax_model.*|tf_model.*": "Flax or TensorFlow",
}


def remedy(path: Path) -> str:
    """What to do about a file of a model that is damaged or missing."""
    if path.parent.parent.name == "snapshots":  # The Hugging Face cache
        return f"delete {path.parents[2]} to download it again, or tell the model's publisher"
    return "copy, download or save the model again"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame this file for whatever goes wrong while a library parses it."""
    try:
        yield
    except AsrError:
        raise
    except FileNotFoundError as error:
        raise AsrError(f"{path}: a file of the model is missing; {remedy(path)}") from error
    except (PermissionError, IsADirectoryError) as error:
        raise AsrError(f"{path}: cannot be read: {error.strerror}") from error
    except Exception as error:  # tokenizers raises nothing more specific.
        with suppress(OSError), path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise AsrError(
                    f"{path}: is only a Git LFS pointer; run `git lfs pull` in its folder"
                ) from error
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise AsrError(f"{path}: is damaged or cut off ({cause}); {remedy(path)}") from error


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    """A JSON object. An optional file that is not there reads as an empty one."""
    if optional and not path.exists():
        return {}
    with reading(path):
        table = json.loads(path.read_bytes())
    if not isinstance(table, dict):
        raise AsrError(f"{path}: must hold a JSON object; {remedy(path)}")
    return table


def checked[Config](defaults: Config, table: Mapping[str, Any], path: Path) -> Config:
    """The dataclass `defaults` with the values that a file has for its fields, each type-checked.

    Published configs hold much that has no bearing here, so other keys are passed over.
    """
    names = [field.name for field in dataclasses.fields(defaults)]  # type: ignore[arg-type]
    try:
        return updated(defaults, {key: table[key] for key in names if table.get(key) is not None})
    except AsrError as error:
        raise AsrError(f"{path}: {error}; correct it, or {remedy(path)}") from error


def read_config[Config](defaults: Config, path: Path, *, optional: bool = False) -> Config:
    return checked(defaults, read_json(path, optional=optional), path)


def token_ids(table: object, path: Path) -> dict[str, int]:
    """A table from tokens to their ids, such as all of vocab.json."""
    if not isinstance(table, dict) or not all(type(index) is int for index in table.values()):
        raise AsrError(f"{path}: must give each token a whole number as its id; {remedy(path)}")
    return table


def preprocessor_table(folder: Path) -> dict[str, Any]:
    """The feature extractor's settings, which transformers 5 saves among its processor's."""
    nested = read_json(folder / "processor_config.json", optional=True).get("feature_extractor")
    separate = read_json(folder / "preprocessor_config.json", optional=True)
    return nested if isinstance(nested, dict) else separate


def weight_files(folder: Path, names: Collection[str] | None = None) -> list[str]:
    """The files that make up one copy of the weights, whether or not all of them are there.

    `names` are the model's files, if the folder so far holds only the small ones.
    """
    names = [path.name for path in folder.iterdir()] if names is None else names
    for whole in WEIGHT_FILES:
        if whole in names:
            return [whole]
        stem, suffix = whole.split(".")
        shard = re.compile(rf"{stem}-\d{{5}}-of-(\d{{5}})\.{suffix}")
        if counts := {match[1] for match in map(shard.fullmatch, names) if match}:
            if len(counts) > 1:  # Shards of an earlier upload were left beside the new ones.
                index = read_json(folder / f"{whole}.index.json").get("weight_map")
                counts = {count for count in counts if f"-of-{count}." in str(index)} or counts
            count = min(counts)
            return [f"{stem}-{n:05}-of-{count}.{suffix}" for n in range(1, int(count) + 1)]
    return []


def check_layout(model: object, names: Collection[str]) -> None:
    """Refuse a folder or repository whose files, by their names, are no config and weights."""
    has_weights = any(re.fullmatch(_ANY_WEIGHTS, name) for name in names)
    if has_weights and "config.json" in names:
        return
    if "adapter_config.json" in names:
        raise AsrError(f"{model}: holds only a PEFT (LoRA) adapter; {MERGE_ADAPTER}")
    for pattern, runtime in _OTHER_RUNTIMES.items():
        if not has_weights and any(re.fullmatch(pattern, name) for name in names):
            raise AsrError(
                f"{model}: holds weights for {runtime}, which cannot be read here; use the model "
                f"in the transformers layout, with {' or '.join(WEIGHT_FILES)}"
            )
    missing = "config.json" if "config.json" not in names else " or ".join(WEIGHT_FILES)
    raise AsrError(f"{model}: no model in this folder or repository: it has no {missing}")


def read_weights(folder: Path) -> dict[str, "Tensor"]:
    """All of a model's weights, in the precision in which they are stored."""
    check_layout(folder, [path.name for path in folder.iterdir()])
    weights: dict[str, Tensor] = {}
    for name in weight_files(folder):
        weights |= read_tensors(folder / name)
    return weights


def read_tensors(path: Path) -> dict[str, "Tensor"]:
    """The finite tensors of a safetensors file, or of a PyTorch one, of which no code is run."""
    import safetensors.torch

    with reading(path):
        path.open("rb").close()  # safetensors calls every file that it cannot open missing.
        is_safetensors = path.suffix == ".safetensors"
        tensors = safetensors.torch.load_file(path) if is_safetensors else _unpickled(path)
    for name, tensor in tensors.items():
        if not is_finite(tensor):
            raise AsrError(
                f"{path}: {name} holds NaN or infinite values, as after training that diverged or "
                "overflowed float16; use an earlier checkpoint or another model"
            )
    return tensors


def stacked_projections(weights: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
    """The weights, with each `attention`'s q_proj, k_proj and v_proj as our one layer."""
    import torch

    for name in [name for name in weights if ".attention.q_proj." in name]:
        parts = [name.replace("q_proj", f"{part}_proj") for part in "qkv"]
        if len({weights[part].shape if part in weights else None for part in parts}) == 1:
            stack = torch.cat([weights.pop(part) for part in parts])
            weights[name.replace("q_proj", "layer.query_key_value")] = stack
    return weights


def check_shapes(
    weights: Mapping[str, "Tensor"], shapes: Mapping[str, Sequence[int]], folder: Path
) -> None:
    """Refuse weights that are not exactly those that the model's config calls for."""
    if any("lora_" in name for name in weights):
        raise AsrError(f"{folder}: has a LoRA adapter among its weights; {MERGE_ADAPTER}")
    faults = [
        *(f"{name} is missing" for name in shapes if name not in weights),
        *(f"{name} has no place in it" for name in weights if name not in shapes),
        *(
            f"{name} has the shape {list(weight.shape)}, not {list(shapes[name])}"
            for name, weight in weights.items()
            if name in shapes and weight.shape != tuple(shapes[name])
        ),
        *(
            f"{name} is quantized to {weight.dtype}"
            for name, weight in weights.items()
            if weight.element_size() == 1
        ),
    ]
    if faults:
        more = f", and {len(faults) - 1} more" if faults[1:] else ""
        raise AsrError(
            f"{folder}: the weights do not fit the model in config.json ({faults[0]}{more}); use "
            "the config.json that was saved with them, from a model for speech recognition"
        )


def _unpickled(path: Path) -> dict[str, "Tensor"]:
    import torch

    is_zip = zipfile.is_zipfile(path)  # As torch has written since 1.6
    refusal = AsrError(
        f"{path}: holds Python objects other than named tensors, and loading those could run "
        "code; if you trust it, load it yourself and save the weights as model.safetensors"
    )
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        with path.open("rb") as file:
            if is_zip or file.read(1) == pickle.PROTO:
                raise refusal from error
        raise ValueError("it is not a PyTorch file") from error
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise refusal
    return tensors


def is_finite(tensor: "Tensor") -> bool:
    """A sum is the quickest pass over memory. Only if it overflows is each value looked at."""
    if not tensor.is_floating_point() or tensor.element_size() == 1:
        return True
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())
