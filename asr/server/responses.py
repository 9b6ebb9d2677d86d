"""A transcript in each of OpenAI's response formats."""

import logging
import math
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

from starlette.responses import JSONResponse, Response, StreamingResponse

from asr.audio import track_choice
from asr.families.base import SpeechModel
from asr.formats import render
from asr.server.errors import EVENT_STREAM, ApiError, event_line
from asr.server.requests import Form, Upload
from asr.text.languages import LANGUAGE_NAMES
from asr.text.words import separator
from asr.transcription.options import Options
from asr.transcription.transcript import Segment, Transcript, Update

logger = logging.getLogger(__name__)

UNKNOWN_LANGUAGE = "und"
# `diarized_json` needs a speaker, and this is OpenAI's first. Voices are not told apart here.
ONLY_SPEAKER = "A"
MIN_PROBABILITY = 1e-10


@dataclass(frozen=True)
class Responder:
    upload: Upload
    options: Options
    model: SpeechModel
    audio_tracks: list[dict[str, Any]]

    @property
    def form(self) -> Form:
        return self.upload.form

    def whole(self, transcript: Transcript) -> Response:
        name = self.form.response_format
        if name in ("json", "verbose_json", "diarized_json"):
            return JSONResponse(self._object(transcript))
        media_type = "text/vtt" if name == "vtt" else "text/plain"
        return Response(render(transcript, name), media_type=media_type)

    def streamed(self, updates: AsyncIterator[Update], duration: float) -> Response:
        return StreamingResponse(self._lines(updates, duration), media_type=EVENT_STREAM)

    async def _lines(self, updates: AsyncIterator[Update], duration: float) -> AsyncIterator[str]:
        try:
            with self.upload.named_in_errors():
                async for event in self._events(updates, duration):
                    yield event_line(event)
        except Exception as error:  # The status has been sent, so it can only go in an event.
            if not isinstance(error, ApiError):
                logger.exception(f"A streamed request failed: {error!r}")
            yield event_line(ApiError.of(error).body())

    async def _events(
        self, updates: AsyncIterator[Update], duration: float
    ) -> AsyncIterator[dict[str, Any]]:
        progress = {"type": "transcript.progress", "seconds": 0.0, "duration": round(duration, 3)}
        last_text, numbers = "", count()
        if self.form.progress:
            yield progress
        async for update in updates:
            for segment in update.segments:
                for event in self._segment_events(segment, next(numbers), last_text):
                    yield event
                last_text = segment.text
            if self.form.progress:
                yield progress | {"seconds": round(update.seconds, 3)}
            if update.transcript:
                yield {"type": "transcript.text.done", **self._object(update.transcript)}

    def _segment_events(
        self, segment: Segment, number: int, last_text: str
    ) -> list[dict[str, Any]]:
        delta = {
            "type": "transcript.text.delta",
            "delta": separator(last_text, segment.text) + segment.text,
            "start": segment.start,
            "end": segment.end,
            **_speaker(segment),
        }
        if self.form.response_format != "diarized_json":
            return [delta]
        whole = _diarized(segment, number)
        return [delta | {"segment_id": whole["id"]}, whole]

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
        if self.form.response_format == "diarized_json":
            fields |= {
                "task": self.options.task,
                "duration": round(transcript.duration, 3),
                "segments": [
                    _diarized(segment, number) for number, segment in enumerate(transcript.segments)
                ],
            }
        if "word" in self.form.timestamp_granularities:
            fields["words"] = [
                {"word": word.word.strip(), "start": word.start, "end": word.end}
                | _speaker(segment)
                for segment in transcript.segments
                for word in segment.words
            ]
        if transcript.missing:
            fields["missing"] = [vars(span) for span in transcript.missing]
        if transcript.doubtful:
            fields["doubtful"] = [vars(span) for span in transcript.doubtful]
        if len(self.audio_tracks) > 1:
            fields["audio_tracks"] = self.audio_tracks
        if self.form.files:
            fields["files"] = {name: render(transcript, name) for name in set(self.form.files)}
        return fields

    def _written_language(self, transcript: Transcript) -> str:
        if self.options.task == "transcribe":
            return transcript.language or UNKNOWN_LANGUAGE
        code = self.model.translation_language
        return LANGUAGE_NAMES.get(code, code).lower() if code else UNKNOWN_LANGUAGE

    def _segment(self, segment: Segment) -> dict[str, Any]:
        text = segment.text.encode()
        logs = [math.log(max(word.probability, MIN_PROBABILITY)) for word in segment.words]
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
            **_speaker(segment),
        }

    def _tokens(self, text: str) -> list[int]:
        tokenizer = self.model.for_task(self.options.task).tokenizer
        return tokenizer.encode(tokenizer.spell(text))


def describe_tracks(path: Path, wanted: int | str | None) -> list[dict[str, Any]]:
    """The audio tracks of a file whose format can hold several."""
    used, tracks = track_choice(path, wanted)
    return [
        {"number": own.number, "language": own.language, "title": own.title, "used": own == used}
        for own in tracks
    ]


def _speaker(segment: Segment) -> dict[str, str]:
    return {"speaker": segment.speaker} if segment.speaker else {}


def _diarized(segment: Segment, number: int) -> dict[str, Any]:
    return {
        "type": "transcript.text.segment",
        "id": f"seg_{number}",
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "speaker": segment.speaker or ONLY_SPEAKER,
    }
