"""One self-contained HTML page about a scorecard. Its size does not grow with the test set."""

import base64
import io
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import chain, islice, pairwise

import numpy as np
import soundfile
from jinja2 import Environment, StrictUndefined
from numpy.typing import NDArray

from asr.audio import SAMPLE_RATE, Clip, read_audio
from asr.errors import AudioError
from asr.evaluation.pairs import Entry
from asr.evaluation.scorecard import Scorecard, counted
from asr.metrics.alignment import Edit, Step
from asr.metrics.counts import ErrorCounts
from asr.metrics.error_rate import UNITS
from asr.text.normalize import Normalizer

_WORST_UTTERANCES = 50
_WORST_SPEAKERS = 30
_CONFUSIONS_OF_A_KIND = 15
_LISTED_PROBLEMS = 1_000
# Aligning takes far longer than counting, and a sample this large has the same common confusions.
_ALIGNED_UTTERANCES = 10_000

# A long utterance is shown in excerpts, where its errors are thickest.
_EXCERPTS_OF_AN_UTTERANCE = 5
_EXCERPT_STEPS = 400
_EXCERPT_SECONDS = 20
_MARGIN_SECONDS = 3  # A word's time is only estimated, from its segment's.
_AUDIO_SECONDS = 30

_EDGE_SECONDS = (2, 5, 10, 20, 30)
_DURATIONS = [
    f"under {_EDGE_SECONDS[0]} s",
    *(f"{low} to {high} s" for low, high in pairwise(_EDGE_SECONDS)),
    f"{_EDGE_SECONDS[-1]} s or more",
]


@dataclass(frozen=True, slots=True)
class Excerpt:
    steps: list[Step]
    before: int  # Steps of the utterance that come before it
    after: int
    clip: Clip | None  # Where it is spoken


