"""Training a character model: a new one, one that was trained before, or one on another encoder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from asr.corpus.batching import Indices, Target
from asr.corpus.feature_cache import FeatureCache, TranscriptFeatures
from asr.corpus.manifest import Utterance
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.characters.model import CharacterModel, new_network
from asr.families.characters.pretrained import Depth, PretrainedFrontEnd, PublishedEncoder
from asr.families.characters.spelling import HashedWords
from asr.families.training import (
    Epoch,
    Example,
    FamilyTraining,
    FineTuning,
    ModelSettings,
    Placement,
)
from asr.features import FRAMES_PER_SECOND, FrontEnd
from asr.model.config import ModelConfig
from asr.model.network import Network
from asr.model.subsampling import PRETRAINED_BLOCKS
from asr.text.characters import CharacterTokenizer
from asr.text.tokenizer import Tokenizer

# A model copes with clips this much longer than nearly all of those it learned from.
WINDOW_STRETCH = 1.5


# For a small network on a pretrained encoder's hidden states. It would learn so few of them by
# heart, so they come in several perturbed copies, and much of each is hidden.
ON_HIDDEN_STATES = {
    "ctc_weight": 0.7,
    "augmentation.copies": 4,
    "augmentation.speed": 0.15,
    "augmentation.frequency_masks": 0,
    "augmentation.time_masks_per_second": 6.0,
    "augmentation.time_mask_frames": 8,
    "optimizer.learning_rate": 0.006,
    "optimizer.encoder_rate": 0.02,
    "optimizer.weight_decay": 0.3,
    "keep_checkpoints": 0,  # Each would hold the frozen layers again.
}
ON_MORE_HIDDEN_STATES: dict[float, dict[str, float]] = {  # From so many hours on
    1: {"augmentation.copies": 1, "optimizer.weight_decay": 0.15},
    1.5: {"augmentation.copies": 0},
}
HIDDEN_STATES_EPOCH_SHARE = 0.33
SHAPE_ON_HIDDEN_STATES = ModelConfig(
    width=192,
    feed_forward=384,
    encoder_layers=2,
    decoder_layers=1,
    kernel_size=7,
    dropout=0.2,
    subsampling="linear",
    input_dropout=0.5,
)
LARGER_SHAPES: dict[float, dict[str, float]] = {
    1: {"model.encoder_layers": 3, "model.dropout": 0.1, "model.input_dropout": 0.3},
    10: {
        "model.width": 256,
        "model.feed_forward": 1024,
        "model.encoder_layers": 4,
        "model.decoder_layers": 2,
        "optimizer.learning_rate": 0.003,
    },
}
# Frames are stacked to this many samples. On shorter ones, CTC is slow to find its alignment.
FRAME_LENGTH = 640
TUNED_LAYERS_ON_GPU = 2


def fine_tuning(source: CharacterModel) -> FineTuning:
    """All of the model is kept, and it gains a CTC head if it had none."""
    training = CharacterTraining(source)
    defaults = {"model.ctc_outputs": source.network.config.ctc_outputs or ModelConfig.ctc_outputs}
    if not isinstance(source.front_end, PretrainedFrontEnd):
        return FineTuning(source, training, defaults)
    return FineTuning(
        source,
        training,
        ON_HIDDEN_STATES | defaults,
        epoch_share=HIDDEN_STATES_EPOCH_SHARE / 2,
        defaults_by_hours=ON_MORE_HIDDEN_STATES,
    )


def on_pretrained_encoder(folder: Path, settings: ModelSettings, *, on_cpu: bool) -> FineTuning:
    """A new model whose front end is the lower layers of the published one in this folder."""
    published = PublishedEncoder.read(folder)
    front_end, network, _ = published.empty(Depth())
    present, frame_length = (
        network.config.encoder_layers,
        front_end.hop_length * network.encoder.factor,
    )
    for name in ("pretrained_layers", "frozen_layers"):
        if (wanted := getattr(settings, name)) > present:
            raise AsrError(f"{name} must be at most the encoder's {present} layers, not {wanted}")
    usual = max(1, settings.frozen_layers, round(published.family.PHONETIC_DEPTH * present))
    layers = settings.pretrained_layers or usual
    defaults = {
        **ON_HIDDEN_STATES,
        "model": asdict(SHAPE_ON_HIDDEN_STATES),
        "model.stacked_frames": max(1, FRAME_LENGTH // frame_length),
        "features.centering": "spectrum",
        "pretrained_layers": layers,
        "frozen_layers": layers if on_cpu else max(1, layers - TUNED_LAYERS_ON_GPU),
    }
    by_hours = {
        hours: ON_MORE_HIDDEN_STATES.get(hours, {}) | LARGER_SHAPES.get(hours, {})
        for hours in sorted(ON_MORE_HIDDEN_STATES | LARGER_SHAPES)
    }
    return FineTuning(
        None,
        PretrainedTraining(published),
        defaults,
        epoch_share=HIDDEN_STATES_EPOCH_SHARE,
        defaults_by_hours=by_hours,
    )


class CharacterTraining(FamilyTraining):
    tunes_search = True

    def __init__(self, source: SpeechModel | None = None) -> None:
        """Of a `source` from another family, only the encoder is kept."""
        self.source = source

    def check(self, settings: ModelSettings) -> None:
        if settings.language_token:
            raise AsrError("language_token is for Whisper's own decoder; give --keep-decoder")

    def extractor(self, settings: ModelSettings) -> FrontEnd:
        if self.source and isinstance(self.source.front_end, PretrainedFrontEnd):
            return self.source.front_end
        return super().extractor(settings)

    def initial_model(
        self, rows: Sequence[Utterance], settings: ModelSettings, cache: FeatureCache
    ) -> SpeechModel:
        tokenizer = CharacterTokenizer.from_texts(_texts(rows, settings))
        if isinstance(self.source, CharacterModel):
            tokenizer = self.source.tokenizer.with_characters(tokenizer.characters)
        front_end = self.source.front_end if self.source else self.extractor(settings)
        network = new_network(settings.model, front_end, len(tokenizer))
        _copy_known_weights(network, self._known_weights(settings))
        long_seconds = float(np.quantile(np.array([row.duration for row in rows]), 0.99))
        window_seconds = round(max(1.0, WINDOW_STRETCH * long_seconds), 2)
        languages = {row.language for row in rows}
        return CharacterModel(
            front_end,
            network,
            tokenizer,
            min(window_seconds, settings.most_frames / FRAMES_PER_SECOND),
            settings.language or (languages.pop() if len(languages) == 1 else None),
            settings.task,
            ctc_transcribes=settings.ctc_target == "text",
            ctc_translates=settings.ctc_target == "translation",
        )

    def examples(
        self, rows: Sequence[Utterance], model: SpeechModel, settings: ModelSettings
    ) -> "SingleUtterances":
        return SingleUtterances(rows, model.tokenizer, settings)

    def _known_weights(self, settings: ModelSettings) -> Mapping[str, Tensor]:
        weights = self.source.network.state_dict() if self.source else {}
        if isinstance(self.source, CharacterModel):
            return weights
        return {name: weights[name] for name in weights if name.startswith("encoder.")}


class PretrainedTraining(CharacterTraining):
    def __init__(self, published: PublishedEncoder) -> None:
        super().__init__()
        self.published = published
        self._front_end: PretrainedFrontEnd | None = None  # The runs of one job share it.
        self._tuned_weights: dict[str, Tensor] = {}

    def check(self, settings: ModelSettings) -> None:
        super().check(settings)
        if settings.model.subsampling != "linear":
            raise AsrError(f"{settings.start_from}: does its own model.subsampling; leave it out")

    def extractor(self, settings: ModelSettings) -> PretrainedFrontEnd:
        if self._front_end is None:
            published, frozen = self.published, settings.frozen_layers
            weights = published.family.read_weights(published.path.parent)
            depth = Depth(settings.pretrained_layers, frozen)
            self._front_end = PretrainedFrontEnd(settings.features, published, depth, weights)
            for name in self._front_end.tuned_blocks().state_dict():
                index, rest = name.split(".", 1)
                theirs = weights[f"encoder.blocks.{frozen + int(index)}.{rest}"]
                self._tuned_weights[f"{PRETRAINED_BLOCKS}{name}"] = theirs
        return self._front_end

    def _known_weights(self, settings: ModelSettings) -> Mapping[str, Tensor]:
        return self._tuned_weights


class TranslatorTraining(CharacterTraining):
    """The second half of a cascade, which reads each row's `text`."""

    def extractor(self, settings: ModelSettings) -> HashedWords:
        return HashedWords()

    def feature_cache(self, folder: Path, settings: ModelSettings) -> FeatureCache:
        return TranscriptFeatures(folder, HashedWords())


