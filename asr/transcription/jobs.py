"""One source on its way to a transcript."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from asr.audio import SAMPLE_RATE, AudioSource, DamagedAudioError, Samples, stream_audio
from asr.checkpoint import SpeechModel
from asr.errors import AudioError
from asr.text import chinese
from asr.transcription.attempts import Attempt, Reading
from asr.transcription.gaps import find_gaps
from asr.transcription.languages import LanguageTally
from asr.transcription.options import Options, translates_utterances, writes_characters
from asr.transcription.planning import plan_attempts
from asr.transcription.transcript import Segment, Span, Transcript, Update, Word
from asr.transcription.words import segment_of, sentences, timed_words
from asr.vad.silero import FRAME_SECONDS
from asr.vad.windows import Window

# A job hands in this much speech at a time, whatever else is being decoded.
TURN_SECONDS = 330
# Where there is little speech, a turn ends all the same, as if this share had been speech.
SPARSE_SHARE = 0.25
BLOCK_SAMPLES = 10 * SAMPLE_RATE


class Job:
    def __init__(
        self,
        model: SpeechModel,
        source: AudioSource,
        options: Options,
        *,
        exact: bool,
        place: int,
        turn_seconds: float = TURN_SECONDS,
    ) -> None:
        self.model, self.options, self.exact, self.place = model, options, exact, place
        self.turn_seconds = turn_seconds
        self.tally = LanguageTally()
        self.script = options.script
        self.segments: list[Segment] = []
        self.missing: list[Span] = []
        self.sample_count = 0
        self.error: AudioError | None = None
        self.is_read = False
        self._attempts = plan_attempts(model, self._read(source), options, exact=exact)

    def next_turn(self) -> list[Attempt]:
        turn, seconds, start = [], 0.0, self.sample_count
        for attempt in self._attempts:
            turn.append(attempt)
            seconds += attempt.window.seconds
            covered = (self.sample_count - start) / SAMPLE_RATE
            if max(seconds, covered * SPARSE_SHARE) >= self.turn_seconds:
                return turn
        self.is_read = True
        return turn

    def accept(self, readings: Sequence[Reading], reached: float | None) -> Update:
        """Take in what came of a turn that reached this far, or was the last."""
        known = len(self.segments)
        readings = sorted(readings, key=lambda reading: reading.attempt.window.own_part().start)
        spoken = (reading.text for reading in readings if self._writes_chinese(reading))
        self.script = self.script or chinese.script_of_text("".join(spoken))
        for reading in readings:
            self._add(reading)
        segments = tuple(self.segments[known:])
        if reached is not None:
            return Update(self.place, reached, segments)
        has_text = self.error is None or isinstance(self.error, DamagedAudioError)
        transcript = self._transcript()
        return Update(
            self.place, transcript.duration, segments, transcript if has_text else None, self.error
        )

    def _read(self, source: AudioSource) -> Iterator[Samples]:
        try:
            for block in stream_audio(source):
                for start in range(0, len(block), BLOCK_SAMPLES):  # An array comes all at once.
                    part = block[start : start + BLOCK_SAMPLES]
                    self.sample_count += len(part)
                    yield part
        except AudioError as error:
            self.error = error

    def _add(self, reading: Reading) -> None:
        window = reading.attempt.window
        for gap in find_gaps(reading):
            self.missing.append(
                Span(*window.times(np.multiply(gap, FRAME_SECONDS)).round(3).tolist())
            )
        words = self._own_words(timed_words(reading.pieces, reading.timing, window), window)
        if self.script and self._writes_chinese(reading):
            words = _respelled(words, self.script)
        if translates_utterances(self.model, self.options):
            segments = _whole_utterance(words, reading)
        else:
            segments = [segment_of(part, reading.language) for part in sentences(words)]
        for segment in segments:
            self.segments.append(
                segment if self.options.word_timestamps else replace(segment, words=())
            )

    def _own_words(self, words: list[Word], window: Window) -> list[Word]:
        """The words with times in the recording, but not those that a neighbour writes."""
        if window.shared[1]:
            cut = window.seconds - window.shared[1] * FRAME_SECONDS
            words = [word for word in words if word.start < cut]
        offsets = np.array([(word.start, word.end) for word in words]).reshape(-1, 2)
        times = np.floor(window.times(offsets) * 1000) / 1000
        reached = self.segments[-1].end if self.segments else 0.0
        return [
            replace(word, start=max(start, reached), end=max(end, reached))
            for word, (start, end) in zip(words, times.tolist(), strict=True)
            if not window.shared[0] or (start + end) / 2 > reached
        ]

    def _writes_chinese(self, reading: Reading) -> bool:
        if writes_characters(self.model) or self.model.script:  # It writes as its corpus does.
            return self.options.script is not None
        return self.options.task == "transcribe" and reading.language in chinese.LANGUAGES

    def _transcript(self) -> Transcript:
        seconds: Counter[str | None] = Counter()
        for segment in self.segments:
            seconds.update({segment.language: segment.end - segment.start})
        language = max(seconds, key=seconds.__getitem__, default=self.options.language)
        duration = self.sample_count / SAMPLE_RATE
        return Transcript(tuple(self.segments), language, duration, tuple(self.missing))


def _whole_utterance(words: list[Word], reading: Reading) -> list[Segment]:
    if not words:
        return []
    window, segment = reading.attempt.window, segment_of(words, reading.language)
    start, end = window.times(window.speech_runs(np.inf)[0] * FRAME_SECONDS).round(3).tolist()
    start, end = min(start, segment.start), max(end, segment.end)
    return [replace(segment, start=start, end=end, transcript=reading.transcript)]


def _respelled(words: list[Word], script: chinese.Script) -> list[Word]:
    text = chinese.in_script("".join(word.word for word in words), script)
    ends = [0, *accumulate(len(word.word) for word in words[:-1]), len(text)]
    spans = zip(words, pairwise(ends), strict=False)
    return [replace(word, word=new) for word, (start, end) in spans if (new := text[start:end])]
