"""Many attempts at once: which are decoded together, and padded how far."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from asr.audio import SAMPLE_RATE, Samples
from asr.checkpoint import SpeechModel
from asr.errors import AsrError
from asr.features import HOP_LENGTH
from asr.hardware import free_gpu_bytes
from asr.search.beam import Hypothesis
from asr.search.loops import looping_tail
from asr.transcription.attempts import Attempt, Reading
from asr.transcription.decoding import EncodedBatch, token_limits
from asr.transcription.lanes import in_lanes, lane_count
from asr.transcription.languages import Scores
from asr.transcription.options import Options, writes_characters
from asr.voice import audible

# Whisper learned on audio padded with silence to its full window. It does nearly as well with a
# little of that silence and one frame in so many of the rest. Where it is less sure, it needs more.
SILENCE_SECONDS = 0.6
SILENCE_STRIDES = {"English": 11, "other languages": 4, "the smallest model": 2}
SMALLEST_WIDTH = 384
STEP_SECONDS = 0.64
# Nobody speaks this fast, even in a script of which each letter takes three tokens.
TOKENS_PER_SECOND = 50

# Bounds on a batch: the bytes of cross-attention memory, and the rows that the decoder steps.
CPU_BATCH_BYTES = 320e6
GPU_MEMORY_SHARE = 0.4
BATCH_ROWS = {"cpu": 640, "cuda": 2560}
# A CPU reads the padding of a batch's memory at every step, and the weights once for all its rows.
CPU_LEAST_FILL = 0.7
CPU_FEWEST_WINDOWS = 8
FEWEST_FOR_LANES = 6

Result = TypeVar("Result")
Work = Callable[[SpeechModel, list[Attempt], Options], list[Result]]


def read_all(model: SpeechModel, attempts: Sequence[Attempt]) -> list[Reading]:
    return _in_batches(_read_batch, model, attempts)


def score_languages(model: SpeechModel, attempts: Sequence[Attempt]) -> list[Scores]:
    return _in_batches(lambda *batch: _language_scores(encode(*batch)), model, attempts)


def encode(model: SpeechModel, attempts: Sequence[Attempt], options: Options) -> EncodedBatch:
    clips = [_prepared(attempt, padded_length(model, attempt)) for attempt in attempts]
    stride = max(_silence_stride(model, attempt) for attempt in attempts)
    return EncodedBatch(model, *model.front_end.log_mel(clips), options, stride)


def padded_length(model: SpeechModel, attempt: Attempt) -> int:
    if writes_characters(model):
        return len(attempt.window.samples)
    seconds = model.window_seconds
    if not attempt.padded_in_full:
        whole = attempt.window.seconds + SILENCE_SECONDS
        wanted = whole + (seconds - whole) / _silence_stride(model, attempt)
        # Lengths go by steps, as a CPU compiles its kernels for each.
        seconds = min(seconds, math.ceil(wanted / STEP_SECONDS) * STEP_SECONDS)
    return round(seconds * SAMPLE_RATE)


def batches(model: SpeechModel, lengths: dict[int, int], options: Options) -> Iterator[list[int]]:
    """Places in batches of like lengths, the longest first."""
    waiting = sorted(lengths, key=lambda place: -lengths[place])
    on_cpu = model.front_end.mean.is_cpu
    while waiting:
        longest = lengths[waiting[0]]
        alike = len(waiting)
        if on_cpu:
            filling = sum(lengths[place] >= CPU_LEAST_FILL * longest for place in waiting)
            alike = min(alike, max(filling, CPU_FEWEST_WINDOWS))
        batch_count = math.ceil(alike / _batch_size(model, longest, options))
        size = math.ceil(alike / batch_count)
        yield waiting[:size]
        waiting = waiting[size:]


def _silence_stride(model: SpeechModel, attempt: Attempt) -> int:
    if writes_characters(model):
        return 1
    if attempt.is_glance:
        return max(SILENCE_STRIDES.values())
    if model.network.config.width <= SMALLEST_WIDTH:
        return SILENCE_STRIDES["the smallest model"]
    return SILENCE_STRIDES["English" if attempt.options.language == "en" else "other languages"]


def _in_batches(
    work: Work[Result], model: SpeechModel, attempts: Sequence[Attempt]
) -> list[Result]:
    """What comes of each attempt. The lanes are dealt like shares."""

    def run(places: list[int]) -> dict[int, Result]:
        # Attempts in different languages can share a batch.
        groups: defaultdict[tuple[Options, int], dict[int, int]] = defaultdict(dict)
        for place in places:
            own = attempts[place]
            groups[replace(own.options, language=None), _silence_stride(model, own)][place] = (
                lengths[place]
            )
        results: dict[int, Result] = {}
        for (options, _), group in groups.items():
            for batch in batches(model, group, options):
                found = _within_memory(work, model, [attempts[place] for place in batch], options)
                results.update(zip(batch, found, strict=True))
        return results

    lengths = [padded_length(model, attempt) for attempt in attempts]
    order = sorted(range(len(attempts)), key=lengths.__getitem__)
    lanes = lane_count(model.front_end.mean.device) if len(order) >= FEWEST_FOR_LANES else 1
    results = ChainMap(*in_lanes(run, [order[lane::lanes] for lane in range(lanes)]))
    return [results[place] for place in range(len(attempts))]


def _within_memory(
    work: Work[Result], model: SpeechModel, attempts: list[Attempt], options: Options
) -> list[Result]:
    """Another program may have taken the GPU's memory since the batch was planned."""
    with suppress(torch.OutOfMemoryError):
        return work(model, attempts, options)
    if len(attempts) == 1:
        raise AsrError(
            f"{model.front_end.mean.device} has too little free memory for one window; "
            "choose a smaller model or beam, or the device cpu"
        )
    halves = attempts[: len(attempts) // 2], attempts[len(attempts) // 2 :]
    return [result for half in halves for result in _within_memory(work, model, half, options)]


def _read_batch(model: SpeechModel, attempts: list[Attempt], options: Options) -> list[Reading]:
    batch = encode(model, attempts, options)
    languages = [attempt.options.language for attempt in attempts]
    scores: list[Scores | None] = [None] * len(attempts)
    if batch.language_codes and None in languages:
        for row, own in enumerate(_language_scores(batch)):
            if languages[row] is None:
                languages[row], scores[row] = max(own, key=own.__getitem__), own
    no_speech = [0.0] * len(attempts)
    if model.tokenizer.no_speech and not all(attempt.window.is_clear for attempt in attempts):
        no_speech = batch.no_speech_probabilities()
    seconds = [attempt.window.seconds for attempt in attempts]
    most_tokens = None
    if not all(attempt.final for attempt in attempts):
        most_tokens = ((torch.tensor(seconds) + 1) * TOKENS_PER_SECOND).long()
    hypotheses = batch.write(languages, most_tokens)
    if most_tokens is not None:
        hypotheses = [best if best.ended else _without_loop(best) for best in hypotheses]
    pieces = [model.tokenizer.pieces(best.tokens) for best in hypotheses]
    timings = batch.time_written(hypotheses, seconds)
    if model.tokenizer.no_speech is None:
        no_speech = [1 - float(own.probabilities.sum()) / max(1, len(own.peaks)) for own in timings]
    has_both = options.task == "translate" and batch.ctc_logits is not None
    transcripts = batch.transcripts() if has_both else [None] * len(attempts)
    columns = attempts, languages, scores, no_speech, hypotheses, pieces, timings, transcripts
    return [Reading(*row) for row in zip(*columns, strict=True)]


def _without_loop(hypothesis: Hypothesis) -> Hypothesis:
    count = len(hypothesis.tokens) - looping_tail(hypothesis.tokens)
    return replace(
        hypothesis,
        tokens=hypothesis.tokens[:count],
        probabilities=hypothesis.probabilities[:count],
        queries=None if hypothesis.queries is None else hypothesis.queries[:, : count + 1],
    )


def _language_scores(batch: EncodedBatch) -> list[Scores]:
    rows = batch.language_scores().tolist()
    return [dict(zip(batch.language_codes, row, strict=True)) for row in rows]


def _prepared(attempt: Attempt, length: int) -> Samples:
    samples = attempt.window.samples if attempt.final else audible(attempt.window.samples)
    return samples if len(samples) == length else np.pad(samples, (0, length - len(samples)))


def _batch_size(model: SpeechModel, sample_count: int, options: Options) -> int:
    config, weight = model.network.config, model.network.decoder.norm.weight
    frames = sample_count // HOP_LENGTH // model.network.encoder.subsampling.factor
    # The cache has room for far more text than is usual, but takes no memory until it is filled.
    cached_tokens = options.beam_size * int(token_limits(model, torch.tensor(frames), 0)) // 2
    values = 2 * config.decoder_layers * config.width * (frames + cached_tokens)
    if model.network.ctc_head is not None:
        values += 4 * frames * model.network.ctc_head.projection.out_features
    budget = CPU_BATCH_BYTES if weight.is_cpu else GPU_MEMORY_SHARE * free_gpu_bytes(weight.device)
    by_memory = budget / (values * weight.element_size())
    return max(1, int(min(by_memory, BATCH_ROWS[weight.device.type] / options.beam_size)))
