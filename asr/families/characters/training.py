"""Training a character model: a new one, one that was trained before, or one on another encoder."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from asr.corpus.batching import Indices, Target
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.characters.model import CharacterModel
from asr.families.training import (
    Epoch,
    Example,
    FamilyTraining,
    FineTuning,
    ModelSettings,
    Placement,
)
from asr.features import FRAMES_PER_SECOND, LogMel
from asr.model.config import ModelConfig
from asr.model.network import Network
from asr.text.characters import CharacterTokenizer
from asr.text.tokenizer import Tokenizer

# A model copes with clips this much longer than nearly all of those it learned from.
WINDOW_STRETCH = 1.5


def fine_tuning(source: CharacterModel) -> FineTuning:
    """All of the model is kept, and it gains a CTC head if it had none."""
    ctc_outputs = source.network.config.ctc_outputs or ModelConfig.ctc_outputs
    return FineTuning(source, CharacterTraining(source), {"model.ctc_outputs": ctc_outputs})


class CharacterTraining(FamilyTraining):
    def __init__(self, source: SpeechModel | None = None) -> None:
        """Of a `source` from another family, only the encoder is kept."""
        self.source = source

    def check(self, settings: ModelSettings) -> None:
        if settings.language_token:
            raise AsrError("language_token is for Whisper's own decoder; give --keep-decoder")

    def initial_model(
        self, rows: Sequence[Utterance], settings: ModelSettings, cache: FeatureCache
    ) -> SpeechModel:
        source = self.source
        tokenizer = CharacterTokenizer.from_texts(_texts(rows, settings))
        weights = source.network.state_dict() if source else {}
        if isinstance(source, CharacterModel):
            tokenizer = source.tokenizer.with_characters(tokenizer.characters)
        else:
            weights = {name: weights[name] for name in weights if name.startswith("encoder.")}
        network = Network(settings.model, settings.features.mels, len(tokenizer))
        _copy_known_weights(network, weights)
        long_seconds = float(np.quantile(np.array([row.duration for row in rows]), 0.99))
        window_seconds = round(max(1.0, WINDOW_STRETCH * long_seconds), 2)
        languages = {row.language for row in rows}
        front_end = source.front_end if source else LogMel(settings.features)
        assert isinstance(front_end, LogMel)
        return CharacterModel(
            front_end,
            network,
            tokenizer,
            min(window_seconds, settings.most_frames / FRAMES_PER_SECOND),
            settings.language or (languages.pop() if len(languages) == 1 else None),
            settings.task,
            ctc_transcribes=settings.ctc_target == "text",
        )

    def examples(
        self, rows: Sequence[Utterance], model: SpeechModel, settings: ModelSettings
    ) -> "SingleUtterances":
        return SingleUtterances(rows, model.tokenizer, settings)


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


def _copy_known_weights(network: Network, weights: dict[str, Tensor]) -> None:
    """Known characters come first, so new ones keep their random rows at the end."""
    for name, weight in network.state_dict().items():
        if name in weights:
            parts = network.config.ctc_outputs if name.startswith("ctc_head.") else 1
            known = weights[name].unflatten(0, (parts, -1))
            weight.unflatten(0, (parts, -1))[:, : known.shape[1]] = known
