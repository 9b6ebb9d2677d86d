"""Aligning many utterances together, so that each gains from what the others teach."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, tee
from typing import Any

import numpy as np

from asr.alignment.aligner import (
    Plan,
    check_pace,
    checked_text,
    first_pass_options,
    transcribed,
)
from asr.alignment.first_pass import FirstPass
from asr.alignment.forced import ForcedAligner, Piece
from asr.audio import SAMPLE_RATE, Recording, Samples, open_source, stream_audio
from asr.corpus.manifest import Utterance
from asr.errors import AsrError
from asr.text.tags import without_tags
from asr.transcription.options import resolve_options
from asr.transcription.recognizer import Recognizer
from asr.transcription.transcript import Segment, Transcript
from asr.vad.silero import speech_probabilities
from asr.vad.windows import Window

Result = tuple[int, Transcript | AsrError]  # After the index of its row


def align_rows(
    recognizer: Recognizer,
    rows: Sequence[Utterance],
    *,
    trust_text: bool = False,
    progress: Callable[[Utterance], object] = lambda row: None,
    **options: Any,
) -> list[Transcript | AsrError]:
    """Each row with times in its recording, or why it has none.

    No row is refused for its text: one that fits badly is aligned, and its segments say so.
    `progress` is told of each row as it is begun.
    """
    options = first_pass_options(recognizer, options)
    resolve_options(recognizer.model, options)  # So that a bad option is not blamed on each row
    order = sorted(range(len(rows)), key=lambda index: rows[index].language or "")
    results: dict[int, Transcript | AsrError] = {}
    for language, group in groupby(order, key=lambda index: rows[index].language):
        aligner = _LanguageAligner(recognizer, language, options, trust_text)
        results |= aligner.align({index: rows[index] for index in group}, progress)
    return [results[index] for index in range(len(rows))]


class _LanguageAligner:
    """A letter has one sound only within a language."""

    def __init__(
        self,
        recognizer: Recognizer,
        language: str | None,
        options: dict[str, Any],
        trust_text: bool,
    ) -> None:
        self.recognizer, self.trust_text = recognizer, trust_text
        self.options = dict(options)
        is_chosen = options.get("language") or options.get("languages")
        if language and not is_chosen and recognizer.knows_language(language):
            self.options["language"] = language
        resolved = resolve_options(recognizer.model, self.options)
        self.language = language or resolved.language
        model = recognizer.writer(resolved.language, resolved.task)
        self.forced = ForcedAligner(recognizer, model, resolved)

    def align(
        self, rows: dict[int, Utterance], progress: Callable[[Utterance], object]
    ) -> Iterator[Result]:
        errors: list[Result] = []

        def planned() -> Iterator[tuple[int, Plan, Piece]]:
            for index, row in rows.items():
                progress(row)
                try:
                    plan = self._plan(row)
                except AsrError as error:
                    errors.append((index, error))
                else:
                    yield from ((index, plan, piece) for piece in plan.pieces)

        owners, pieces = tee(planned())
        aligned = zip(self.forced.align(piece for _, _, piece in pieces), owners, strict=True)
        for index, group in groupby(aligned, key=lambda pair: pair[1][0]):
            results, plans = zip(*((result, plan) for result, (_, plan, _) in group), strict=True)
            yield index, self._in_recording(plans[0].transcript(results), rows[index])
        yield from errors

    def _plan(self, row: Utterance) -> Plan:
        """A row that fits the model's window needs no first pass."""
        forced, options = self.forced, self.forced.options
        given = row.translation if options.task == "translate" else row.text
        text = checked_text(without_tags(given or ""))
        audio = open_source(row.clip, track=options.audio_track)
        samples = _read_if_short(audio, forced.model.window_seconds)
        if samples is not None:
            check_pace(text, len(samples) / SAMPLE_RATE)
        if samples is None or forced.loads(forced.spellings(text)).sum() > 1:
            first_pass = transcribed(self.recognizer, audio, self.options, lambda seconds: None)
            return Plan.by_first_pass(forced, audio, text, first_pass, self.trust_text)
        with self.recognizer.running():
            window = Window.of(samples, speech_probabilities([samples]))
        unheard = FirstPass.of(Transcript((), options.language, window.seconds), window.speech)
        return Plan.in_one_piece(forced, window, text, unheard)

    def _in_recording(self, transcript: Transcript, row: Utterance) -> Transcript:
        def placed(segment: Segment) -> Segment:
            language = self.language or segment.language
            return replace(segment.shifted(row.offset), speaker=row.speaker, language=language)

        return Transcript(
            tuple(map(placed, transcript.segments)),
            self.language or transcript.language,
            row.offset + transcript.duration,
            added=tuple(map(placed, transcript.added)),
        )


def _read_if_short(audio: Recording, seconds: float) -> Samples | None:
    blocks, count = [np.zeros(0, np.float32)], 0
    for block in stream_audio(audio):
        blocks.append(block)
        if (count := count + len(block)) > seconds * SAMPLE_RATE:
            return None
    return np.concatenate(blocks)
