"""Frozen dataclasses from plain tables, with every key and value checked."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from asr.errors import AsrError


@dataclasses.dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf

    def __str__(self) -> str:
        most = "" if self.high == math.inf else f", and at most {self.high:,}"
        return f"{self.low} or more{most}"


class Formerly:
    """Values that a setting had in an earlier release, and what each is called now."""

    def __init__(self, **names: str) -> None:
        self.names = names


Count = Annotated[int, Range(0)]
PositiveCount = Annotated[int, Range(1)]
Amount = Annotated[float, Range(0)]
Share = Annotated[float, Range(0, 1)]

_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}


def updated[Config](config: Config, table: Mapping[str, Any], prefix: str = "") -> Config:
    """A copy of `config` with the table's values. Nested dataclasses take nested tables."""
    hints = typing.get_type_hints(type(config), include_extras=True)
    changes = {}
    for key, value in table.items():
        name = prefix + key
        if key not in hints:
            known = _dotted_keys(config, prefix)
            raise AsrError(f"unknown key {name}{suggestion(name, known)}")
        current = getattr(config, key)
        if not dataclasses.is_dataclass(current):
            changes[key] = _checked(name, value, hints[key])
        elif isinstance(value, Mapping):
            changes[key] = updated(current, value, f"{name}.")
        else:
            raise AsrError(f"{name} must be a table of settings, not {value!r}")
    return dataclasses.replace(config, **changes)  # type: ignore[type-var]


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of an error message that offers the nearest known word, if any is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0.55)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def flattened(config: Any, prefix: str = "") -> dict[str, Any]:
    """Every setting by its dotted name."""
    settings: dict[str, Any] = {}
    for key, value in vars(config).items():
        if dataclasses.is_dataclass(value):
            settings |= flattened(value, f"{prefix}{key}.")
        else:
            settings[prefix + key] = value
    return settings


def _dotted_keys(config: Any, prefix: str) -> set[str]:
    return {prefix + key for key in vars(config)} | set(flattened(config, prefix))


def _checked(name: str, value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):  # Of plain types, but for the first
        plain = tuple(typing.get_origin(kind) or kind for kind in arguments[1:])
        return value if isinstance(value, plain) else _checked(name, value, arguments[0])
    if origin is Annotated and isinstance(arguments[1], Formerly):
        return _checked(name, arguments[1].names.get(str(value), value), arguments[0])
    if origin is Annotated:
        kind, allowed = arguments
        number = _checked(name, value, kind)
        if not allowed.low <= number <= allowed.high:
            raise AsrError(f"{name} must be {allowed}, not {value!r}")
        return number
    if origin in (tuple, Sequence):  # Of one type. One value stands for a list of one.
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(_checked(name, item, arguments[0]) for item in values)
    if origin is Literal:
        if value not in arguments:
            raise AsrError(f"{name} must be one of {', '.join(map(str, arguments))}, not {value!r}")
        return value
    if hint is float and type(value) is int:
        return float(value)
    if type(value) is not hint or (hint is float and not math.isfinite(value)):
        raise AsrError(f"{name} must be {_TYPE_NAMES[hint]}, not {value!r}")
    return value
