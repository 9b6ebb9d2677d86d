"""Finding the rows that cannot be trained on, and telling the user about them."""

import logging
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from os.path import exists, normpath

from asr.audio import SLACK_SECONDS, Clip
from asr.corpus import lengths
from asr.corpus.channels import channel_count
from asr.corpus.lengths import Length
from asr.corpus.manifest import Problem, Row, Utterance
from asr.errors import AsrError
from asr.model.config import ModelConfig
from asr.text.characters import canonical

MIN_SECONDS = 0.1
# Beyond this many recordings, opening each one would hold up the start of training.
MAX_HEADERS = 50_000
# With more bad rows than this, the cause is a wrong folder, column or unit, not a few slips.
MAX_BAD_SHARE = 1 / 3
LISTED_PER_CAUSE = 10
FIND_AUDIO = "give their folder to `asr prepare` with --audio-dir"

logger = logging.getLogger("asr")


def check(
    utterances: Sequence[Utterance],
    *,
    target: str | None = "text",
    decode: bool = False,
    ctc_outputs: int = ModelConfig.ctc_outputs,
    known: Mapping[str | Clip, Length] = {},
    processes: bool = False,
    threads: int | None = None,
) -> tuple[list[Utterance], list[Problem]]:
    """The usable rows, each with its duration, and what is wrong with the others.

    `target` is the field to be learned, or None for rows that will only be scored.
    Only `decode` finds damage in the middle of a recording. Those in `known` are not opened.
    """
    unknown = [row for row in utterances if row.recording not in known]
    measured = {**known, **_measure(unknown, decode, processes, threads)}
    wrong_channels = _wrong_channels(utterances)
    usable, problems = [], []
    origins: dict[str, str] = {}
    for utterance in utterances:
        row = _timed(utterance, measured.get(utterance.recording, Length(None)))
        if utterance.channel and isinstance(row, Utterance):
            detail = wrong_channels.get((row.recording, utterance.channel))
            row = Problem(row.origin, "no such channel", detail) if detail else row
        if isinstance(row, Problem):
            problems.append(row)
            continue
        unlearnable = _target_problem(row, target, ctc_outputs) if target else None
        if problem := unlearnable or _id_problem(row, origins):
            problems.append(problem)
        else:
            usable.append(row)
            if row.id:
                origins[row.id] = row.origin
    return usable, problems


def report_problems(problems: Sequence[Problem], total_rows: int, source_name: str) -> None:
    """Log the problems by cause, and stop if the rest of the corpus is not to be trusted."""
    by_cause = defaultdict(list)
    for problem in problems:
        by_cause[problem.cause].append(problem)
    share = f"{source_name}: {len(problems):,} of {total_rows:,} rows cannot be used"
    if problems:
        logger.warning(share)
    for cause, group in by_cause.items():
        logger.warning("  %s: %s", cause, f"{len(group):,}")
        for problem in group[:LISTED_PER_CAUSE]:
            logger.warning("    %s", problem)
        if len(group) > LISTED_PER_CAUSE:
            logger.warning("    and %s more", f"{len(group) - LISTED_PER_CAUSE:,}")
    # A few lost recordings are slips, but many have been moved.
    moved = len(by_cause.get("missing audio", ())) > MAX_BAD_SHARE * total_rows
    if "missing audio" in by_cause and not moved:
        logger.warning(f"  If the missing recordings are elsewhere, {FIND_AUDIO}")
    if not total_rows:
        raise AsrError(f"{source_name}: has no rows")
    if len(problems) > MAX_BAD_SHARE * total_rows:
        advice = f"if the recordings are elsewhere, {FIND_AUDIO}" if moved else "fix or remove them"
        raise AsrError(f"{share}, which is too many to go on without; {advice}")


def report_overlap(train: Sequence[Utterance], held_out: Sequence[Utterance]) -> None:
    """Log the recordings and speakers that are on both sides, which flatter a held-out score."""
    _report_shared(
        "recordings",
        (normpath(row.audio_filepath) for row in train),
        (normpath(row.audio_filepath) for row in held_out),
    )
    _report_shared("speakers", (row.speaker for row in train), (row.speaker for row in held_out))


