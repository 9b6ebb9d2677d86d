"""What `GET /v1/models` says: what the model can do, and the server's defaults and limits."""

import time
from contextlib import suppress
from typing import Any, get_args

from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.server.settings import Settings
from asr.text.chinese import Script
from asr.text.languages import LANGUAGE_NAMES
from asr.text.tokenizer import Task
from asr.transcription.options import Options, resolve_options

# Speech is the same in both, but people choose their script with their language.
CHINESE: dict[Script, str] = {"traditional": "zh-Hant", "simplified": "zh-Hans"}


def model_card(model: SpeechModel, settings: Settings) -> dict[str, Any]:
    """Refuses defaults that the model cannot follow."""
    defaults = resolve_options(model, settings.options)
    tasks = [task for task in get_args(Task) if _can(model, settings.options_for(task))]
    default_languages = _choices(defaults)
    if _detects_language(model) or not model.tokenizer.language_tokens:
        codes = [c for code in model.tokenizer.languages for c in _with_scripts(code)]
    else:
        codes = _choices(resolve_options(model, {}))
    names = _language_names(model)
    return {
        "id": settings.model_name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "asr",
        "task": defaults.task,
        "tasks": tasks,
        "translation_language": model.translation_language if "translate" in tasks else None,
        "languages": [
            {"code": code, "name": names.get(code)}
            for code in dict.fromkeys(codes + default_languages)
        ],
        "detects_language": _detects_language(model),
        "default_languages": default_languages,
        "max_megabytes": settings.limits.megabytes,
        "max_minutes": settings.limits.minutes,
    }


def _can(model: SpeechModel, options: dict[str, Any]) -> bool:
    try:
        resolve_options(model, options)
    except AsrError:
        return False
    return True


def _detects_language(model: SpeechModel) -> bool:
    return model.needs_identifier or (bool(model.tokenizer.language_tokens) and not model.language)


def _with_scripts(code: str) -> list[str]:
    return list(CHINESE.values()) if code == "zh" else [code]


def _choices(options: Options) -> list[str]:
    """The languages of these options, as the card lists them."""
    codes = [options.language] if options.language else options.languages
    return [CHINESE[options.script] if code == "zh" and options.script else code for code in codes]


def _language_names(model: SpeechModel) -> dict[str, str]:
    """By standard code, and by the model's own where it has another, such as jw for Javanese."""
    names = {}
    for code, name in LANGUAGE_NAMES.items():
        with suppress(AsrError):
            names[model.tokenizer.language_code(code)] = name
    return names | LANGUAGE_NAMES
