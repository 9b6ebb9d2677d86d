"""Holding out parts of a corpus. Every part keeps the order of the corpus."""

import random
from collections import Counter
from collections.abc import Hashable, Sequence

from asr.corpus.manifest import Utterance
from asr.errors import AsrError

VALID_SHARE = 0.05
# Validation is decoded after every epoch; more rows would cost time and change no decision.
MAX_VALID_ROWS = 500
# With fewer speakers than this, training would miss the voices that validation took.
PLENTY_OF_SPEAKERS = 200
# Fewer voices than this are not typical of a corpus.
MIN_VALID_SPEAKERS = 4


def set_aside(
    utterances: Sequence[Utterance], seed: int = 0
) -> tuple[list[Utterance], list[Utterance]]:
    """Training and validation rows, for a corpus that comes with no validation part."""
    if len(utterances) < 2:
        raise AsrError("one utterance is too few to set any aside; add more, or give --valid")
    size = min(max(1, round(VALID_SHARE * len(utterances))), MAX_VALID_ROWS)
    speakers = [row.speaker for row in utterances]
    needed = max(PLENTY_OF_SPEAKERS, MIN_VALID_SPEAKERS * len(utterances) / size)
    plentiful = all(speakers) and len(set(speakers)) >= needed
    train, valid = _partition(
        utterances, speakers if plentiful else range(len(speakers)), [size], seed
    )
    return train, valid


def split(
    utterances: Sequence[Utterance], by: str, shares: Sequence[float], seed: int = 0
) -> list[list[Utterance]]:
    """Training rows, then a part for each share, with no "speaker" or "recording" in two parts."""
    groups = [_group(row, by) for row in utterances]
    if not all(groups):
        row = utterances[groups.index(None)]
        raise AsrError(f"{row.origin}: has no speaker; name one, or use --split-by recording")
    if (count := len(set(groups))) <= len(shares):
        raise AsrError(
            f"{len(shares) + 1} parts need at least as many {by}s, and the corpus has {count}"
        )
    return _partition(utterances, groups, [share * len(utterances) for share in shares], seed)


def apart_from(
    rows: Sequence[Utterance], held_out: Sequence[Utterance], by: str
) -> list[Utterance]:
    """Those that can be trained on without hearing a held-out "speaker" or "recording"."""
    groups = {_group(row, by) for row in held_out}
    return [row for row in rows if _group(row, by) not in groups]


def _group(row: Utterance, by: str) -> str | None:
    return row.speaker if by == "speaker" else row.audio_filepath


def _partition(
    utterances: Sequence[Utterance], groups: Sequence[Hashable], sizes: Sequence[float], seed: int
) -> list[list[Utterance]]:
    """Fill a part of about each size with whole groups. The first part returned is the rest."""
    counts = Counter(groups)
    free = list(counts)
    random.Random(seed).shuffle(free)
    part_of: dict[Hashable, int] = {}
    for part, size in enumerate(sizes, start=1):
        chosen: list[Hashable] = []
        room = size
        # Leave a group for training and for each later part.
        spare = len(free) - (len(sizes) - part + 1)
        for group in free:
            if len(chosen) < spare and counts[group] <= room:
                chosen.append(group)
                room -= counts[group]
        part_of |= dict.fromkeys(chosen or [min(free, key=counts.__getitem__)], part)
        free = [group for group in free if group not in part_of]
    parts: list[list[Utterance]] = [[] for _ in range(len(sizes) + 1)]
    for row, group in zip(utterances, groups, strict=True):
        parts[part_of.get(group, 0)].append(row)
    return parts