class SingleUtterances:
    """An example is one utterance at its own length."""

    def __init__(
        self, rows: Sequence[Utterance], tokenizer: Tokenizer, settings: ModelSettings
    ) -> None:
        self.rows, self.tokenizer, self.settings = rows, tokenizer, settings
        self.tokens = np.array([len(settings.target_of(row)) + 1 for row in rows])

    def arrange(
        self, frames: Indices, pitches: NDArray[np.float64], random: np.random.Generator
    ) -> Epoch:
        def example(row: int) -> Example:
            placement = Placement(row, int(frames[row]), float(pitches[row]))
            return Example([placement], placement.frames, self._target(self.rows[row]))

        return Epoch(frames, self.tokens, example)

    def _target(self, row: Utterance) -> Target:
        encode, end = self.tokenizer.encode, self.tokenizer.end
        labels = encode(self.settings.ctc_target_of(row))
        return Target([end, *encode(self.settings.target_of(row)), end], labels)


def _texts(rows: Sequence[Utterance], settings: ModelSettings) -> Iterator[str]:
    for row in rows:
        yield from (settings.target_of(row), settings.ctc_target_of(row))


def _copy_known_weights(network: Network, weights: Mapping[str, Tensor]) -> None:
    """Known characters come first, so new ones keep their random rows at the end."""
    for module in network.modules():
        if any(weight.is_meta for weight in module.parameters(recurse=False)):
            module.to_empty(device="cpu", recurse=False)
    for name, weight in network.state_dict().items():
        if name in weights:
            parts = network.config.ctc_outputs if name.startswith("ctc_head.") else 1
            known = weights[name].unflatten(0, (parts, -1))
            weight.unflatten(0, (parts, -1))[:, : known.shape[1]] = known