def _report_shared(kind: str, train: Iterable[str | None], held_out: Iterable[str | None]) -> None:
    names = set(filter(None, held_out))
    if shared := sorted(names.intersection(train)):
        examples = ", ".join(shared[:3]) + (", ..." if len(shared) > 3 else "")
        logger.warning(
            f"{len(shared):,} of {len(names):,} held-out {kind} are also in training "
            f"({examples}); expect more errors on new {kind}"
        )


def _measure(
    utterances: Sequence[Utterance], decode: bool, processes: bool, threads: int | None
) -> dict[str | Clip, Length]:
    """A recording that is left out exists, and is taken to be as long as its rows say."""
    paths = {row.recording: row.audio_filepath for row in utterances}
    if decode:
        return lengths.measure_all(paths, lengths.by_decoding, processes=processes, workers=threads)
    untimed = dict.fromkeys(row.recording for row in utterances if row.duration is None)
    timed = [recording for recording in paths if recording not in untimed]
    if len(timed) > MAX_HEADERS:
        timed = [each for each in timed if not exists(paths[each])]  # noqa: PTH110 (far quicker)
    measured = lengths.measure_all(untimed, lengths.exactly)
    return measured | lengths.measure_all(timed, lengths.from_header)


def _wrong_channels(utterances: Sequence[Utterance]) -> dict[tuple[str | Clip, int], str]:
    """What is wrong, by recording and channel."""
    used = {(row.recording, row.channel): row for row in utterances if row.channel}
    counts = {recording: channel_count(recording) for recording, _ in islice(used, MAX_HEADERS)}
    wrong = {}
    for (recording, channel), row in used.items():
        if (count := counts.get(recording)) and channel >= count:
            has = "only one" if count == 1 else f"channels 0 to {count - 1}"
            wrong[recording, channel] = f"{row.audio_filepath} has no channel {channel}, but {has}"
    # If the rows count from 1, those that name a real channel name another speaker's.
    if any(channel > 1 for _, channel in wrong) and all(row.channel != 0 for row in utterances):
        return dict.fromkeys(used, "these rows seem to count channels from 1; count from 0")
    return wrong


def _timed(row: Utterance, length: Length) -> Row:
    """The row with the duration that it really has in its recording."""
    path = row.audio_filepath
    available = math.inf if length.seconds is None else round(length.seconds - row.offset, 7)
    # The part of a long recording that comes before its damage is still good.
    if length.error and (row.duration is None or row.duration > available):
        cause = "unreadable audio" if exists(path) else "missing audio"  # noqa: PTH110
        return Problem(row.origin, cause, length.error)
    duration = available if row.duration is None else row.duration
    if available < 0 or duration > available + SLACK_SECONDS:
        return Problem(
            row.origin,
            "past the end of the audio",
            f"{path} ends at {length.seconds:.2f} s, before "
            f"{row.offset + max(duration, 0):.2f} s; check its offset and duration",
        )
    duration = min(duration, available)
    if duration < MIN_SECONDS:
        detail = f"{path} has {duration:.2f} s of audio; check its offset or drop the row"
        return Problem(row.origin, "too little audio", detail)
    return row if duration == row.duration else replace(row, duration=duration)


def _target_problem(row: Utterance, target: str, ctc_outputs: int) -> Problem | None:
    assert row.duration is not None
    text = canonical(getattr(row, target) or "")
    if not text:
        detail = f"{row.audio_filepath} has no {target}; fill it in or drop the row"
        return Problem(row.origin, f"empty {target}", detail)
    # Features come 100 a second and are halved twice. CTC needs a blank inside a doubled letter.
    frames = ctc_outputs * math.ceil(math.floor(100 * row.duration) / 4)
    if 2 * len(text) > frames and len(text) + sum(map(operator.eq, text, text[1:])) > frames:
        return Problem(
            row.origin,
            "more characters than CTC frames",
            f"{row.audio_filepath} has {row.duration:.2f} s of audio for {len(text)} characters; "
            "check its offset or drop the row",
        )
    return None


def _id_problem(row: Utterance, origins: dict[str, str]) -> Problem | None:
    if row.id not in origins:
        return None
    detail = f"the id {row.id} is already used at {origins[row.id]}; rename or drop the row"
    return Problem(row.origin, "duplicate id", detail)
