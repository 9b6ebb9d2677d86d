"""What the one training loop asks of a model family: a model to train, and examples for it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from asr import limits
from asr.config import Count, Range
from asr.corpus.batching import Indices, Target
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.families.base import SpeechModel
from asr.features import FeatureConfig, FrontEnd, LogMel
from asr.model.config import ModelConfig
from asr.text.tokenizer import Task


@dataclass(frozen=True)
class ModelSettings:
    """The settings of a run that say which model it trains, and on which text."""

    task: Task = "transcribe"
    # The spoken language. By default, that of the rows.
    language: str | None = None
    # The trained model to start from. Of a published one, only the encoder's lower layers.
    start_from: str | None = None
    pretrained_layers: Count = 0  # How many those are
    # How many of the first layers stay as they are, with the convolutions before them
    frozen_layers: Count = 0
    # Fine-tune all of Whisper's encoder under a character decoder, or all of Whisper.
    keep_encoder: bool = False
    keep_decoder: bool = False
    # With Whisper's decoder kept, the rank of the adapters that are trained in place of its
    # weights. By default 0, for none, unless the device's memory is too small for that.
    lora_rank: Annotated[int, Range(0, limits.LORA_RANK)] | None = None
    # The language whose token Whisper's prompt is to use, if not that of the speech
    language_token: str | None = None
    # The field that the CTC head learns. By default the transcript, if the corpus has them.
    ctc_target: Literal["text", "translation"] | None = None
    ctc_weight: Annotated[float, Range(0, 0.99)] = 0.3
    features: FeatureConfig = field(default_factory=FeatureConfig)
    model: ModelConfig = field(default_factory=ModelConfig)

    @property
    def target(self) -> str:
        """The field that the decoder learns."""
        return "translation" if self.task == "translate" else "text"

    @property
    def most_frames(self) -> float:
        """Where the encoder's position table ends, if it has one."""
        return self.model.encoder_positions * self.model.subsampling_factor or math.inf

    def target_of(self, row: Utterance) -> str:
        return getattr(row, self.target) or ""

    def with_target(self, row: Utterance, text: str) -> Utterance:
        return (
            replace(row, translation=text) if self.task == "translate" else replace(row, text=text)
        )

    def ctc_target_of(self, row: Utterance) -> str:
        return getattr(row, self.ctc_target) or "" if self.ctc_target and self.ctc_weight else ""


class Placement(NamedTuple):
    """One utterance within an example, with this epoch's speed perturbation."""

    row: int
    frames: int
    pitch: float = 1.0
    start: int = 0  # Frames into the example


class Example(NamedTuple):
    placements: list[Placement]
    frames: int  # Silence fills what the utterances leave.
    target: Target


class Epoch(NamedTuple):
    """The size of each example, and a way to make it: a large corpus's are not all held at once."""

    frames: Indices
    tokens: Indices  # Those that are learned
    example: Callable[[int], Example]


class Examples(Protocol):
    def arrange(
        self, frames: Indices, pitches: NDArray[np.float64], random: np.random.Generator
    ) -> Epoch:
        """Examples that hold each utterance once, at this length and pitch."""


class FamilyTraining(ABC):
    """How the models of one family are trained."""

    # Whether a first attempt says little of what transcription makes of a clip, so that
    # validation has to go through all of transcription, fallback included.
    needs_fallback = False
    tunes_search = False  # Whether its checkpoints hold an n-gram and their search's weights

    @abstractmethod
    def check(self, settings: ModelSettings) -> None:
        """Refuse the settings that do not suit this family."""

    def why_too_long(self, text: str) -> str | None:
        """Why the decoder cannot write all of this text, if it cannot."""
        return None

    def extractor(self, settings: ModelSettings) -> FrontEnd:
        """What makes the frames that training keeps."""
        return LogMel(settings.features)

    def feature_cache(self, folder: Path, settings: ModelSettings) -> FeatureCache:
        return FeatureCache(folder, self.extractor(settings))

    @abstractmethod
    def initial_model(
        self, rows: Sequence[Utterance], settings: ModelSettings, cache: FeatureCache
    ) -> SpeechModel:
        """The model before its first step on these rows."""

    @abstractmethod
    def examples(
        self, rows: Sequence[Utterance], model: SpeechModel, settings: ModelSettings
    ) -> Examples: ...


@dataclass(frozen=True)
class FineTuning:
    """How a run starts from a trained model."""

    source: SpeechModel | None  # If the new model takes its shape
    # None keeps only the encoder, under a new character decoder and CTC head.
    training: FamilyTraining | None
    # The settings whose defaults differ from those for a new model, by their dotted names
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # The settings of the model's shape that the kept weights do not fix
    free_shape: Collection[str] = ()
    # It needs this share of the epochs that a new model does.
    epoch_share: float = 0.3
    # Further defaults with low-rank adapters, if it can have them
    lora_defaults: Mapping[str, Any] | None = None
    # Further defaults, for a corpus of so many hours or more
    defaults_by_hours: Mapping[float, Mapping[str, Any]] = field(default_factory=dict)
