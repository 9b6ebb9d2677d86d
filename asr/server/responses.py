"""A transcript in each of OpenAI's response formats."""

import json
import logging
import math
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from starlette.responses import JSONResponse, Response, StreamingResponse

from asr.checkpoint import SpeechModel
from asr.formats import render
from asr.server.errors import Refusal
from asr.server.form import Form
from asr.text.words import separator
from asr.transcription.options import Options, writes_characters
from asr.transcription.transcript import Segment, Transcript, Update

logger = logging.getLogger(__name__)

UNKNOWN_LANGUAGE = "und"
LEAST_PROBABILITY = 1e-10


@dataclass(frozen=True)
class Answer:
    form: Form
    options: Options
    model: SpeechModel

    def whole(self, transcript: Transcript) -> Response:
        name = self.form.response_format
        if name in ("json", "verbose_json"):
            return JSONResponse(self._object(transcript))
        media_type = "text/vtt" if name == "vtt" else "text/plain"
        return Response(render(transcript, name), media_type=media_type)

    def streamed(self, updates: AsyncIterator[Update]) -> Response:
        lines = (f"data: {json.dumps(event)}\n\n" async for event in self._events(updates))
        return StreamingResponse(lines, media_type="text/event-stream")

    async def _events(self, updates: AsyncIterator[Update]) -> AsyncIterator[dict[str, Any]]:
        last_text = ""
        try:
            async for update in updates:
                for segment in update.segments:
                    delta = separator(last_text, segment.text) + segment.text
                    last_text = segment.text
                    yield {"type": "transcript.text.delta", "delta": delta, "end": segment.end}
                if update.transcript:
                    yield {"type": "transcript.text.done", **self._object(update.transcript)}
        except Exception as error:  # The status has been sent, so it can only go in an event.
            if not isinstance(error, Refusal):
                logger.exception(f"A streamed request failed: {error!r}")
            yield Refusal.of(error).body()

    def _object(self, transcript: Transcript) -> dict[str, Any]:
        fields: dict[str, Any] = {"text": transcript.text}
        if self.form.response_format == "verbose_json":
            fields |= {
                "task": self.options.task,
                "language": self._written_language(transcript),
                "duration": round(transcript.duration, 3),
                "segments": [
                    {"id": number, **self._segment(segment)}
                    for number, segment in enumerate(transcript.segments)
                ],
            }
        if "word" in self.form.timestamp_granularities:
            fields["words"] = [
                {"word": word.word.strip(), "start": word.start, "end": word.end}
                for segment in transcript.segments
                for word in segment.words
            ]
        if transcript.missing:
            fields["missing"] = [vars(span) for span in transcript.missing]
        if self.form.files:
            fields["files"] = {name: render(transcript, name) for name in set(self.form.files)}
        return fields

    def _written_language(self, transcript: Transcript) -> str:
        if self.options.task == "transcribe":
            return transcript.language or UNKNOWN_LANGUAGE
        # A model that was trained here to translate does not record into what.
        is_stock_whisper = not writes_characters(self.model) and self.model.task == "transcribe"
        return "english" if is_stock_whisper else UNKNOWN_LANGUAGE

    def _segment(self, segment: Segment) -> dict[str, Any]:
        text = segment.text.encode()
        logs = [math.log(max(word.probability, LEAST_PROBABILITY)) for word in segment.words]
        return {
            "seek": 0,
            "start": segment.start,
            "end": segment.end,
            "text": segment.text,
            "tokens": self._tokens(segment.text),
            "temperature": self.options.temperature,
            "avg_logprob": fmean(logs or [0.0]),
            "compression_ratio": len(text) / len(zlib.compress(text)),
            "no_speech_prob": 0.0,  # What is not speech was left out before decoding.
        }

    def _tokens(self, text: str) -> list[int]:
        try:
            return self.model.tokenizer.encode(text)
        except KeyError:  # A change of Chinese script can bring in characters that the model lacks.
            return []
