"""Choosing among tiers, styles or tracks by what the user typed."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from asr.text.normalize import caseless


def matching(names: Collection[str], patterns: Sequence[str]) -> set[str]:
    """The names that are given exactly or, whatever their case, fit a pattern such as `tx@*`."""
    wildcards = [caseless(pattern) for pattern in patterns if pattern not in names]
    return {
        name
        for name in names
        if name in patterns or any(fnmatchcase(caseless(name), wildcard) for wildcard in wildcards)
    }
