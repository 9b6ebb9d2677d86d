"""Judging weights by what they decode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from asr.corpus.batching import group_by_length, stack_frames
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.errors import AudioError
from asr.families.base import Features, SpeechModel
from asr.families.whisper.tokenizer import WhisperTokenizer
from asr.features import FRAMES_PER_SECOND
from asr.metrics.error_rate import ErrorRate
from asr.metrics.scoring import score
from asr.training.augmentation import SILENCE
from asr.training.config import TrainingConfig
from asr.training.data import most_frames
from asr.training.team import Team
from asr.transcription.decoding import decode_features
from asr.transcription.options import resolve_options

BATCH_SECONDS = 800
METRICS = {"transcribe": ("cer", "wer"), "translate": ("chrf", "bleu")}


@dataclass(frozen=True)
class Validation:
    scores: dict[str, float]  # Error rates are fractions, and chrF and BLEU run to 100.
    example: tuple[str, str]  # A reference and what was decoded for it


def validate(
    model: SpeechModel,
    utterances: Sequence[Utterance],
    cache: FeatureCache,
    team: Team,
    config: TrainingConfig,
    epoch: int,
) -> Validation:
    """Greedy search, with the CTC head's say as at transcription. The team shares the work."""
    options = resolve_options(model, {"beam_size": 1})
    seconds = [model.window_seconds if config.tunes_whisper else row.duration for row in utterances]
    frames = (np.array(seconds) * FRAMES_PER_SECOND).astype(np.int64)
    groups = group_by_length(frames, BATCH_SECONDS * FRAMES_PER_SECOND)
    texts: dict[int, str] = {}
    for group in groups[team.rank :: team.size]:
        loaded = zip(group.tolist(), cache.load([utterances[row] for row in group]), strict=True)
        clips = {row: clip for row, clip in loaded if not isinstance(clip, AudioError)}
        if clips:
            log_mel, lengths = stack_for_decoding(model, list(clips.values()))
            results = decode_features(model, Features(log_mel.to(team.device), lengths), options)
            texts |= dict(zip(clips, results, strict=True))
    for share in team.gather(texts):
        texts |= share
    references = list(map(config.target_of, utterances))
    hypotheses = [texts.get(row, "") for row in range(len(utterances))]
    assert config.metric is not None
    scores = {}
    for metric in dict.fromkeys([config.metric, *METRICS[config.task]]):
        result = score(references, hypotheses, metric=metric)
        scores[metric] = result.rate if isinstance(result, ErrorRate) else result.score
    shown = epoch % len(utterances)
    return Validation(scores, (references[shown], hypotheses[shown]))


def stack_for_decoding(model: SpeechModel, clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Whisper's own decoder gets full windows, as on the reference path."""
    limit = most_frames(model.network.config)
    if isinstance(model.tokenizer, WhisperTokenizer):
        clips = [F.pad(clip, (0, 0, 0, int(limit) - len(clip)), value=SILENCE) for clip in clips]
    log_mel, lengths = stack_frames(clips, limit)
    return log_mel.float(), lengths
