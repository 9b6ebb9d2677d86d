"""A large encoder's weights in int8, kept on disk: rounding takes longer than a voice memo does."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from huggingface_hub.constants import HF_ASSETS_CACHE
from torch import Tensor, nn

from asr import atomic
from asr.backends.int8 import Rounded, weight_steps
from asr.backends.linears import Int8Linear, works
from asr.errors import AsrError
from asr.families import files
from asr.model.network import Network
from asr.model.packing import INT8_LEAST_WIDTH

logger = logging.getLogger(__name__)

METHOD_VERSION = 1  # A file that was made in another way is made again.


def with_rounded_weights(
    network: Network, folder: Path, read_weights: Callable[[], dict[str, Tensor]]
) -> Network:
    """Fill a network that has no weights yet. Only the first load reads the model's own."""
    layers = [
        name
        for name, layer in network.encoder.blocks.named_modules(prefix="encoder.blocks")
        if isinstance(layer, nn.Linear) and min(layer.weight.shape) >= INT8_LEAST_WIDTH
    ]
    if not layers or not works(Int8Linear, torch.float32):
        return network.with_weights(read_weights())
    file, version = _kept_file(folder)
    weights = _read(file, version)
    if weights is None:
        logger.info(f"Rounding the model's weights to int8, once. They are kept in {file.parent}")
        weights = read_weights()
        for name in layers:
            rounded = Int8Linear.rounded(weights.pop(f"{name}.weight"))
            weights[f"{name}.steps"], weights[f"{name}.scales"] = rounded
        weights = {name: weight.contiguous() for name, weight in weights.items()}
        with suppress(AsrError, safetensors.SafetensorError), atomic.replacing(file) as draft:
            safetensors.torch.save_file(weights, draft, {"version": version})
    for name in layers:
        rounded = Rounded(weights.pop(f"{name}.steps"), weights.pop(f"{name}.scales"))
        bias = weights.pop(f"{name}.bias", None)
        network.set_submodule(name, Int8Linear(rounded, None if bias is None else bias.clone()))
    # As copies, they let go of the file that they were mapped from.
    return network.with_weights({name: weight.clone() for name, weight in weights.items()})


def _kept_file(folder: Path) -> tuple[Path, str]:
    """One file for each model, and what it must have been made from to be of use."""
    paths = [folder / name for name in ["config.json", *files.weight_files(folder)]]
    states = [(path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.exists()]
    name = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]
    name += f"-{weight_steps()}"
    file = Path(HF_ASSETS_CACHE, "asr", "rounded", f"{name}.safetensors")
    return file, f"{METHOD_VERSION} {states}"


def _read(file: Path, version: str) -> dict[str, Tensor] | None:
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(file, "pt") as kept:
        if kept.metadata() == {"version": version}:
            return {name: kept.get_tensor(name) for name in list(kept.keys())}
    return None
