"""What a corpus holds, on one screen."""

import textwrap
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from asr.corpus.annotations import Document
from asr.corpus.manifest import SetAside, Utterance

BIN_EDGES_SECONDS = (1, 2, 4, 8, 15, 30, 60)
BAR_WIDTH = 40
# A model cannot learn a character from fewer examples than this, and it is often a typing slip.
RARE_BELOW = 5
MAX_CHARACTERS_SHOWN = 200
MAX_RARE_SHOWN = 20
EXAMPLE_LENGTH = 50


def describe(utterances: Sequence[Utterance], target: str) -> str:
    sections = [[size(utterances)], _histogram(utterances), _inventory(utterances, target)]
    return "\n\n".join("\n".join(section) for section in sections)


def size(utterances: Sequence[Utterance]) -> str:
    seconds = sum(row.duration or 0 for row in utterances)
    minutes = f" ({seconds / 60:.1f} minutes)" if seconds < 3600 else ""
    recordings = len({row.audio_filepath for row in utterances})
    speakers = len({row.speaker for row in utterances if row.speaker})
    return (
        f"{_counted(len(utterances), 'utterance')}, {seconds / 3600:,.2f} hours{minutes}, "
        f"{_counted(recordings, 'recording')}, "
        f"{_counted(speakers, 'speaker') if speakers else 'speakers not named'}"
    )


def reasons(set_aside: Sequence[SetAside]) -> str:
    counts = Counter(item.reason for item in set_aside)
    lines = [f"  {reason}: {count:,}" for reason, count in counts.most_common()]
    return "\n".join([f"{_counted(len(set_aside), 'row')} set aside", *lines])


def tiers(document: Document) -> str:
    """Each tier, with enough of it to tell what it holds."""
    lines = [str(document.path)]
    for tier in document.tiers:
        facts = [_counted(len(tier.filled), "annotation")]
        facts += [f"under {tier.parent}"] if tier.parent else []
        facts += [f"speaker {tier.speaker}"] if tier.speaker else []
        example = f": {tier.filled[0].text[:EXAMPLE_LENGTH]}" if tier.filled else ""
        lines.append(f"  {tier.name} ({', '.join(facts)}){example}")
    return "\n".join(lines)


def _histogram(utterances: Sequence[Utterance]) -> list[str]:
    durations = [row.duration or 0 for row in utterances]
    counts = Counter(bisect_right(BIN_EDGES_SECONDS, duration) for duration in durations)
    labels = [f"{low}-{high} s" for low, high in pairwise((0, *BIN_EDGES_SECONDS))]
    labels.append(f"{BIN_EDGES_SECONDS[-1]}+ s")
    lines = [f"Durations, from {min(durations):.2f} to {max(durations):.2f} s"]
    for index in range(min(counts), max(counts) + 1):
        bar = "#" * round(BAR_WIDTH * counts[index] / max(counts.values()))
        lines.append(f"  {labels[index]:>7} {counts[index]:>9,} {bar}".rstrip())
    return lines


def _inventory(utterances: Sequence[Utterance], target: str) -> list[str]:
    counts: Counter[str] = Counter()
    first_seen: dict[str, str] = {}
    for row in utterances:
        text = getattr(row, target) or ""
        counts.update(text)
        if len(counts) > len(first_seen):
            first_seen |= dict.fromkeys(set(text).difference(first_seen), row.origin)

    commonest = sorted(character for character, _ in counts.most_common(MAX_CHARACTERS_SHOWN))
    cut = f", of which the {len(commonest)} commonest" if len(counts) > len(commonest) else ""
    lines = [f"{_counted(len(counts), 'character')}{cut}"]
    lines += [f"  {line}" for line in textwrap.wrap(" ".join(map(_visible, commonest)), 60)]

    rare = sorted((count, character) for character, count in counts.items() if count < RARE_BELOW)
    if rare:
        lines += ["", f"{_counted(len(rare), 'rare character')}, seen under {RARE_BELOW} times"]
    for count, character in rare[:MAX_RARE_SHOWN]:
        name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
        lines.append(f"  {_visible(character)}  {count}  {name}, first at {first_seen[character]}")
    if len(rare) > MAX_RARE_SHOWN:
        lines.append(f"  and {len(rare) - MAX_RARE_SHOWN:,} more")
    return lines


def _visible(character: str) -> str:
    if character == " ":
        return "<space>"
    if unicodedata.category(character).startswith("M"):
        return f"◌{character}"
    return character if character.isprintable() else f"<U+{ord(character):04X}>"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
