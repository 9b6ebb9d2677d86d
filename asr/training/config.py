"""The settings of a training run, and the defaults that follow from its corpus and its start."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal

from asr import limits
from asr.config import Amount, Count, Range, Share, flattened, updated
from asr.errors import AsrError
from asr.families.training import FineTuning, ModelSettings
from asr.features import FeatureConfig
from asr.model.config import ModelConfig
from asr.text.files import open_utf8

SIZES = {
    "tiny": ModelConfig(width=96, feed_forward=384, encoder_layers=4, decoder_layers=2),
    "small": ModelConfig(),
    "medium": ModelConfig(
        width=256, feed_forward=1024, encoder_layers=12, decoder_layers=4, subsampling_channels=64
    ),
    "large": ModelConfig(
        width=512,
        heads=8,
        feed_forward=2048,
        encoder_layers=12,
        decoder_layers=6,
        subsampling_channels=128,
    ),
}
# The hours of speech from which each size is the default.
SIZE_HOURS = {"tiny": 0, "small": 0.25, "medium": 30, "large": 500}
# A CPU would take weeks over a corpus that calls for a larger one.
CPU_SIZES = ("tiny", "small")

# With fewer of the rows transcribed, the CTC head is more use learning the translation.
LEAST_TRANSCRIBED_SHARE = 0.1

# The largest value of each setting of a model's shape that has no range of its own
SHAPE_LIMITS = {
    "features.mels": limits.MELS,
    "model.heads": limits.MODEL_WIDTH,
    "model.feed_forward": 8 * limits.MODEL_WIDTH,
    "model.subsampling_channels": limits.MODEL_WIDTH,
    "model.kernel_size": limits.MODEL_WIDTH,
    "model.encoder_positions": limits.MODEL_POSITIONS,
    "model.decoder_positions": limits.MODEL_POSITIONS,
    "model.ctc_outputs": limits.CTC_OUTPUTS,
}
# The names that settings had in release 0.1.0, which still work
RENAMED = {"pass_seconds": "micro_batch_seconds"}

Spread = Annotated[float, Range(0, 0.5)]
Decibels = Annotated[float, Range(-100, 100)]
BatchSeconds = Annotated[float, Range(0.1, limits.RECORDING_SECONDS)]


@dataclass(frozen=True)
class AugmentationConfig:
    # Each clip is played up to this much faster or slower, which also moves its pitch.
    speed: Spread = 0.1
    # Its pace then changes by about this much more, at the same pitch.
    tempo: Spread = 0.05
    # A frozen encoder runs once, on each clip as it is and on this many perturbed copies.
    copies: Annotated[int, Range(0, limits.PERTURBED_COPIES)] = 0
    frequency_masks: Annotated[int, Range(0, limits.MASKS)] = 2
    frequency_mask_mels: Annotated[int, Range(0, limits.MASK_WIDTH)] = 15
    time_masks_per_second: Annotated[float, Range(0, limits.MASKS)] = 1.0
    time_mask_frames: Annotated[int, Range(0, limits.MASK_WIDTH)] = 20
    # A folder of noise and music, the share of clips that get some, and how far below the speech.
    noise_dir: str | None = None
    noise_share: Share = 0.5
    least_snr_db: Decibels = 5.0
    most_snr_db: Decibels = 25.0


@dataclass(frozen=True)
class OptimizerConfig:
    kind: Literal["muon", "adamw"] = "muon"
    learning_rate: Amount = 0.002
    # As a multiple of that one, for the encoder or the pretrained part of it, which needs less.
    encoder_rate: Amount = 1.0
    weight_decay: Amount = 0.05
    clip_norm: Amount = 1.0
    # Shares of the whole schedule: a linear rise at its start, a linear fall at its end.
    warmup: Share = 0.05
    decay: Share = 0.6
    # The saved weights are a running average over about this share of the steps so far.
    averaging: Share = 0.05


@dataclass(frozen=True)
class TrainingConfig(ModelSettings):
    # Whether an n-gram joins the search, and the search's weights are chosen on the validation rows
    tune_search: bool = True
    # How often audio with no transcripts is labelled and learned from, and by which model at first
    self_training_rounds: Annotated[int, Range(1, limits.SELF_TRAINING_ROUNDS)] = 2
    teacher: str | None = None
    # Whether to translate by way of a transcript. By default, if that gives more pairs to learn.
    cascade: bool | None = None
    translator_epochs: Annotated[int, Range(1, limits.EPOCHS)] | None = None
    # What chooses the best checkpoint. By default CER, or chrF for translation.
    metric: Literal["cer", "wer", "chrf", "bleu"] | None = None
    size: Literal["tiny", "small", "medium", "large"] | None = None
    epochs: Annotated[int, Range(1, limits.EPOCHS)] | None = None
    max_minutes: Annotated[float, Range(0.01)] | None = None
    # The audio behind one update, however many devices and micro-batches share it.
    batch_seconds: BatchSeconds | None = None
    # The audio in one forward pass on one device. By default, as much as its memory holds.
    micro_batch_seconds: BatchSeconds | None = None
    max_utterance_seconds: Amount = 120.0
    label_smoothing: Share = 0.1
    mixed_precision: bool = True
    seed: Annotated[int, Range(0, limits.SEED)] = 0
    keep_checkpoints: Count = 2
    cache_dir: str | None = None
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)


def configured(defaults: TrainingConfig, settings: Mapping[str, Any]) -> TrainingConfig:
    """`defaults` with these settings, given in tables as in a config file or by dotted names."""
    if not isinstance(settings, Mapping):
        raise AsrError(f"settings must be a mapping of names to values, not {settings!r}")
    for name, value in settings.items():
        *sections, key = RENAMED.get(name, str(name)).split(".")
        table = {key: str(value) if isinstance(value, Path) else value}
        for section in reversed(sections):
            table = {section: table}
        defaults = updated(defaults, table)
    values = flattened(defaults)
    for name, limit in SHAPE_LIMITS.items():
        if values[name] > limit:
            raise AsrError(f"{name} must be at most the limit of {limit:,}, not {values[name]}")
    return defaults


def read_settings(path: str | Path | None, assignments: Iterable[str] = ()) -> dict[str, Any]:
    """The table in a TOML file, followed by assignments such as `model.width=256`."""
    settings: dict[str, Any] = {}
    if path is not None:
        with open_utf8(Path(path)) as file:
            text = file.read()
        try:
            settings = tomllib.loads(text)
            configured(TrainingConfig(), settings)
        except (ValueError, RecursionError, AsrError) as error:
            raise AsrError(f"{path}: {error}") from error
    for assignment in assignments:
        name, equals, text = map(str.strip, assignment.partition("="))
        if not equals:
            raise AsrError(f"a setting is KEY=VALUE, such as model.width=256, not {assignment!r}")
        settings.pop(name, None)  # The later of two wins, so this one goes to the end.
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):  # A word needs no quotes on the command line.
            value = text
        settings[name] = value
    configured(TrainingConfig(), settings)
    return settings


def resolve_config(
    settings: Mapping[str, Any],
    hours: float,
    *,
    on_cpu: bool = False,
    transcribed_share: float = 1.0,
    fine_tuning: FineTuning | None = None,
    lora_rank: int = 0,
) -> TrainingConfig:
    """The settings, with whatever they leave open chosen for a corpus of this many hours."""
    settings = {"lora_rank": lora_rank, **settings}
    config = starting_config(settings, fine_tuning, hours)
    if fine_tuning is None:
        sizes = [size for size, least in SIZE_HOURS.items() if hours >= least]
        size = config.size or [size for size in sizes if size in CPU_SIZES or not on_cpu][-1]
        features = FeatureConfig(centering="running") if config.model.streaming else FeatureConfig()
        defaults = TrainingConfig(model=SIZES[size], features=features)
        config = configured(defaults, {**settings, "size": size})
    if not config.ctc_weight:
        config = replace(config, model=replace(config.model, ctc_outputs=0))
    _check(config)
    chosen: dict[str, Any] = {
        "batch_seconds": float(round(max(10, 30 * math.sqrt(hours)))),
        "metric": "chrf" if config.task == "translate" else "cer",
        "ctc_target": "text" if transcribed_share >= LEAST_TRANSCRIBED_SHARE else "translation",
    }
    if config.max_minutes is None:
        chosen["epochs"] = usual_epochs(hours, fine_tuning)
    if config.model.decoder == "ctc":
        chosen["ctc_target"] = config.target
    if config.ctc_target == "text" and not transcribed_share:
        raise AsrError("ctc_target is text, but no row has any; leave the setting out")
    chosen = {key: value for key, value in chosen.items() if getattr(config, key) is None}
    return replace(config, **chosen)


def usual_epochs(hours: float, fine_tuning: FineTuning | None) -> int:
    from_scratch = min(200, max(40, 80 / hours**0.3))
    return round(from_scratch * (fine_tuning.epoch_share if fine_tuning else 1))


def starting_config(
    settings: Mapping[str, Any], fine_tuning: FineTuning | None, hours: float = 0
) -> TrainingConfig:
    """The settings over those that suit the model to start from, whose shape they must keep."""
    given = configured(TrainingConfig(), settings)
    with_lora = fine_tuning.lora_defaults if fine_tuning else None
    if given.lora_rank and with_lora is None:
        raise AsrError("lora_rank is for all of a Whisper; give --from and --keep-decoder")
    if fine_tuning is None:
        if given.keep_decoder or given.frozen_layers:
            raise AsrError("--keep-decoder and frozen_layers need a trained model; give --from")
        if given.keep_encoder or given.pretrained_layers:
            raise AsrError("keep_encoder and pretrained_layers need a trained model; give --from")
        return given
    defaults, fixed = TrainingConfig(), ["size", "features.mels"]
    if source := fine_tuning.source:
        defaults = TrainingConfig(model=source.network.config, features=source.front_end.config)
        fixed += ["model.", "features.", "pretrained_layers"]
    by_hours = (more for least, more in fine_tuning.defaults_by_hours.items() if hours >= least)
    defaults = reduce(configured, [fine_tuning.defaults, *by_hours], defaults)
    if given.lora_rank and with_lora:
        defaults = configured(defaults, with_lora)
    config = configured(defaults, settings)
    wanted = flattened(config)
    free = {"model.dropout", "model.input_dropout", *fine_tuning.free_shape}
    for key, value in flattened(defaults).items():
        is_shape = key.startswith(tuple(fixed)) and key not in free
        if is_shape and wanted[key] != value:
            raise AsrError(f"{config.start_from}: has its own {key}; leave that setting out")
    return config


def _check(config: TrainingConfig) -> None:
    """The rules that tie one setting to another."""
    config.model.check()
    if config.frozen_layers > (layers := config.pretrained_layers or config.model.encoder_layers):
        raise AsrError(
            f"frozen_layers must be at most the encoder's {layers} layers, "
            f"not {config.frozen_layers}"
        )
    if config.ctc_target == "translation" and config.task != "translate":
        raise AsrError("ctc_target can be translation only with --task translate")
    if config.model.decoder == "ctc" and config.ctc_target not in (None, config.target):
        raise AsrError(f"with model.decoder ctc, ctc_target must be {config.target}")
    if config.model.streaming and config.features.centering != "running":
        raise AsrError("--streaming cannot wait for a clip's end; leave out features.centering")
    if config.augmentation.least_snr_db > config.augmentation.most_snr_db:
        raise AsrError("augmentation.least_snr_db must not be above most_snr_db")
