"""The fields of a request, under OpenAI's names. Others, `model` among them, are ignored."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import FormData

from asr.server.errors import Refusal
from asr.text.languages import language_code

DETECT = "auto"  # As a request's language, it sets aside the server's default.


class Form(BaseModel, frozen=True):
    language: str | None = None
    languages: list[str] = []
    prompt: str | None = None
    keywords: list[str] = []
    temperature: float | None = Field(None, ge=0, le=1)
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = []
    stream: bool = False
    # Not OpenAI's: files to put in a JSON response, so that one decoding gives them all
    files: list[Literal["txt", "srt", "vtt", "json"]] = []
    progress: bool = False  # Not OpenAI's: events of another type, which its clients do not expect

    @classmethod
    def of(cls, data: FormData) -> "Form":
        fields: dict[str, Any] = {}
        for name, field in cls.model_fields.items():
            if values := list(filter(None, data.getlist(name) + data.getlist(f"{name}[]"))):
                fields[name] = values if field.default == [] else values[-1]
        try:
            form = cls(**fields)
        except ValidationError as error:
            fault = error.errors()[0]
            raise _invalid(str(fault["loc"][0]), fault["msg"]) from error
        if "word" in form.timestamp_granularities and form.response_format != "verbose_json":
            raise _invalid("timestamp_granularities", "needs the response_format verbose_json")
        if form.stream and form.response_format in ("srt", "vtt"):
            raise _invalid(
                "stream", f"cannot be used with the response_format {form.response_format}"
            )
        return form

    def options(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords of `transcribe`: what this request asks for, over the server's own."""
        asked: dict[str, Any] = {
            "prompt": self.prompt,
            "hotwords": self.keywords or None,
            "temperature": self.temperature,
            "word_timestamps": self.response_format not in ("json", "text") or bool(self.files),
        }
        options = {**defaults, **{key: value for key, value in asked.items() if value is not None}}
        if self.language or self.languages:
            language = None if self.language == DETECT else self.language
            options["language"] = language and language_code(language)
            options["languages"] = [language_code(name) for name in self.languages]
        return options


def _invalid(field: str, cause: str) -> Refusal:
    return Refusal(400, "invalid_value", f"{field}: {cause}", param=field)
