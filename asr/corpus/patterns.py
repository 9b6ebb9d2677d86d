"""Choosing among tiers, styles or tracks by what the user typed."""

import unicodedata
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase


def matching(names: Collection[str], patterns: Sequence[str]) -> set[str]:
    """The names that are given exactly or, whatever their case, fit a pattern such as `tx@*`."""
    wildcards = [_folded(pattern) for pattern in patterns if pattern not in names]
    return {
        name
        for name in names
        if name in patterns or any(fnmatchcase(_folded(name), wildcard) for wildcard in wildcards)
    }


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
