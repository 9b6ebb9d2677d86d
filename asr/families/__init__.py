"""The kinds of model that run on our classes. Each is a package in this folder.

Its `__init__` imports no torch, and has what `Family` lists.
"""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

if TYPE_CHECKING:
    from torch import Tensor

    from asr.families.base import SpeechModel
    from asr.features import FrontEnd
    from asr.model.network import Network


class Family(Protocol):
    NAME: str  # For messages
    SHORT_NAMES: Mapping[str, str]  # Names that stand for Hugging Face ids
    BEST_FOR: Mapping[
        str, str
    ]  # The languages that go to one of its models by default, and its name

    def recognizes(self, config: Mapping[str, Any]) -> bool:
        """Whether a folder with this config.json holds one of its models."""

    def load(self, folder: Path) -> "SpeechModel":
        """The model as it is stored."""


@runtime_checkable
class RoundingFamily(Protocol):
    """One whose models are so large that their int8 weights are worth keeping on disk."""

    def load_rounded(self, folder: Path) -> "SpeechModel":
        """The model with int8 layers, for inference on a CPU."""


@runtime_checkable
class PretrainedFamily(Protocol):
    """One whose encoder can be the front end of a new character model."""

    # How far up its layers say most about the sounds of a language that it does not know
    PHONETIC_DEPTH: float

    def empty_encoder(
        self, config: Mapping[str, Any], preprocessor: Mapping[str, Any], path: Path
    ) -> "tuple[FrontEnd, Network]":
        """For these published tables, with no weights yet. Errors name the `path`."""

    def read_weights(self, folder: Path) -> "Mapping[str, Tensor]":
        """At least the encoder's, by our names."""


def all_families() -> list[Family]:
    names = (module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    return [cast(Family, import_module(f"{__name__}.{name}")) for name in names]
