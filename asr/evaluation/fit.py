"""Finding the rows whose text a model does not hear in their audio.

A high loss alone would pick out rare words and spare fluent text that is wrong. So each text is
also read against the audio of other rows, and its gain is how much its own audio helps. Those
other pairs show what gain a wrong text gets, which sets the threshold for any model.
"""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asr.audio import read_audio
from asr.corpus.manifest import SetAside, Utterance
from asr.errors import AsrError
from asr.transcription.decoding import DecodingRequest, encode
from asr.transcription.options import resolve_options
from asr.transcription.recognizer import load
from asr.vad.windows import Window

BATCH_ROWS = 12
FEWEST_ROWS = 6
# The least share of wrong texts to expect, and the most: past it, the model is likelier at fault.
WRONG_SHARE = (0.01, 0.6)
FITTING_ROUNDS = 30

Floats = NDArray[np.floating]

logger = logging.getLogger("asr")


class Judge:
    def __init__(
        self,
        name: str,
        task: str,
        language: str | None,
        device: str | None,
        threads: int | None = None,
    ) -> None:
        recognizer = load(name, device=device, threads=threads)
        self.name, self.model = name, recognizer.model
        if self.model.translator is not None and task == "translate":
            raise AsrError(f"{name}: is a cascade, which can judge transcripts only")
        known = language if language and recognizer.knows_language(language) else None
        try:
            self.options = resolve_options(self.model, {"task": task, "language": known})
        except AsrError as error:
            raise AsrError(f"{name}: cannot judge this text: {error}") from error
        self.model, self.running = (
            recognizer.writer(self.options.language, task),
            recognizer.running,
        )

    def sift(self, rows: Sequence[Utterance]) -> tuple[list[Utterance], list[SetAside]]:
        """The rows that fit, with any that are too long for the model, and those that do not."""
        judged = [row for row in rows if self._can_read(row)]
        if len(judged) < len(rows):
            logger.info(f"{len(rows) - len(judged):,} rows that {self.name} cannot read are kept")
        if len(judged) < FEWEST_ROWS:
            logger.warning(f"--model needs {FEWEST_ROWS} rows to compare, so all are kept")
            return list(rows), []
        logger.info(f"Reading {len(judged):,} rows with {self.name}")
        batches = np.array_split(np.arange(len(judged)), -(-len(judged) // BATCH_ROWS))
        with self.running():
            losses = [self._losses([judged[index] for index in batch]) for batch in batches]
        matched, other, third = np.concatenate(losses, axis=1)
        threshold = gain_threshold(other - matched, other - third)
        if threshold is None:
            logger.warning(f"{self.name} cannot tell right text from wrong here, so all is kept")
            return list(rows), []
        misfits = [
            row for row, gain in zip(judged, other - matched, strict=True) if gain <= threshold
        ]
        unwanted = set(misfits)
        kept = [row for row in rows if row not in unwanted]
        return kept, [SetAside(row, "fits the model badly") for row in misfits]

    def _tokens(self, row: Utterance) -> list[int]:
        text = (row.translation if self.options.task == "translate" else row.text) or ""
        return self.model.tokenizer.encode(self.model.tokenizer.spell(text))

    def _can_read(self, row: Utterance) -> bool:
        count, positions = len(self._tokens(row)), self.model.network.config.decoder_positions
        if positions:
            return 0 < count <= positions // 2 and (row.duration or 0) <= self.model.window_seconds
        return count > 0 and (row.duration or 0) <= 2 * self.model.window_seconds

    def _losses(self, rows: Sequence[Utterance]) -> Floats:
        """(3, rows): the loss of each text on its own audio and on that of two other rows."""
        requests = [DecodingRequest(Window.of(read_audio(row.clip)), self.options) for row in rows]
        batch = encode(self.model, requests, self.options)
        language = self.options.language
        if language is None and batch.language_codes:
            language = batch.language_codes[batch.language_log_probs().sum(0).argmax()]
        texts, losses = list(map(self._tokens, rows)), []
        for shift in (0, len(rows) // 3, 2 * len(rows) // 3):
            shifted = texts[-shift:] + texts[:-shift]
            losses.append(-np.roll(batch.log_likelihoods(shifted, [language] * len(rows)), -shift))
        # Chance adds up as the root of the length.
        return np.stack(losses) / np.sqrt([len(text) + 1 for text in texts])


def gain_threshold(gains: Floats, chance: Floats) -> float | None:
    """The highest gain whose text is more likely wrong than right, or None if one cannot tell.

    The gains are fitted as a mixture of two normal distributions. That of wrong texts is known
    from `chance`, and is centred on zero.
    """
    noise = float(np.sqrt(np.mean(chance**2))) + 1e-6
    wrong = np.where(gains < noise, 0.9, 0.01)
    for _ in range(FITTING_ROUNDS):
        share = np.clip(wrong.mean(), *WRONG_SHARE)
        mean = float(np.average(gains, weights=1 - wrong + 1e-9))
        spread = np.sqrt(np.average((gains - mean) ** 2, weights=1 - wrong + 1e-9))
        as_wrong = np.log(share) + _log_density(gains, 0, noise)
        as_right = np.log(1 - share) + _log_density(gains, mean, max(spread, noise / 2))
        wrong = np.exp(as_wrong - np.logaddexp(as_wrong, as_right)) * (gains < mean)
    if mean < noise or wrong.mean() > WRONG_SHARE[1]:
        return None
    return float(gains[wrong > 0.5].max(initial=-np.inf))


def _log_density(values: Floats, mean: float, deviation: float) -> Floats:
    return -(((values - mean) / deviation) ** 2) / 2 - np.log(deviation)
