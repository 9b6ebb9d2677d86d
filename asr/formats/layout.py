"""Dividing a transcript into subtitle cues, and cues into lines, so that they are easy to read.

Every fault has a cost, and dynamic programming finds the cues with the least in all.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from asr.formats.breaks import SENTENCES, Piece, columns, pieces_of
from asr.formats.timeline import (
    Interval,
    end_of,
    milliseconds,
    speaker_of,
    spoken_segments,
    untangled,
)
from asr.text.words import separator
from asr.transcription.transcript import Segment, Transcript

LINE_COLUMNS = 42
LONGEST_SECONDS = 7.0
# No cue reaches over a pause this long.
GAP_SECONDS = 1.5
# A cue stays until it can have been read, but not for long after its last word.
SHORTEST_SECONDS, COLUMNS_PER_SECOND, HOLD_SECONDS = 1.0, 17, 0.8
# A shorter gap between two cues is seen as a flicker.
FLICKER_SECONDS = 0.2
# Part of a sentence that is narrower than this looks left over.
ORPHAN_COLUMNS = 20

# Costs, on the scale of those for breaks.
CUE = 4
CUE_BREAK_WEIGHT = 2  # A bad break is worse between cues than between lines.
UNEVEN_LINES = 16  # For all the text on one of two lines
ORPHAN = 14  # For no width at all
LONE_NAME = 10  # For a speaker's name on a line of its own
FLASH = 30  # For no time at all on the screen
JOINED_SEGMENTS, JOINED_SENTENCES, JOINED_PAUSE_PER_SECOND = 12, 3, 6


def cues_of(transcript: Transcript, *, labelled: bool = False) -> list[Interval]:
    """Cues in order, with a newline between the lines of each. A cue has one speaker.

    If `labelled`, its text begins with their name. Cues overlap only where speakers do.
    """
    by_speaker: dict[str | None, list[Interval]] = {}
    for speaker, segments in groupby(spoken_segments(transcript), speaker_of):
        for passage in _passages(segments, f"{speaker}: " if labelled and speaker else ""):
            named = (replace(cue, speaker=speaker) for cue in passage.cues())
            by_speaker.setdefault(speaker, []).extend(named)
    end = end_of(transcript)
    starts = sorted(cue.start for cues in by_speaker.values() for cue in cues)

    def gives_way(cue: Interval, own_next: int) -> int:
        """When the next cue comes, other than one that is really spoken over this."""
        if len(by_speaker) == 1:
            return own_next
        index = bisect_right(starts, max(cue.start, cue.end - milliseconds(FLICKER_SECONDS)))
        return min([own_next, *starts[index : index + 1]])

    shown = []
    for cues in by_speaker.values():
        next_starts = map(gives_way, cues, [*(cue.start for cue in cues[1:]), end])
        shown += untangled(list(map(_held, cues, next_starts)), 0, end)
    return sorted(shown, key=lambda cue: cue.start)


class _Passage:
    """The pieces between two long pauses. `first` and `last` are the ends of a slice of them."""

    def __init__(self, pieces: list[Piece], segment_edges: set[int], label: str) -> None:
        self.pieces, self.segment_edges, self.label = pieces, segment_edges, label
        self.indent = min(columns(label), LINE_COLUMNS)
        # The columns at which each piece starts, and at which a line that ends before it would end
        self.lefts = [0, *accumulate(columns(piece.text) for piece in pieces)]
        spaces = [0, *(piece.text.endswith(" ") for piece in pieces)]
        self.rights = [left - space for left, space in zip(self.lefts, spaces, strict=True)]
        self.joins = [0.0, *accumulate(map(self._join_cost, range(1, len(pieces))))]

    def cues(self) -> list[Interval]:
        # For the pieces before each index: the least cost, and the start and turn of the last cue.
        best = [(0.0, 0, 0)]
        for last in range(1, len(self.pieces) + 1):
            choice = (math.inf, 0, 0)
            for first in self._firsts(last):
                cost = best[first][0] + self._cue_cost(first, last)
                if cost < choice[0]:
                    line_cost, turn = self._best_turn(first, last)
                    choice = min(choice, (cost + line_cost, first, turn))
            best.append(choice)

        cues, last = [], len(self.pieces)
        while last:
            _, first, turn = best[last]
            upper = f"{self.label}{self._text(first, turn)}".rstrip(" ")
            text = f"{upper}\n{self._text(turn, last)}".strip("\n")
            start, end = self.pieces[first].start, self.pieces[last - 1].end
            cues.append(Interval(milliseconds(start), milliseconds(end), text))
            last = first
        return cues[::-1]

    def _firsts(self, last: int) -> range:
        """Where a cue that ends here could start. One piece alone is always allowed."""
        first, end = last - 1, self.pieces[last - 1].end
        while (
            first
            and end - self.pieces[first - 1].start <= LONGEST_SECONDS
            and self.rights[last] - self.lefts[first - 1] + self.indent <= 2 * LINE_COLUMNS + 1
        ):
            first -= 1
        return range(first, last)

    def _cue_cost(self, first: int, last: int) -> float:
        closing = self.pieces[last - 1]
        cost = CUE + CUE_BREAK_WEIGHT * closing.cost + self.joins[last - 1] - self.joins[first]
        width = self.rights[last] - self.lefts[first]
        if width < ORPHAN_COLUMNS and not {first, last} <= self.segment_edges:
            cost += ORPHAN * (1 - width / ORPHAN_COLUMNS)
        gone = self.pieces[last].start if last < len(self.pieces) else closing.end + HOLD_SECONDS
        if (shown := gone - self.pieces[first].start) < SHORTEST_SECONDS:
            cost += FLASH * (1 - shown / SHORTEST_SECONDS)
        return cost

    def _best_turn(self, first: int, last: int) -> tuple[float, int]:
        """The cost of the best lines, and the piece that starts the second, if there are two."""
        left, right = self.lefts[first] - self.indent, self.rights[last]
        if right - left <= LINE_COLUMNS or (last == first + 1 and not self.indent):
            return 0, last
        best = (math.inf, last)
        if self.indent and (right - self.lefts[first] <= LINE_COLUMNS or last == first + 1):
            best = (LONE_NAME, first)
        for turn in range(bisect_left(self.lefts, right - LINE_COLUMNS, first + 1, last), last):
            upper, lower = self.rights[turn] - left, right - self.lefts[turn]
            if upper > LINE_COLUMNS:
                break
            unevenness = ((upper - lower) / (upper + lower)) ** 2
            best = min(best, (self.pieces[turn - 1].cost / 2 + UNEVEN_LINES * unevenness, turn))
        return best

    def _join_cost(self, index: int) -> float:
        """The cost of having this piece in one cue with the piece before it."""
        before, after = self.pieces[index - 1 : index + 1]
        cost = JOINED_PAUSE_PER_SECOND * max(after.start - before.end - FLICKER_SECONDS, 0)
        if index in self.segment_edges:
            return cost + JOINED_SEGMENTS
        return cost + JOINED_SENTENCES * (before.cost == SENTENCES)

    def _text(self, first: int, last: int) -> str:
        return "".join(piece.text for piece in self.pieces[first:last]).strip()


def _passages(segments: Iterable[Segment], label: str) -> Iterator[_Passage]:
    pieces: list[Piece] = []
    opens_segment: list[bool] = []
    for segment in segments:
        segment_pieces = pieces_of(segment, LINE_COLUMNS)
        if pieces:
            text = pieces[-1].text
            pieces[-1] = replace(pieces[-1], text=text + separator(text, segment_pieces[0].text))
        pieces += segment_pieces
        opens_segment += [True] + [False] * (len(segment_pieces) - 1)
    opens_segment.append(True)

    gaps = [
        index
        for index, (before, after) in enumerate(pairwise(pieces), start=1)
        if after.start - before.end >= GAP_SECONDS
    ]
    for first, last in pairwise([0, *gaps, len(pieces)]):
        edges = {index - first for index in range(first, last + 1) if opens_segment[index]}
        yield _Passage(pieces[first:last], edges, label)


def _held(cue: Interval, next_start: int) -> Interval:
    reading = milliseconds(max(SHORTEST_SECONDS, columns(cue.text) / COLUMNS_PER_SECOND))
    end = min(max(cue.end, cue.start + reading), cue.end + milliseconds(HOLD_SECONDS))
    if next_start - end < milliseconds(FLICKER_SECONDS):
        end = next_start
    return replace(cue, end=min(end, cue.start + milliseconds(LONGEST_SECONDS)))
