"""A loaded model, and the way from recordings to transcripts."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from asr.audio import AudioSource
from asr.checkpoint import SpeechModel
from asr.errors import AsrError
from asr.transcription.attempts import Attempt, Reading
from asr.transcription.jobs import Job
from asr.transcription.options import Options, resolve_options
from asr.transcription.passages import part_by_language
from asr.transcription.reading import read_all
from asr.transcription.review import review
from asr.transcription.transcript import Segment, Transcript, Update

# This much speech is gathered before decoding. More makes better batches and takes more memory.
POOL_SECONDS = {"cpu": 900, "cuda": 3600}
# So many turns of a long recording count as that much, however little speech they have.
POOL_TURNS = {"cpu": 2, "cuda": 8}


@dataclass
class Turn:
    """The next few minutes of a job's speech."""

    job: Job
    attempts: list[Attempt]
    last: bool
    readings: list[Reading] = field(default_factory=list)

    @classmethod
    def of(cls, job: Job) -> "Turn":
        return cls(job, job.next_turn(), job.is_read)

    @property
    def seconds(self) -> float:
        return sum(attempt.window.seconds for attempt in self.attempts)


class Recognizer:
    """What `asr.load` returns.

    A source is a path or 16 kHz mono float samples. The options are the fields of `Options`.
    """

    def __init__(self, model: SpeechModel, *, exact: bool = False) -> None:
        self.model = model
        self.exact = exact

    def transcribe(self, source: AudioSource, **options: Any) -> Transcript:
        return self.transcribe_all([source], **options)[0]

    def transcribe_all(self, sources: Iterable[AudioSource], **options: Any) -> list[Transcript]:
        """Transcripts in the order of the sources. Raises at the first that cannot be read."""
        transcripts = []
        for result in self.transcribe_each(sources, **options):
            if isinstance(result, AsrError):
                raise result
            transcripts.append(result)
        return transcripts

    def transcribe_each(
        self, sources: Iterable[AudioSource], **options: Any
    ) -> Iterator[Transcript | AsrError]:
        """For each source in order, as it is finished, its transcript or why it has none."""
        results = (update.error or update.transcript for update in self.stream(sources, **options))
        return (result for result in results if result is not None)

    def segments(self, source: AudioSource, **options: Any) -> Iterator[Segment]:
        """Each segment as it is finished. A damaged file raises after all that could be read."""
        for update in self.stream([source], **options):
            yield from update.segments
            if update.error:
                raise update.error

    def stream(self, sources: Iterable[AudioSource], **options: Any) -> Iterator[Update]:
        """News of each source in order, a few minutes of speech at a time."""
        if isinstance(sources, str | os.PathLike):
            raise AsrError("expected a list of sources; for a single one, call transcribe")
        return self._updates(sources, resolve_options(self.model, options))

    def knows_language(self, name: str) -> bool:
        try:
            self.model.tokenizer.language_code(name)
        except AsrError:
            return False
        return True

    def take_turns(self, turns: Sequence[Turn]) -> list[Update]:
        """Decode the turns in shared batches, until nothing in them needs another try."""
        waiting = [(turn, attempt) for turn in turns for attempt in turn.attempts]
        parts = part_by_language(self.model, [(own, turn.job.tally) for turn, own in waiting])
        waiting = [
            (turn, part) for (turn, _), own in zip(waiting, parts, strict=True) for part in own
        ]
        while waiting:
            readings = read_all(self.model, [attempt for _, attempt in waiting])
            results = [
                (turn, reading) for (turn, _), reading in zip(waiting, readings, strict=True)
            ]
            waiting = []
            for turn, reading in results:
                if scores := reading.language_scores:
                    turn.job.tally.count(scores, reading.attempt.window.speech_seconds)
            for turn, reading in results:
                for part in review(self.model, reading, turn.job.tally):
                    if isinstance(part, Reading):
                        turn.readings.append(part)
                    else:
                        waiting.append((turn, part))
        return [
            turn.job.accept(turn.readings, None if turn.last else turn.attempts[-1].window.end)
            for turn in turns
        ]

    def _updates(self, sources: Iterable[AudioSource], options: Options) -> Iterator[Update]:
        pool: list[Turn] = []
        kind, fill = self.model.front_end.mean.device.type, 0.0
        for place, source in enumerate(sources):
            job = Job(self.model, source, options, exact=self.exact, place=place)
            while not job.is_read:
                pool.append(Turn.of(job))
                turn = pool[-1]
                fill += turn.seconds / POOL_SECONDS[kind] if turn.last else 1 / POOL_TURNS[kind]
                if fill >= 1:
                    yield from self.take_turns(pool)
                    pool, fill = [], 0.0
        yield from self.take_turns(pool)
