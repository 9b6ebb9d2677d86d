"""The settings of a training run."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from asr.config import Amount, Count, PositiveCount, Range, Share, updated
from asr.corpus.manifest import Utterance
from asr.errors import AsrError
from asr.evaluation.pairs import reference_field
from asr.features import FeatureConfig
from asr.model.config import ModelConfig
from asr.text.files import open_utf8
from asr.text.tokenizer import Task

Spread = Annotated[float, Range(0, 0.5)]


@dataclass(frozen=True)
class AugmentationConfig:
    # Each clip is played up to this much faster or slower, which also moves its pitch.
    speed: Spread = 0.1
    # Its pace then changes by about this much more, at the same pitch.
    tempo: Spread = 0.05
    frequency_masks: Count = 2
    frequency_mask_mels: Count = 15
    time_masks_per_second: Amount = 1.0
    time_mask_frames: Count = 20
    # A folder of noise and music, the share of clips that get some, and how far below the speech.
    noise_dir: str | None = None
    noise_share: Share = 0.5
    least_snr_db: float = 5.0
    most_snr_db: float = 25.0


@dataclass(frozen=True)
class OptimizerConfig:
    kind: Literal["muon", "adamw"] = "muon"
    learning_rate: Amount = 0.002
    # The encoder's rate, as a multiple of that one. An encoder that is trained already needs less.
    encoder_rate: Amount = 1.0
    weight_decay: Amount = 0.05
    clip_norm: Amount = 1.0
    # Shares of the whole schedule: a linear rise at its start, a linear fall at its end.
    warmup: Share = 0.05
    decay: Share = 0.6
    # The saved weights are a running average over about this share of the steps so far.
    averaging: Share = 0.05


@dataclass(frozen=True)
class TrainingConfig:
    task: Task = "transcribe"
    # The spoken language. By default, that of the rows.
    language: str | None = None
    # The trained model to start from. Of Whisper, only the encoder unless `keep_decoder`.
    start_from: str | None = None
    keep_decoder: bool = False
    # The language whose token Whisper's prompt is to use, if not that of the speech
    language_token: str | None = None
    # How many of the encoder's first layers stay as they are, with the convolutions before them
    frozen_layers: Count = 0
    # The field that the CTC head learns. By default the transcript, if the corpus has them.
    ctc_target: Literal["text", "translation"] | None = None
    # What chooses the best checkpoint. By default CER, or chrF for translation.
    metric: Literal["cer", "wer", "chrf", "bleu"] | None = None
    size: Literal["tiny", "small", "medium", "large"] | None = None
    epochs: PositiveCount | None = None
    max_minutes: Annotated[float, Range(0.01)] | None = None
    # The audio behind one update, however many devices and passes share it.
    batch_seconds: Annotated[float, Range(0.1)] | None = None
    # The audio in one pass on one device. By default, as much as its memory holds.
    pass_seconds: Annotated[float, Range(0.1)] | None = None
    max_utterance_seconds: Amount = 120.0
    ctc_weight: Annotated[float, Range(0, 0.99)] = 0.3
    label_smoothing: Share = 0.1
    mixed_precision: bool = True
    seed: Count = 0
    keep_checkpoints: Count = 2
    cache_dir: str | None = None
    features: FeatureConfig = field(default_factory=FeatureConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)

    @property
    def target(self) -> str:
        """The field that the decoder learns."""
        return reference_field(self.task)

    @property
    def tunes_whisper(self) -> bool:
        """Only Whisper's decoder has a position table."""
        return self.keep_decoder and self.model.decoder_positions > 0

    def target_of(self, row: Utterance) -> str:
        return getattr(row, self.target) or ""

    def ctc_target_of(self, row: Utterance) -> str:
        return getattr(row, self.ctc_target) or "" if self.ctc_target and self.ctc_weight else ""


def read_settings(path: Path | None, assignments: Iterable[str] = ()) -> dict[str, Any]:
    """The table in a TOML file, changed by assignments such as `model.width=256`."""
    table: dict[str, Any] = {}
    if path is not None:
        with open_utf8(path) as file:
            text = file.read()
        try:
            table = tomllib.loads(text)
            updated(TrainingConfig(), table)
        except (tomllib.TOMLDecodeError, AsrError) as error:
            raise AsrError(f"{path}: {error}") from error
    for assignment in assignments:
        _assign(table, assignment)
    updated(TrainingConfig(), table)
    return table


def _assign(table: dict[str, Any], assignment: str) -> None:
    name, equals, text = map(str.strip, assignment.partition("="))
    if not equals:
        raise AsrError(f"a setting is KEY=VALUE, such as model.width=256, not {assignment!r}")
    *sections, key = name.split(".")
    for section in sections:
        if not isinstance(table.get(section), dict):
            table[section] = {}
        table = table[section]
    try:
        table[key] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:  # A word needs no quotes on the command line.
        table[key] = text
