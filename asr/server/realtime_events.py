"""What a client of OpenAI's Realtime protocol may send, checked, and the settings of a session."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from asr import limits
from asr.audio.live import BlockConverter, Encoding
from asr.server.errors import ApiError
from asr.server.requests import MAX_FIELD_BYTES, MAX_FIELDS, Form, invalid

ENCODINGS: dict[str, Encoding] = {"audio/pcm": "PCM_16", "audio/pcmu": "ULAW", "audio/pcma": "ALAW"}
G711_RATE = 8_000
LONGEST_MILLISECONDS = limits.VAD_SECONDS * 1000
MAX_EVENT_CHARACTERS = 4 * MAX_FIELD_BYTES
MAX_MESSAGE_BYTES = 21 * 2**20  # OpenAI allows 15 MiB of audio in one, which is sent as base64.

Term = Annotated[str, Field(max_length=200)]


class Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int = Field(default=24_000, ge=limits.LOWEST_SAMPLE_RATE, le=limits.HIGHEST_SAMPLE_RATE)

    def converter(self) -> BlockConverter:
        rate = self.rate if self.type == "audio/pcm" else G711_RATE
        return BlockConverter(rate, ENCODINGS[self.type])


class Transcription(BaseModel):
    language: Term | None = None
    languages: list[Term] | None = Field(default=None, max_length=MAX_FIELDS)
    prompt: str | None = Field(default=None, max_length=MAX_FIELD_BYTES)
    keywords: list[Term] | None = Field(default=None, max_length=MAX_FIELDS)


class TurnDetection(BaseModel):
    type: Literal["server_vad"] = "server_vad"
    threshold: float | None = Field(default=None, ge=0, le=1)
    prefix_padding_ms: int | None = Field(default=None, ge=0, le=LONGEST_MILLISECONDS)
    silence_duration_ms: int | None = Field(default=None, ge=0, le=LONGEST_MILLISECONDS)

    def options(self) -> dict[str, float]:
        given = {
            "vad_speech_pad": self.prefix_padding_ms,
            "vad_min_silence": self.silence_duration_ms,
        }
        options = {name: value / 1000 for name, value in given.items() if value is not None}
        if self.threshold is not None:  # The detector's odds have no meaning at 0 or 1.
            options["vad_threshold"] = min(max(self.threshold, 0.01), 0.99)
        return options


class Input(BaseModel):
    """A session's `audio.input`. Other fields, `model` and `noise_reduction` too, are ignored."""

    format: Format = Format()
    transcription: Transcription | None = None
    turn_detection: TurnDetection | None = TurnDetection()  # None leaves it to the client.

    def updated(self, changes: "Input") -> "Input":
        """What an update leaves out stays as it is."""
        fields = self.model_dump()
        for name, value in changes.model_dump(exclude_unset=True).items():
            kept = dict(fields[name] or {})
            if value and value.keys() & {"language", "languages"}:  # Either replaces both.
                kept |= {"language": None, "languages": None}
            fields[name] = None if value is None else kept | value
        return Input(**fields)

    def options(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords of `listen`: what this session asks for, over the server's own."""
        asked = self.transcription.model_dump(exclude_none=True) if self.transcription else {}
        vad = self.turn_detection.options() if self.turn_detection else {}
        return Form(**asked).options(defaults) | vad


class Audio(BaseModel):
    input: Input = Input()


class Session(BaseModel):
    type: Literal["transcription"]
    audio: Audio = Audio()


class ClientEvent(BaseModel):
    type: Literal[
        "session.update",
        "input_audio_buffer.append",
        "input_audio_buffer.commit",
        "input_audio_buffer.clear",
    ]
    session: Session | None = None
    audio: str | None = None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "ClientEvent":
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            raise invalid(".".join(map(str, fault["loc"])), fault["msg"]) from error


def parse_event(text: str | None) -> dict[str, Any]:
    """`text` is None if the message was binary."""
    text = text or ""
    is_large = len(text) > MAX_EVENT_CHARACTERS
    # Base64 has no commas. Millions of small values would take far more memory than their text.
    if is_large and ("input_audio_buffer.append" not in text or text.count(",") > MAX_FIELDS):
        message = f"an event without audio may have at most {MAX_EVENT_CHARACTERS:,} characters"
        raise ApiError(413, "event_too_large", message)
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    raise ApiError(400, "invalid_json", "each message must be text that holds a JSON object")
