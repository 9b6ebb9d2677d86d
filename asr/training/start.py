"""The model that a run starts with: a new one, or one made from a trained model."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.errors import AsrError
from asr.families.base import Features, SpeechModel
from asr.families.characters.model import CharacterModel
from asr.families.whisper.tokenizer import Tuning, WhisperTokenizer, whisper_code
from asr.features import FRAMES_PER_SECOND, FrontEnd, LogMel
from asr.metrics.writing_systems import written_in
from asr.model.network import Network
from asr.text import chinese
from asr.text.characters import CharacterTokenizer
from asr.text.normalize import HAN, KANA
from asr.training.config import TrainingConfig
from asr.training.data import Corpus, most_frames
from asr.training.validation import stack_for_decoding
from asr.transcription.decoding import EncodedBatch
from asr.transcription.options import Options

logger = logging.getLogger(__name__)

STATISTICS_UTTERANCES = 300
LANGUAGE_UTTERANCES = 8
# A model copes with clips this much longer than nearly all of those it learned from.
WINDOW_STRETCH = 1.5
# A corpus is in one Chinese script if it has no more than this share of rows in the other.
STRAY_SCRIPT_SHARE = 0.05


def starting_model(
    corpus: Corpus, config: TrainingConfig, source: SpeechModel | None, cache: FeatureCache
) -> SpeechModel:
    """A model with no `source` still needs its feature statistics."""
    torch.manual_seed(config.seed)
    if source and config.tunes_whisper:
        model = _whole_whisper(corpus, config, source, cache)
    else:
        model = _character_model(corpus, config, source)
    _freeze(model.network, config.frozen_layers)
    return model


def fit_statistics(front_end: FrontEnd, corpus: Corpus, cache: FeatureCache) -> None:
    assert isinstance(front_end, LogMel)
    front_end.fit(_sample(corpus.train, STATISTICS_UTTERANCES, cache))


def _character_model(
    corpus: Corpus, config: TrainingConfig, source: SpeechModel | None
) -> SpeechModel:
    tokenizer = CharacterTokenizer.from_texts(_texts(corpus, config))
    weights = source.network.state_dict() if source else {}
    if source and isinstance(source.tokenizer, CharacterTokenizer):
        tokenizer = source.tokenizer.with_characters(tokenizer.characters)
    else:
        weights = {name: weight for name, weight in weights.items() if name.startswith("encoder.")}
    network = Network(config.model, config.features.mels, len(tokenizer))
    _take_over(network, weights)
    durations = np.array([row.duration for row in corpus.train])
    window_seconds = round(max(1.0, WINDOW_STRETCH * float(np.quantile(durations, 0.99))), 2)
    front_end = source.front_end if source else LogMel(config.features)
    assert isinstance(front_end, LogMel)
    return CharacterModel(
        front_end,
        network,
        tokenizer,
        min(window_seconds, most_frames(config.model) / FRAMES_PER_SECOND),
        config.language or corpus.language,
        config.task,
        ctc_transcribes=config.ctc_target == "text",
    )


def _texts(corpus: Corpus, config: TrainingConfig) -> Iterator[str]:
    for row in corpus.train:
        yield from (config.target_of(row), config.ctc_target_of(row))


def _take_over(network: Network, weights: dict[str, Tensor]) -> None:
    """Known characters come first, so new ones keep their random rows at the end."""
    for name, weight in network.state_dict().items():
        if name in weights:
            parts = network.config.ctc_outputs if name.startswith("ctc_head.") else 1
            known = weights[name].unflatten(0, (parts, -1))
            weight.unflatten(0, (parts, -1))[:, : known.shape[1]] = known


def _whole_whisper(
    corpus: Corpus, config: TrainingConfig, source: SpeechModel, cache: FeatureCache
) -> SpeechModel:
    tokenizer = source.tokenizer
    assert isinstance(tokenizer, WhisperTokenizer)
    # Rebuilt, since dropout may differ from the source's.
    weights = source.network.float().state_dict()
    model = replace(
        source, network=Network.from_weights(config.model, config.features.mels, weights)
    )
    spoken = _spoken_languages(corpus, config, model, cache)
    borrowed = dict(tokenizer.tuning.borrowed)
    for code, rows in spoken.items():
        if config.language_token:
            borrowed[code] = tokenizer.language_code(config.language_token)
        elif code not in (tokenizer.language_tokens or ["en"]):
            borrowed[code] = _nearest_language(model, rows, cache)
        if code in borrowed:
            logger.info(f"The language {code} takes Whisper's token for {borrowed[code]}.")
    return replace(
        model,
        tokenizer=WhisperTokenizer(
            tokenizer.folder, tokenizer.config, Tuning(config.task, borrowed)
        ),
        language=next(iter(spoken)) if len(spoken) == 1 else None,
        task=config.task,
        script=_chinese_script([config.target_of(row) for row in corpus.train]),
    )


def _spoken_languages(
    corpus: Corpus, config: TrainingConfig, model: SpeechModel, cache: FeatureCache
) -> dict[str, list[Utterance]]:
    """The rows in each language, which Whisper's prompt has to name."""
    spoken: dict[str, list[Utterance]] = {}
    for row in corpus.train:
        spoken.setdefault(whisper_code(config.language or row.language or ""), []).append(row)
    if list(spoken) == [""]:
        code = model.language or _nearest_language(model, corpus.train, cache)
        logger.warning(f"No row has a language, so it is taken to be {code}; --language sets it.")
        spoken = {code: corpus.train}
    if unnamed := spoken.get(""):
        raise AsrError(f"{unnamed[0].origin}: has no language; add it, or give --language")
    only_english = list(spoken) == ["en"] and config.task == "transcribe"
    if not model.tokenizer.language_tokens and (config.language_token or not only_english):
        raise AsrError(
            f"{config.start_from}: can only transcribe English; start from a multilingual Whisper"
        )
    return spoken


def _nearest_language(model: SpeechModel, rows: list[Utterance], cache: FeatureCache) -> str:
    """What Whisper takes this speech for."""
    clips = _sample(rows, LANGUAGE_UTTERANCES, cache)
    batch = EncodedBatch(model, Features(*stack_for_decoding(model, clips)), Options())
    return batch.language_codes[batch.language_log_probs().sum(0).argmax()]


def _chinese_script(texts: list[str]) -> chinese.Script | None:
    """Whisper drifts between the scripts, so transcription has to hold it to the corpus's."""
    if written_in(KANA, texts) or not written_in(HAN, texts):
        return None
    sample = texts[:: max(1, len(texts) // STATISTICS_UTTERANCES)]
    scripts = Counter(filter(None, map(chinese.script_of_text, sample)))
    for script, count in scripts.items():
        if count >= (1 - STRAY_SCRIPT_SHARE) * scripts.total():
            return script
    return None


def _freeze(network: Network, layers: int) -> None:
    """With nothing to learn below them, frozen layers have no backward pass."""
    encoder = network.encoder
    network.requires_grad_()
    encoder.positions.requires_grad_(False)  # Sinusoids, even where they are stored
    if layers:
        encoder.subsampling.requires_grad_(False)
        encoder.blocks[:layers].requires_grad_(False)


def _sample(rows: Sequence[Utterance], count: int, cache: FeatureCache) -> list[Tensor]:
    sample = rows[:: max(1, len(rows) // count)]
    clips = [clip.float() for clip in cache.load(sample) if isinstance(clip, Tensor)]
    if not clips:
        raise AsrError(f"{sample[0].origin}: this and the other rows tried have no readable audio")
    return clips
