"""The settings that follow from the corpus, the task and the model to start from."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asr.config import flattened, updated
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.model.config import ModelConfig
from asr.text.characters import CharacterTokenizer
from asr.training.config import TrainingConfig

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

WHISPER_ENCODER = {
    "model": {
        "decoder_layers": 2,
        "decoder_positions": 0,
        "tied_embedding": False,
        "ctc_outputs": 1,
        "dropout": 0.1,
    },
    "optimizer": {"encoder_rate": 0.5},
}
WHOLE_WHISPER = {
    "ctc_weight": 0.0,
    "label_smoothing": 0.0,
    "optimizer": {"kind": "adamw", "learning_rate": 3e-5, "weight_decay": 0.01},
}
# A trained model needs this share of the epochs that a new one does.
TRAINED_EPOCHS, WHOLE_WHISPER_EPOCHS = 0.3, 0.12


def resolve_config(
    settings: Mapping[str, Any],
    hours: float,
    *,
    on_cpu: bool = False,
    transcribed_share: float = 1.0,
    source: SpeechModel | None = None,
) -> TrainingConfig:
    """The settings, with whatever they leave open chosen for a corpus of this many hours."""
    config = with_source(settings, source)
    if source is None:
        sizes = [size for size, least in SIZE_HOURS.items() if hours >= least]
        size = config.size or [size for size in sizes if size in CPU_SIZES or not on_cpu][-1]
        config = updated(TrainingConfig(model=SIZES[size]), {**settings, "size": size})
    _check(config)
    chosen: dict[str, Any] = {
        "batch_seconds": float(round(max(10, 30 * math.sqrt(hours)))),
        "metric": "chrf" if config.task == "translate" else "cer",
        "ctc_target": "text" if transcribed_share >= LEAST_TRANSCRIBED_SHARE else "translation",
    }
    epochs = min(200, max(40, 80 / hours**0.3))
    if config.tunes_whisper:
        chosen["batch_seconds"] = 120.0  # Windows are long, and partly silence.
        epochs *= WHOLE_WHISPER_EPOCHS
    elif source:
        epochs *= TRAINED_EPOCHS
    if config.max_minutes is None:
        chosen["epochs"] = round(epochs)
    if config.ctc_target == "text" and not transcribed_share:
        raise AsrError("ctc_target is text, but no row has any; leave the setting out")
    chosen = {key: value for key, value in chosen.items() if getattr(config, key) is None}
    model = config.model if config.ctc_weight else replace(config.model, ctc_outputs=0)
    return replace(config, model=model, **chosen)


def with_source(settings: Mapping[str, Any], source: SpeechModel | None) -> TrainingConfig:
    """The settings over those that suit the model to start from, whose shape they must keep."""
    given = updated(TrainingConfig(), settings)
    if source is None:
        if given.keep_decoder or given.frozen_layers:
            raise AsrError("--keep-decoder and frozen_layers need a trained model; give --from")
        return given
    defaults = TrainingConfig(model=source.network.config, features=source.front_end.config)
    free = {"model.dropout"}
    if isinstance(source.tokenizer, CharacterTokenizer):
        if not defaults.model.ctc_outputs:
            defaults = updated(defaults, {"model": {"ctc_outputs": ModelConfig.ctc_outputs}})
    elif given.keep_decoder:
        defaults = updated(defaults, WHOLE_WHISPER)
    else:
        defaults = updated(defaults, WHISPER_ENCODER)
        free |= {"model.decoder_layers", "model.ctc_outputs"}
    config = updated(defaults, settings)
    wanted = flattened(config)
    for key, value in flattened(defaults).items():
        is_shape = key.startswith(("size", "model.", "features.")) and key not in free
        if is_shape and wanted[key] != value:
            raise AsrError(f"{given.start_from}: has its own {key}; leave that setting out")
    return config


def _check(config: TrainingConfig) -> None:
    """The rules that tie one setting to another."""
    config.model.check()
    if config.frozen_layers > config.model.encoder_layers:
        raise AsrError(
            f"frozen_layers must be at most the encoder's {config.model.encoder_layers} layers, "
            f"not {config.frozen_layers}"
        )
    if config.ctc_target == "translation" and config.task != "translate":
        raise AsrError("ctc_target can be translation only with --task translate")
    if config.tunes_whisper and config.ctc_weight:
        raise AsrError("Whisper's layout has no CTC head, so with --keep-decoder ctc_weight is 0")
    if config.language_token and not config.tunes_whisper:
        raise AsrError("language_token is for Whisper's own decoder; give --keep-decoder")
    if config.augmentation.least_snr_db > config.augmentation.most_snr_db:
        raise AsrError("augmentation.least_snr_db must not be above most_snr_db")
