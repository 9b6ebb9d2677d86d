"""What it takes for several commands to share flags."""

from collections.abc import Callable, Mapping
from typing import Any

import click
from click.core import ParameterSource

from asr.text.files import UTF8

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def flag_group(*flags: Decorator) -> Decorator:
    """One decorator for several of click's options, which the help lists in this order."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def was_given(name: str) -> bool:
    """Whether the user typed this flag of the running command, even if with its default value."""
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the user typed. The rest are left to the defaults of the function called."""
    return {name: value for name, value in flags.items() if was_given(name)}


def assignments(
    context: click.Context, option: click.Parameter, choices: tuple[str, ...]
) -> dict[str, str]:
    assigned: dict[str, str] = {}
    for choice in choices:
        key, equals, value = choice.partition("=")
        if not equals:
            raise click.BadParameter(f"{choice} must be {option.metavar}")
        if assigned.setdefault(key, value) != value:
            raise click.BadParameter(f"{key} is given twice")
    return assigned


def _known_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str:
    try:
        "".encode(name or UTF8)
    except LookupError as error:
        raise click.BadParameter(f"{name} is not a text encoding") from error
    return name or UTF8


encoding_option = click.option(
    "--encoding", callback=_known_encoding, help="That of the text files.  [default: UTF-8]"
)
tier_channel_option = click.option(
    "--tier-channel",
    "tier_channels",
    metavar="TIER=CHANNEL",
    multiple=True,
    callback=assignments,
    help="The channel that a tier's speaker is on, as in '*@Ann=left'. May be repeated.",
)
