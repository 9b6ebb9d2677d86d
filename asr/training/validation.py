"""Judging weights by what they decode, so that checkpoints rank as they will in use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asr.corpus.batching import group_by_length, stack_frames
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.distributed import ProcessGroup
from asr.errors import AsrError, AudioError
from asr.families.base import Features, SpeechModel
from asr.features import FRAMES_PER_SECOND
from asr.metrics.error_rate import ErrorRate
from asr.metrics.scoring import score
from asr.training.config import TrainingConfig
from asr.transcription.decoding import EncodedBatch
from asr.transcription.options import Options, resolve_options
from asr.transcription.recognizer import Recognizer

BATCH_SECONDS = 800
METRICS = {"transcribe": ("cer", "wer"), "translate": ("chrf", "bleu")}


@dataclass(frozen=True)
class ValidationSet:
    utterances: Sequence[Utterance]
    cache: FeatureCache
    config: TrainingConfig
    needs_fallback: bool


@dataclass(frozen=True)
class Validation:
    scores: dict[str, float]  # As in the log. Error rates are fractions; chrF and BLEU run to 100.
    example: tuple[str, str]  # A reference and its hypothesis


class EncodedRows(NamedTuple):
    rows: list[int]
    seconds: list[float]
    batch: EncodedBatch


def validate(
    model: SpeechModel, valid: ValidationSet, group: ProcessGroup, epoch: int
) -> Validation:
    """Each rank decodes a shard. Audio that cannot be read counts as deletions."""
    if valid.needs_fallback:
        texts = _transcribe(model, valid, group)
    else:  # One quick attempt, with transcription's CTC weight and loop cutting
        texts = generate(encode(model, valid, group), resolve_options(model, {"beam_size": 1}))
    return judge(texts, valid, group, epoch)


def judge(
    own_texts: dict[int, str], valid: ValidationSet, group: ProcessGroup, shown: int = 0
) -> Validation:
    config = valid.config
    texts = {row: text for shard in group.all_gather(own_texts) for row, text in shard.items()}
    references = list(map(config.target_of, valid.utterances))
    hypotheses = [texts.get(row, "") for row in range(len(references))]
    assert config.metric is not None
    scores = {}
    for metric in dict.fromkeys([config.metric, *METRICS[config.task]]):
        result = score(references, hypotheses, metric=metric)
        scores[f"valid_{metric}"] = result.rate if isinstance(result, ErrorRate) else result.score
    shown %= len(references)
    return Validation(scores, (references[shown], hypotheses[shown]))


def _transcribe(model: SpeechModel, valid: ValidationSet, group: ProcessGroup) -> dict[int, str]:
    """All that `asr evaluate` does: speech detection, each row's language, and fallback."""
    recognizer, utterances = Recognizer(model), valid.utterances
    by_language: defaultdict[str | None, list[int]] = defaultdict(list)
    for row in range(len(utterances))[group.shard]:
        language = valid.config.language or utterances[row].language
        known = language if language and recognizer.knows_language(language) else None
        by_language[known].append(row)
    texts: dict[int, str] = {}
    for language, rows in by_language.items():
        clips = [utterances[row].clip for row in rows]
        results = zip(rows, recognizer.transcribe_each(clips, language=language), strict=True)
        texts |= {row: result.text for row, result in results if not isinstance(result, AsrError)}
    return texts


def encode(model: SpeechModel, valid: ValidationSet, group: ProcessGroup) -> Iterator[EncodedRows]:
    """This rank's rows, from their cached features."""
    options, utterances = resolve_options(model, {}), valid.utterances
    seconds = np.array([row.duration for row in utterances])
    lengths = (seconds * FRAMES_PER_SECOND).astype(np.int64)
    for rows in group_by_length(lengths, BATCH_SECONDS * FRAMES_PER_SECOND)[group.shard]:
        loaded = zip(rows.tolist(), valid.cache.load([utterances[i] for i in rows]), strict=True)
        if clips := {row: clip for row, clip in loaded if not isinstance(clip, AudioError)}:
            frames, counts = stack_frames(list(clips.values()), valid.config.most_frames)
            features = Features(frames.float().to(group.device), counts)
            batch = EncodedBatch(model, features, options)
            yield EncodedRows(list(clips), seconds[list(clips)].tolist(), batch)


def generate(batches: Iterable[EncodedRows], options: Options) -> dict[int, str]:
    texts: dict[int, str] = {}
    for rows, seconds, batch in batches:
        batch.options = options
        n_bests = batch.generate([options.language] * len(rows), seconds)
        for row, (best, *_) in zip(rows, n_bests, strict=True):
            texts[row] = batch.tokenizer.decode(best.tokens)
    return texts
