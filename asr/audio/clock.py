"""The player's clock: where each piece of a track belongs, given timestamps that may jump."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

# Matroska keeps timestamps to the millisecond.
ROUNDING_SECONDS = 0.002
# Pieces follow each other directly for as long as their timestamps agree this closely.
JITTER_SECONDS = 0.04
# The first timestamps after a seek may be those of a neighbouring frame.
SETTLING_SECONDS = 0.25
# A jump that is taken back within this time was a corrupt timestamp, or a late packet.
LOOKAHEAD_SECONDS = 2.0
# A sound card that runs fast makes pieces overlap, and the overlap is cut out. More than this,
# at once and as a share of the whole, is sound that would be lost, so the timestamps give way.
MAX_OVERLAP_SECONDS, MAX_OVERLAP_SHARE = 0.15, 0.01


class Piece[Item](NamedTuple):
    """A packet or a decoded frame."""

    timestamp: float | None
    seconds: float
    item: Item


@dataclass
class Clock:
    origin: float  # The timestamp of 0:00. It moves when the timestamps start anew.
    max_gap_seconds: float  # A longer jump ahead is not a silence but a clock being set.
    reached: float = 0.0  # Where the last piece ended
    # Up to here, timestamps are followed exactly: after a seek, there is nothing else to go by.
    exact_until: float = 0.0
    overlap_seconds: float = 0.0

    def resume(self, start: float, target: float) -> None:
        """Go on from `start`, where a seek for `target` landed."""
        self.reached, self.exact_until = start, target + SETTLING_SECONDS

    def place[Item](self, pieces: Iterable[Piece[Item]]) -> Iterator[tuple[float, Item]]:
        """Each item after its start, which is `reached` exactly if nothing comes between."""
        source, ahead = iter(pieces), deque[Piece[Item]]()
        while piece := (ahead.popleft() if ahead else next(source, None)):
            if piece.timestamp is not None:
                jump = piece.timestamp - self.origin - self.reached
                tolerance = ROUNDING_SECONDS if self.reached < self.exact_until else JITTER_SECONDS
                end = self.reached + piece.seconds
                if abs(jump) > tolerance and self._lasts(jump, end, ahead, source):
                    self._follow(jump)
            start, self.reached = self.reached, self.reached + piece.seconds
            yield start, piece.item

    def _lasts[Item](
        self, jump: float, start: float, ahead: deque[Piece[Item]], source: Iterator[Piece[Item]]
    ) -> bool:
        """Whether the pieces that would follow from `start` are off in the same way."""
        end, index = start + LOOKAHEAD_SECONDS, 0
        while start < end:
            if index == len(ahead):
                if (piece := next(source, None)) is None:
                    break
                ahead.append(piece)
            timestamp, seconds, _ = ahead[index]
            if timestamp is not None and abs(timestamp - self.origin - start) < abs(jump) / 2:
                return False
            start, index = start + max(seconds, ROUNDING_SECONDS), index + 1
        return True

    def _follow(self, jump: float) -> None:
        allowance = MAX_OVERLAP_SECONDS + MAX_OVERLAP_SHARE * self.reached - self.overlap_seconds
        if -min(MAX_OVERLAP_SECONDS, allowance) <= jump <= self.max_gap_seconds:
            self.reached += jump
            self.overlap_seconds += max(0.0, -jump)
        else:
            self.origin += jump
