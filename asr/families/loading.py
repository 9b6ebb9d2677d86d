"""From a folder to the model in it, by whichever family knows its layout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asr.errors import AsrError
from asr.families import Family, RoundingFamily, all_families, files
from asr.families.base import SpeechModel


def read_model(folder: Path, *, may_round: bool = False) -> SpeechModel:
    """The model as it is stored or, if it `may_round`, perhaps with int8 layers for a CPU."""
    family = family_of(files.read_json(folder / "config.json"), folder)
    if may_round and isinstance(family, RoundingFamily):
        return family.load_rounded(folder)
    return family.load(folder)


def family_of(config: Mapping[str, Any], folder: Path) -> Family:
    families = all_families()
    for family in families:
        if family.recognizes(config):
            return family
    raise AsrError(
        f"{folder}: holds a model of the type {config.get('model_type')!r}, and the kinds that can "
        f"be read are: {', '.join(family.NAME for family in families)}"
    )
