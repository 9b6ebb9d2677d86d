"""Self-training: a model labels audio that has no transcripts, and a new one learns from it too."""

import logging
import time
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from asr.corpus.checks import MIN_SECONDS
from asr.corpus.manifest import Utterance, read_manifest, write_manifest
from asr.corpus.merging import SpeechIndex, cleaned
from asr.errors import AsrError
from asr.families.hub import find_model
from asr.features import FRAMES_PER_SECOND
from asr.text.characters import CharacterTokenizer, canonical
from asr.training.data import audio_digest
from asr.training.progress import describe_scores
from asr.training.run import Run
from asr.transcription.recognizer import Recognizer, load
from asr.transcription.transcript import Segment, Transcript

logger = logging.getLogger(__name__)

# Of a round's time limit, the most that goes to labelling
LABELLING_SHARE = 0.4
# A clip no longer than this keeps its own edges. A longer one is cut where the model ends segments.
WHOLE_CLIP_SECONDS = 20.0
PAD_SECONDS = 0.25
KEPT_SHARE = 0.9  # Of the labels, the surest
# A label has lost or gained words if its characters come this many times as slowly or as quickly
# as in nearly all of the transcripts.
RATE_MARGIN = 1.25


def self_train(run: Run, audio: Sequence[Utterance], started: float) -> Path:
    """The checkpoint that validates best. Round 0's has learned from the transcripts alone."""
    config, rounds = run.config, run.config.self_training_rounds
    teacher = config.teacher and find_model(config.teacher)
    # Each round's share of a time limit follows the root of its hours.
    ratio = (1 + sum(row.duration or 0 for row in audio) / 3600 / run.corpus.hours) ** 0.5
    current = best = run.part("round-0", 1 / (1 + rounds * ratio))
    results = [current.finish(started)]
    for number in range(1, rounds + 1):
        started = time.monotonic()
        labeller = teacher if teacher and number == 1 else current.folder.model
        settings = {**run.settings, "ctc_target": config.ctc_target}
        current = run.part(f"round-{number}", ratio / (1 + rounds * ratio), settings=settings)
        if not (labels := _pseudo_labels(current, audio, labeller, started)):
            logger.warning(f"{labeller}: found no speech to learn from in the untranscribed audio")
            break
        corpus = replace(run.corpus, train=run.corpus.train + labels, pseudo_labelled=len(labels))
        current = replace(current, corpus=corpus)
        results.append(current.finish(started))
        if results[-1].loss < min(result.loss for result in results[:-1]):
            best = current
        elif labeller != teacher:
            break  # The next round would learn from worse labels than this one did.
    for number, result in enumerate(results):
        mark = "  (kept)" * (best.path.name == f"round-{number}")
        logger.info(f"Round {number}: {describe_scores(result.search or result.best)}{mark}")
    return best.folder.model


def _pseudo_labels(
    run: Run, audio: Sequence[Utterance], labeller: Path, started: float
) -> list[Utterance]:
    """They are kept in the round's folder, for a resumed run and for the user to read."""
    group, manifest = run.group, run.path / f"pseudo-labels.{audio_digest(audio)[:8]}.jsonl"
    if not all(group.all_gather(manifest.exists())):
        logger.info(f"Labelling {_hours(audio):.2f} h with {labeller}")
        recognizer = load(labeller, device=group.device)
        own = _label(recognizer, audio[group.shard], run, run.deadline(started, LABELLING_SHARE))
        labelled = [each for shard in group.all_gather(list(own)) for each in shard]
        labelled.sort(key=lambda each: (each[0].audio_filepath, each[0].offset))
        kept = _filtered(labelled, run)
        logger.info(f"Kept {len(kept):,} of {len(labelled):,} pseudo-labels, {_hours(kept):.2f} h.")
        if group.is_main:
            write_manifest(manifest, kept, run.folder.files.replacing)
        group.barrier()
    rows, problems = read_manifest(manifest)
    if problems:
        raise AsrError(f"{problems[0]}; mend the row, or choose another --output")
    return rows


