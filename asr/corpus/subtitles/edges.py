"""How the edges of cues lie against the pauses in speech, and moving them so no word is cut."""

from itertools import pairwise

import numpy as np

from asr.corpus.subtitles.shifts import Floats, Spans
from asr.vad.frames import runs
from asr.vad.options import DEFAULT_VAD

# Bounds on the spread: how far the edges of an episode's cues tend to be from where they belong.
SPREAD_SECONDS = (0.1, 0.4)
# An edge goes this many spreads to reach a pause. Any further, it is meant to be inside speech.
REACH = 3.0
# Speech begins and ends more softly than a detector finds, so an edge keeps this many spreads from
# its cue's speech, and this many from other speech.
OWN_CLEARANCE, OTHER_CLEARANCE = 2.0, 0.5
# A long pause is likelier to part two cues than a short one, up to this length.
LONG_PAUSE_SECONDS = 1.0
LENGTH_WEIGHT = 0.5
# Cues that overlap by more than this share of the shorter one are two people speaking at once.
MAX_OVERLAP_SHARE = 0.5

# An edge this near to a pause, or to speech, is at it, within a detector's and a captioner's error.
NEAR_SECONDS = 0.3
# Captions that are in time start deep in a pause at most this often, against those timed by chance.
MAX_SHARE_OF_CHANCE = 0.25
# More speech than this before the first caption or after the last is a word that they miss.
MAX_UNCAPTIONED_SECONDS = 0.45
LEAST_GAPLESS_SHARE, LEAST_COVERED_SHARE, LEAST_SHARE_AT_PAUSES = 0.7, 0.95, 0.6


def find_pauses(speech: Floats, frame_seconds: float) -> Spans:
    """The first and the last pause run on for ever."""
    changes = runs(speech > DEFAULT_VAD.threshold).ravel()
    return np.concatenate([[-np.inf], changes * frame_seconds, [np.inf]]).reshape(-1, 2)


def speech_seconds(spans: Spans, pauses: Spans) -> Floats:
    """How much speech each span holds."""
    changes = pauses.flatten()[1:-1]
    if not changes.size:
        return np.zeros(len(spans))
    spoken = np.diff(changes, prepend=0) * (np.arange(len(changes)) % 2)
    return np.diff(np.interp(spans, changes, spoken.cumsum()))[:, 0]


def follow_speech(spans: Spans, pauses: Spans) -> bool:
    """Whether cues start in pauses far less often than by chance.

    Where the pauses are too few to tell, it is whether the cues begin and end with the speech.
    """
    starts = spans[:, 0]
    deep = pauses + np.array([NEAR_SECONDS / 2, -NEAR_SECONDS])
    deep = deep[deep[:, 0] < deep[:, 1]]
    # A first cue is often put at 0, whenever its words come.
    in_pauses = np.sum(np.searchsorted(deep.ravel(), starts[1:]) % 2)
    inner = np.diff(deep[1:-1].clip(starts.min(), starts.max())).sum()
    by_chance = len(starts) * inner / max(np.ptp(starts), 1)
    if MAX_SHARE_OF_CHANCE * by_chance >= 1:
        return bool(in_pauses <= MAX_SHARE_OF_CHANCE * by_chance)
    beyond = np.array([[-np.inf, starts.min()], [spans.max(), np.inf]])
    return bool(in_pauses <= 1 and speech_seconds(beyond, pauses).max() <= MAX_UNCAPTIONED_SECONDS)


def cover_speech_without_gaps(spans: Spans, pauses: Spans) -> bool:
    """Whether most cues run straight into the next, and nearly all the speech lies in one."""
    is_gapless = np.abs(spans[1:, 0] - spans[:-1, 1]) < NEAR_SECONDS
    spoken = np.sum(pauses[1:, 0] - pauses[:-1, 1])
    is_covered = speech_seconds(spans, pauses).sum() >= LEAST_COVERED_SHARE * spoken
    return bool(is_covered and is_gapless.sum() >= LEAST_GAPLESS_SHARE * max(1, len(is_gapless)))


def break_at_pauses(spans: Spans, pauses: Spans) -> bool:
    """Whether most cues start at a pause. Those that are NaN do not."""
    starts = np.nan_to_num(spans[:, 0])
    closes = pauses[np.searchsorted(pauses[:, 0], starts + NEAR_SECONDS) - 1, 1]
    is_near = np.isfinite(spans[:, 0]) & (starts <= closes + NEAR_SECONDS)
    return bool(is_near.mean() >= LEAST_SHARE_AT_PAUSES)


def without_trailing_pauses(spans: Spans, pauses: Spans) -> Spans:
    """A caption stays up through the silence after its words."""
    starts, ends = spans.T
    opens, closes = pauses[np.searchsorted(pauses[:, 0], ends) - 1].T
    trails = (starts < opens) & (ends <= closes + NEAR_SECONDS / 2)
    return np.c_[starts, np.where(trails, np.minimum(ends, opens + LONG_PAUSE_SECONDS), ends)]


def move_to_pauses(spans: Spans, pauses: Spans) -> Spans:
    """Carefully timed cues move little, and loosely timed ones get a wide margin."""
    if not len(spans):
        return spans
    spread = _spread(spans[:, 0], pauses[:-1, 1])
    # An end is a start with time reversed.
    mirrored = -pauses[::-1, ::-1]
    moved = np.array(
        [
            (_start(start, end, pauses, spread), -_start(-end, -start, mirrored, spread))
            for start, end in spans
        ]
    )
    for earlier, later in pairwise(np.argsort(spans[:, 0], kind="stable")):
        overlap = moved[earlier, 1] - moved[later, 0]
        if 0 < overlap < MAX_OVERLAP_SHARE * np.diff(moved[[earlier, later]]).min():
            moved[earlier, 1] = moved[later, 0] = moved[later, 0] + overlap / 2
    return moved


def _spread(starts: Floats, onsets: Floats) -> float:
    """A robust standard deviation of how long before the nearest onset of speech a cue starts."""
    if not onsets.size:
        return SPREAD_SECONDS[0]
    leads = onsets[np.searchsorted((onsets[:-1] + onsets[1:]) / 2, starts)] - starts
    return float(np.clip(1.48 * np.median(np.abs(leads - np.median(leads))), *SPREAD_SECONDS))


def _start(start: float, end: float, pauses: Spans, spread: float) -> float:
    first = np.searchsorted(pauses[:, 1], start - REACH * spread)
    last = np.searchsorted(pauses[:, 0], min(start + REACH * spread, (start + end) / 2))
    if first >= last:
        return start
    opens, closes = pauses[first:last].T
    distances = (np.clip(start, opens, closes) - start) / spread
    lengths = closes - opens
    best = np.argmin(
        distances**2 / 2 - LENGTH_WEIGHT * np.log(lengths.clip(max=LONG_PAUSE_SECONDS))
    )
    half = lengths[best] / 2
    earliest = opens[best] + min(half, OTHER_CLEARANCE * spread)
    latest = closes[best] - min(half, OWN_CLEARANCE * spread)
    return float(np.clip(start, earliest, latest))
