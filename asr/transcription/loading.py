"""Loading any model and making it ready to run."""

import json
import os
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError

from asr import hardware
from asr.checkpoint import SpeechModel, load_checkpoint
from asr.errors import AsrError
from asr.families.hub import DEFAULT_MODEL, find_model
from asr.families.whisper.convert import load_whisper
from asr.model.packing import pack_linears
from asr.transcription.options import writes_characters
from asr.transcription.recognizer import Recognizer
from asr.transcription.sinks import find_sinks, sinks_file


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    device: str | torch.device | None = None,
    threads: int | None = None,
    exact: bool = False,
) -> Recognizer:
    """Load a checkpoint folder, a Whisper folder, a Hugging Face id or a size such as "base".

    `exact` selects the reference path: float32 and full windows.
    """
    device = hardware.choose_device(device)
    hardware.set_up_cpu(threads)
    loaded = read_model(find_model(model))
    if exact and device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False  # Otherwise convolutions keep only 10 bits.
    loaded.front_end.to(device)
    dtype = torch.float32 if exact else hardware.inference_dtype(device)
    loaded.network.requires_grad_(False)
    file = None if exact or writes_characters(loaded) else sinks_file(loaded.network, dtype)
    if dtype == torch.bfloat16:
        pack_linears(loaded.network)
        if loaded.network.config.is_narrow:
            dtype = torch.float32  # Its attention then needs no kernels compiled for each shape.
    loaded.network.to(device, dtype)
    if file is not None:
        loaded = replace(loaded, sinks=find_sinks(loaded, file))
    return Recognizer(loaded, exact=exact)


def read_model(folder: Path) -> SpeechModel:
    """The model in a folder of either layout, as it is stored."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if "format_version" in config:
            return load_checkpoint(folder)
        if config.get("model_type") == "whisper":
            return load_whisper(folder)
    except FileNotFoundError as error:
        raise AsrError(f"{folder}: a file of the model is missing ({error})") from error
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise AsrError(f"{folder}: the model's files are damaged ({cause})") from error
    raise AsrError(f"{folder}: holds neither a checkpoint of asr nor Whisper weights")