def _label(
    recognizer: Recognizer, audio: Sequence[Utterance], run: Run, deadline: float
) -> Iterator[tuple[Utterance, float]]:
    """Rows with the model's text, and its confidence in each."""
    languages = {run.config.language or row.language for row in run.corpus.train}
    spoken = languages.pop() if len(languages) == 1 else None
    known = spoken if spoken and recognizer.knows_language(spoken) else None
    clips = (row.clip for row in audio if time.monotonic() < deadline)
    results = recognizer.transcribe_each(
        clips, task=run.config.task, language=known, mix_channels=True
    )
    for row, result in zip(audio, results, strict=False):
        if isinstance(result, AsrError):
            logger.error(f"{result}; left out")
            continue
        for start, end, part in _spans(row, result):
            labelled = replace(
                row,
                offset=round(row.offset + start, 3) if start else row.offset,
                duration=round(end - start, 3) if (start, end) != (0, row.duration) else end,
                language=row.language or spoken,
                text=_transcript(part.segments),
            )
            yield run.config.with_target(labelled, part.text), part.confidence or 0.0


def _spans(row: Utterance, transcript: Transcript) -> Iterator[tuple[float, float, Transcript]]:
    """Seconds into the row, and the part of the transcript there. None has speech with no text."""
    assert row.duration is not None
    segments, faults = transcript.segments, [*transcript.missing, *transcript.doubtful]
    spans = [(0.0, row.duration, transcript)]
    if row.duration > WHOLE_CLIP_SECONDS:
        befores = [0.0, *(segment.end for segment in segments)]
        afters = [*(segment.start for segment in segments[1:]), row.duration]
        spans = [
            (
                max(before, segment.start - PAD_SECONDS),
                min(after, segment.end + PAD_SECONDS),
                replace(transcript, segments=(segment,)),
            )
            for before, segment, after in zip(befores, segments, afters, strict=False)
        ]
    for start, end, part in spans:
        if part.text and not any(fault.start < end and start < fault.end for fault in faults):
            yield start, end, part


def _transcript(segments: Sequence[Segment]) -> str | None:
    return " ".join(filter(None, (segment.transcript for segment in segments))) or None


def _filtered(labelled: Sequence[tuple[Utterance, float]], run: Run) -> list[Utterance]:
    """The surest of those that are new speech, and like the corpus's rows in pace and length."""
    config, corpus = run.config, run.corpus
    known = SpeechIndex()
    known.add([*corpus.train, *corpus.valid])
    alphabet = CharacterTokenizer.from_texts(map(config.target_of, corpus.train))

    def rate(row: Utterance) -> float:
        return len(config.target_of(row)) / max(row.duration or 0, MIN_SECONDS)

    slowest, quickest = np.quantile(list(map(rate, corpus.train)), [0.01, 0.99])
    longest = min(config.max_utterance_seconds, config.most_frames / FRAMES_PER_SECOND)
    usable = []
    for given, confidence in labelled:
        row = cleaned(given, config.target, corpus.rules(config.target))
        text = _respelled(config.target_of(row), alphabet)
        row = config.with_target(row, text)
        if (
            text
            and slowest / RATE_MARGIN <= rate(row) <= quickest * RATE_MARGIN
            and MIN_SECONDS <= (row.duration or 0) <= longest
            and not (known.find(row) or run.start.training.why_too_long(text))
        ):
            usable.append((row, confidence))
    confidences = [confidence for _, confidence in usable]
    least = np.quantile(confidences or [0], 1 - KEPT_SHARE, method="lower")
    return [row for row, confidence in usable if confidence >= least]


def _respelled(text: str, alphabet: CharacterTokenizer) -> str:
    """A teacher's text in the corpus's case and punctuation. None has digits that that lacks."""
    lacking = [each for each in set(text) if not alphabet.spell(each)]
    if any(map(str.isdigit, lacking)):
        return ""
    letters, known = "".join(filter(str.isalpha, lacking)), "".join(alphabet.characters)
    letters = (
        letters.upper() if known.isupper() else letters.lower() if known.islower() else letters
    )
    spelled = alphabet.with_characters(letters + " ").spell
    dashes = {ord(each): " " for each in lacking if unicodedata.category(each) == "Pd"}
    return canonical(spelled(text.translate(dashes)))


def _hours(rows: Sequence[Utterance]) -> float:
    return sum(row.duration or 0 for row in rows) / 3600
