"""Hotwords and prompts may change how a word is spelled, but may not put one in."""

import re

from rapidfuzz.distance import Indel

from asr.text.normalize import HAN, simplified, without_punctuation
from asr.text.words import split_words

# A respelling is at most this much longer or shorter than what was heard without a hint.
GROWTH, SLACK_CHARACTERS = 2, 2
# It keeps this share of the letters, unless it is a name in Han characters, which show no sound.
LEAST_SIMILARITY, NAME_CHARACTERS = 0.35, 5
MOST_DROPPED_CHARACTERS = 10

_HAN = re.compile(f"[{HAN}]")
_LITTLE_WORD = re.compile(r"\b[a-z]{1,3}\b")


def uses_hints(text: str, hints: str) -> bool:
    return bool(hints) and not _terms(hints).isdisjoint(_words(text))


def is_respelling(hinted: str, plain: str, hints: str) -> bool:
    """Whether each word that the hints brought in stands where something like it was heard."""
    new, old, suggested = _words(hinted), _words(plain), _terms(hints)
    old_start = new_start = 0
    for block in Indel.editops(old, new).as_matching_blocks():
        added, replaced = new[new_start : block.b], old[old_start : block.a]
        old_start, new_start = block.a + block.size, block.b + block.size
        letters, heard = "".join(added), "".join(replaced)
        if len(heard) > GROWTH * len(letters) + MOST_DROPPED_CHARACTERS:
            return False
        if not suggested.isdisjoint(added) and not _could_be(letters, heard):
            return False
    return True


def _could_be(letters: str, heard: str) -> bool:
    shorter, longer = sorted([len(letters), len(heard)])
    if not shorter or longer > GROWTH * shorter + SLACK_CHARACTERS:
        return False
    is_han_name = _HAN.search(letters) is not None and len(letters) <= NAME_CHARACTERS
    return is_han_name or Indel.normalized_similarity(letters, heard) >= LEAST_SIMILARITY


def _terms(hints: str) -> set[str]:
    """Little words such as "the" come and go whatever the hints are."""
    return set(_words(_LITTLE_WORD.sub("", hints)))


def _words(text: str) -> list[str]:
    plain = without_punctuation(text)
    folded = simplified(plain) if _HAN.search(text) else plain
    return [word.strip().removesuffix("'s") for word in split_words(folded)]
