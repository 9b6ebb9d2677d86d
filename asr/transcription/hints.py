"""Hotwords and prompts may change how a word is spelled, but may not put one in."""

from rapidfuzz.distance import Indel

from asr.text.normalize import basic
from asr.text.words import split_words

# Respelled words are at most this much longer than what the model heard without a hint.
GROWTH, SLACK_CHARACTERS = 2, 2
# Beyond a name's length, a respelling also has to keep this share of its letters.
NAME_WORDS, LEAST_SIMILARITY = 3, 0.5


def uses_hints(text: str, hints: str) -> bool:
    return not set(_words(hints)).isdisjoint(_words(text))


def is_respelling(hinted: str, plain: str, hints: str) -> bool:
    """Whether each word that the hints brought in stands where something like it was heard."""
    new, old, suggested = _words(hinted), _words(plain), set(_words(hints))
    blocks = Indel.editops(old, new).as_matching_blocks()
    old_start = new_start = 0
    for block in blocks:
        added, replaced = new[new_start : block.b], old[old_start : block.a]
        old_start, new_start = block.a + block.size, block.b + block.size
        if not suggested.isdisjoint(added) and not _could_be(added, "".join(replaced)):
            return False
    return True


def _could_be(words: list[str], heard: str) -> bool:
    letters = "".join(words)
    if not heard or len(letters) > GROWTH * len(heard) + SLACK_CHARACTERS:
        return False
    if len(words) <= NAME_WORDS and len(heard) <= GROWTH * len(letters) + SLACK_CHARACTERS:
        return True
    return Indel.normalized_similarity(letters, heard) >= LEAST_SIMILARITY


def _words(text: str) -> list[str]:
    return [word.strip() for word in split_words(basic(text))]
