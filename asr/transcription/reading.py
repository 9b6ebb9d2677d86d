"""Putting attempts to the model."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from asr.checkpoint import SpeechModel
from asr.search.beam import Hypothesis
from asr.search.loops import looping_tail
from asr.transcription.attempts import Attempt, Reading
from asr.transcription.decoding import EncodedBatch
from asr.transcription.languages import Scores
from asr.transcription.options import Options
from asr.transcription.scheduling import in_batches
from asr.transcription.silence import padded, sample_of

# Nobody speaks this fast, even in a script of which each letter takes three tokens.
TOKENS_PER_SECOND = 50


def read_all(model: SpeechModel, attempts: Sequence[Attempt]) -> list[Reading]:
    return in_batches(_read_batch, model, attempts)


def score_languages(model: SpeechModel, attempts: Sequence[Attempt]) -> list[Scores]:
    return in_batches(lambda *batch: _language_scores(encode(*batch)), model, attempts)


def encode(model: SpeechModel, attempts: Sequence[Attempt], options: Options) -> EncodedBatch:
    clips = [padded(model, attempt) for attempt in attempts]
    return EncodedBatch(model, *model.front_end.log_mel(clips), options, sample_of(model, attempts))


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
    if not attempts[0].final:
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