def render_report(scorecard: Scorecard, title: str) -> str:
    errors, wrong = scorecard.shown_errors, scorecard.worst_first()
    worst = {pair: scorecard.alignment(pair) for pair in wrong[:_WORST_UTTERANCES]}
    aligned = wrong[:: (len(wrong) - 1) // _ALIGNED_UTTERANCES + 1 or 1]
    confusions = count_confusions(worst.get(pair) or scorecard.alignment(pair) for pair in aligned)
    speakers = list(by_speaker(scorecard).items())
    excerpt_count = min(_EXCERPTS_OF_AN_UTTERANCE, _WORST_UTTERANCES // max(1, len(worst)))
    entries, normalizer = scorecard.pairs.references, scorecard.scorer.normalizer

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(counted=counted, clock=_clock, mp3_url=_mp3_url)
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=title,
        scorecard=scorecard,
        problems=scorecard.problems[:_LISTED_PROBLEMS],
        problem_of={problem.origin: problem for problem in scorecard.problems},
        errors=errors,
        unit=UNITS[errors.metric],
        speakers=speakers[:_WORST_SPEAKERS],
        speaker_count=len(speakers),
        durations=list(by_duration(scorecard).items()),
        confusions={
            edit.name.lower(): [c for c in confusions if c[0].edit is edit][:_CONFUSIONS_OF_A_KIND]
            for edit in (Edit.SUBSTITUTION, Edit.DELETION, Edit.INSERTION)
        },
        aligned_count=len(aligned),
        wrong_count=len(wrong),
        worst=[
            (pair, entries[pair], excerpts(steps, entries[pair], normalizer, excerpt_count))
            for pair, steps in worst.items()
        ],
    )
    # JSON can hold half of a surrogate pair, which UTF-8 cannot.
    return page.encode(errors="replace").decode()


def by_speaker(scorecard: Scorecard) -> dict[str, ErrorCounts]:
    """Worst first."""
    counts = _grouped(scorecard, (entry.speaker for entry in scorecard.pairs.references))
    return dict(sorted(counts.items(), key=lambda item: -item[1].rate))


def by_duration(scorecard: Scorecard) -> dict[str, ErrorCounts]:
    """Shortest first."""
    durations = (entry.duration for entry in scorecard.pairs.references)
    labels = (None if s is None else _DURATIONS[bisect_right(_EDGE_SECONDS, s)] for s in durations)
    counts = _grouped(scorecard, labels)
    return {label: counts[label] for label in _DURATIONS if label in counts}


def count_confusions(alignments: Iterable[list[Step]]) -> list[tuple[Step, int]]:
    """Commonest first."""
    steps = chain.from_iterable(alignments)
    return Counter(step for step in steps if step.edit is not Edit.HIT).most_common()


def excerpts(steps: list[Step], entry: Entry, normalizer: Normalizer, most: int) -> list[Excerpt]:
    """The parts of an utterance to show, in order, each with its audio if there is any."""
    clip = entry.utterance.clip if entry.utterance and entry.segments is not None else None
    duration, width = entry.duration or 0, _EXCERPT_STEPS
    times = None
    if clip and duration > _AUDIO_SECONDS:
        times = _step_times(steps, entry, normalizer)
        width = min(width, max(1, int(len(steps) * _EXCERPT_SECONDS / duration)))
    is_error = np.array([step.edit is not Edit.HIT for step in steps])
    found = []
    for start, stop in sorted(islice(_thickest(is_error, width), most)):
        part = clip and replace(clip, duration=duration)
        if part and times is not None:
            # Where speech is sparse the excerpt outlasts the audio, which must reach the errors.
            first_error = times[start + is_error[start:stop].argmax()]
            end = min(times[stop - 1] + _MARGIN_SECONDS, duration)
            earliest = min(first_error - _MARGIN_SECONDS, end - _AUDIO_SECONDS)
            begin = max(0, earliest, times[start] - _MARGIN_SECONDS)
            seconds = min(end - begin, _AUDIO_SECONDS)
            part = replace(part, offset=part.offset + float(begin), duration=float(seconds))
        found.append(Excerpt(steps[start:stop], start, len(steps) - stop, part))
    return found


def _thickest(is_error: NDArray[np.bool_], width: int) -> Iterator[tuple[int, int]]:
    """Ranges that do not overlap, each with the most errors that are left, and centred on them."""
    left, edges = is_error.copy(), [0, len(is_error)]
    while left.any():
        totals = np.cumsum(np.r_[0, left, np.zeros(width, int)])
        first = int(np.where(left, totals[width:-1] - totals[: len(left)], 0).argmax())
        lowest = max(edge for edge in edges if edge <= first)
        highest = min(edge for edge in edges if edge > first)
        last = first + int(np.flatnonzero(left[first : min(first + width, highest)])[-1])
        start = max(lowest, min((first + last + 2 - width) // 2, highest - width))
        stop = min(start + width, highest)
        left[start:stop] = False
        edges += start, stop
        yield start, stop


def _step_times(steps: list[Step], entry: Entry, normalizer: Normalizer) -> NDArray[np.float64]:
    """Letters come at an even pace through a segment, and deletions between their neighbours."""
    segments = entry.segments or ()
    texts = normalizer.apply([segment.text for segment in segments])
    edges = np.cumsum([0, *(len("".join(text.split())) for text in texts)])
    letters = np.array([len(step.hypothesis.strip()) for step in steps])
    written = np.flatnonzero(letters) if edges[-1] else np.zeros(0, int)
    times = []
    if len(written):
        middles = (letters.cumsum() - letters / 2)[written] * edges[-1] / letters.sum()
        bounds = [time for segment in segments for time in (segment.start, segment.end)]
        times = np.interp(middles, edges.repeat(2)[1:-1], bounds).tolist()
    known = [-1, *written, len(steps)], [0, *times, entry.duration or 0]
    # The segments of two speakers may overlap.
    return np.maximum.accumulate(np.interp(np.arange(len(steps)), *known))


def _grouped(scorecard: Scorecard, labels: Iterable[str | None]) -> dict[str, ErrorCounts]:
    groups = defaultdict(list)
    for pair, label in enumerate(labels):
        if label:
            groups[label].append(pair)
    return {label: scorecard.shown_errors.counts_of(pairs) for label, pairs in groups.items()}


def _clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def _mp3_url(clip: Clip) -> str | None:
    """MP3 is the one compact format that every browser plays."""
    try:
        samples = read_audio(clip)
    except AudioError:
        return None
    encoded = io.BytesIO()
    soundfile.write(encoded, samples, SAMPLE_RATE, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
