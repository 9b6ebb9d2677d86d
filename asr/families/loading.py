"""From a folder to the model in it, by whichever family knows its layout."""

import json
from pathlib import Path

from safetensors import SafetensorError

from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.characters.model import load_checkpoint
from asr.families.whisper.convert import load_whisper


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
