"""`asr.review`: the machine text that is still to be checked, the least sure first."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from pathlib import Path

from asr.corpus.annotations import Drafts, find_annotations, group_copies, read_drafts
from asr.corpus.annotations.drafts import Labels
from asr.corpus.manifest import Problem
from asr.errors import AsrError

AnyPath = str | os.PathLike[str]

logger = logging.getLogger("asr")


@dataclass(frozen=True)
class DraftSegment:
    """A segment of machine text in an ELAN or TextGrid file."""

    path: Path
    tier: str
    start: float  # Seconds, as the editor shows them
    end: float
    text: str
    confidence: float | None  # From 0 to 1, unless its label is gone

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Review:
    """What `review` found. `print` shows how far the checking has come."""

    segments: list[DraftSegment] = field(repr=False)  # Those to check next, the least sure first
    unchecked: list[DraftSegment] = field(repr=False)  # All that are left, in the same order
    checked: list[DraftSegment] = field(repr=False)
    problems: list[Problem]  # The files that could not be read

    def __str__(self) -> str:
        done, left = (sum(s.seconds for s in part) / 60 for part in (self.checked, self.unchecked))
        total = len(self.checked) + len(self.unchecked)
        return (
            f"{len(self.checked):,} of {total:,} segments are checked "
            f"({done:.1f} of {done + left:.1f} minutes)"
        )


def review(sources: AnyPath | Iterable[AnyPath], *, minutes: float | None = None) -> Review:
    """List the segments that a model wrote and nobody has checked, as `asr review` does.

    sources: ELAN or TextGrid files from `asr transcribe`, or folders of them.
    minutes: List only as many segments as it takes to fill this time.
    """
    if minutes is not None and not minutes > 0:
        raise AsrError(f"minutes must be above 0, not {minutes}")
    paths = [Path(sources)] if isinstance(sources, str | os.PathLike) else list(map(Path, sources))
    if missing := [path for path in paths if not path.exists()]:
        raise AsrError(f"{missing[0]}: no such file or folder")
    files = {file.resolve(): file for path in paths for file in find_annotations(path)}
    found: dict[bool, list[DraftSegment]] = {False: [], True: []}
    problems, others = [], 0
    for copies in group_copies(files.values()):
        try:
            drafts = read_drafts(copies)
        except AsrError as error:
            problems.append(Problem(str(copies[0]), "no usable annotations", str(error)))
            logger.error(f"Error: {error}")
            continue
        others += not drafts.all
        for segment, is_checked in _segments(drafts):
            found[is_checked].append(segment)
    if not (found[False] or found[True] or problems):
        raise AsrError(
            f"{', '.join(map(str, paths))}: no tier has a confidence and a status; "
            "write the files with `asr transcribe --output-format eaf`, or textgrid"
        )
    if others:
        logger.info(f"Files with no machine text were passed over ({others:,})")
    listed = unchecked = sorted(found[False], key=lambda segment: segment.confidence or 0)
    if minutes:
        starts = accumulate((segment.seconds for segment in unchecked), initial=0.0)
        listed = unchecked[: len(list(takewhile(lambda start: start < 60 * minutes, starts)))]
    return Review(listed, unchecked, found[True], problems)


def _segments(drafts: Drafts) -> Iterator[tuple[DraftSegment, bool]]:
    """Each with whether it is checked."""
    for draft in drafts.all:
        if draft.confidence is None and draft.text.name.partition("@")[0] == "transcript":
            continue  # It is checked together with its translation.
        unchecked = drafts.unchecked(draft.text)
        labels = draft.confidence and Labels(draft.confidence)
        for part in draft.text.annotations:
            if part.text or part in unchecked:
                where = drafts.path, draft.text.name, part.start, part.end
                confidence = labels.confidence(part) if labels else None
                yield DraftSegment(*where, part.text, confidence), part not in unchecked
