"""From a folder to the model in it, by whichever family knows its layout."""

from pathlib import Path

from asr.errors import AsrError
from asr.families import all_families, files
from asr.families.base import SpeechModel


def read_model(folder: Path) -> SpeechModel:
    """The model as it is stored."""
    config, families = files.read_json(folder / "config.json"), all_families()
    for family in families:
        if family.recognizes(config):
            return family.load(folder)
    raise AsrError(
        f"{folder}: holds a model of the type {config.get('model_type')!r}, and the kinds that can "
        f"be read are: {', '.join(family.NAME for family in families)}"
    )
