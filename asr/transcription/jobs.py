"""One source on its way to a transcript, a chunk of a few minutes at a time."""

import heapq
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, groupby, pairwise

import numpy as np

from asr.audio import (
    SAMPLE_RATE,
    AudioSource,
    DamagedAudioError,
    Samples,
    open_source,
    speaker_channels,
    stream_audio,
)
from asr.errors import AsrError, AudioError
from asr.families.base import SpeechModel
from asr.text import chinese
from asr.text.languages import LANGUAGE_NAMES
from asr.transcription.chunking import plan_requests
from asr.transcription.decoding import DecodingRequest, DecodingResult
from asr.transcription.fallback import find_gaps
from asr.transcription.languages import LanguagePrior
from asr.transcription.options import Options, translates_utterances
from asr.transcription.repetitions import merged, repeated_sound, repeated_text
from asr.transcription.speakers import Diarization, SpeakerTurns
from asr.transcription.timestamps import NO_TIMING, segment_of, sentences, timed_words
from asr.transcription.transcript import (
    CHANNEL_SPEAKERS,
    Alternative,
    Segment,
    Span,
    Transcript,
    Update,
    Word,
)
from asr.vad.frames import FRAME_SECONDS
from asr.vad.windows import Window

logger = logging.getLogger(__name__)

# A chunk has this much speech, whatever else is being decoded.
CHUNK_SECONDS = 330
# Where there is little speech, a chunk ends all the same, as if this share had been speech.
SPARSE_SHARE = 0.25
# From this much speech on, it costs little to decode the first window alone, for early text.
OPENING_SECONDS = 120
SURE_SHARE = 0.9  # Of its speech in one language, for that text to stand
BLOCK_SAMPLES = 10 * SAMPLE_RATE


@dataclass
class Chunk:
    """The next few minutes of a job's speech. Until it is accepted, the job is as it was."""

    job: "BaseJob"
    requests: list[DecodingRequest]
    last: bool
    is_partial: bool = False  # Of an utterance that goes on, so that no fault is worth a retry
    is_opening: bool = False
    prior: LanguagePrior = field(default_factory=LanguagePrior)
    results: list[DecodingResult] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(request.window.seconds for request in self.requests)


@dataclass
class _Channel:
    """All of a recording or, in a call, one side of it."""

    speaker: str | None
    sample_count: int = 0
    reached: float = 0.0  # The end of its last segment


class BaseJob:
    """Makes segments and a transcript of the results of its chunks."""

    def __init__(self, model: SpeechModel, options: Options, index: int = 0) -> None:
        self.model, self.options, self.index = model, options, index
        self.prior = LanguagePrior()
        self.script = options.script
        self.segments: list[Segment] = []
        self.missing: list[Span] = []
        self.doubtful: list[Span] = []
        self.error: AsrError | None = None
        self._channels: list[_Channel] = []
        self._name = ""
        self._foreign: set[str | None] = set()  # The languages that have been warned of
        self._turns: SpeakerTurns | None = None
        self._held: list[Segment] = []  # Until the other channel has caught up with them

    @property
    def seconds_read(self) -> float:
        return max((channel.sample_count for channel in self._channels), default=0) / SAMPLE_RATE

    def accept(self, chunk: Chunk) -> Update:
        """Take in the results of the next chunk."""
        self.prior = chunk.prior
        results = sorted(
            chunk.results, key=lambda result: result.request.window.without_overlap().start
        )
        spoken = (result.text for result in results if self._sets_script(result))
        self.script = self.script or chinese.script_of_text("".join(spoken))
        for result in results:
            self._add(result)
        for window in (request.window for request in chunk.requests if not request.exact):
            self.doubtful += [_span(window, frames) for frames in repeated_sound(window)]
        self._held.sort(key=lambda segment: segment.start)
        is_settled = chunk.last or len(self._channels) == 1
        settled = np.inf if is_settled else chunk.requests[-1].window.start
        segments = tuple(segment for segment in self._held if segment.start <= settled)
        self._held = self._held[len(segments) :]
        self.segments += segments
        if not chunk.last:
            return Update(self.index, chunk.requests[-1].window.end, segments)
        has_text = self.error is None or isinstance(self.error, DamagedAudioError)
        transcript = self._transcript() if has_text else None
        return Update(self.index, self.seconds_read, segments, transcript, self.error)

    def _add(self, result: DecodingResult) -> None:
        window, channel = result.request.window, self._channels[result.request.channel]
        if result.request.suspected_language:
            result = self._checked_language(result)
        for gap in find_gaps(result):
            self.missing.append(_span(window, gap))
        words = _unshared_words(
            timed_words(result.pieces, result.timing, window), window, channel.reached
        )
        if self.script and self._sets_script(result):
            words = _respelled(words, self.script)
        speakers: Sequence[str | None] = [channel.speaker] * len(words)
        if self._turns:
            speakers = self._turns.speakers_of(words)
        if translates_utterances(self.model, self.options) or self.options.n_best > 1:
            segments = self._whole_window(words, speakers, result)
        else:
            segments = [
                replace(segment_of(sentence, result.language), speaker=speaker)
                for speaker, run in groupby(zip(speakers, words, strict=True), lambda pair: pair[0])
                for sentence in sentences([word for _, word in run])
            ]
        for segment in segments:
            kept = segment.words if self.options.word_timestamps else ()
            self._held.append(replace(segment, words=kept, model=result.model.name))
            channel.reached = segment.end

    def _checked_language(self, result: DecodingResult) -> DecodingResult:
        """Speech in a language that the model lacks is reported, and is missing if that is sure."""
        request, is_known = result.request, result.language in result.model.tokenizer.languages
        if result.is_foreign or not is_known:
            if request.suspected_language not in self._foreign:
                self._foreign.add(code := request.suspected_language)
                logger.warning(
                    f"Warning: {self._name}: the speech at {request.window.start:.0f} s may be "
                    f"{LANGUAGE_NAMES.get(str(code), code)}, which this model does not know; "
                    "use the model auto, or a Whisper such as small"
                )
            if result.is_foreign and not (is_known or request.exact):
                return replace(result, pieces=(), timing=NO_TIMING)
            self.doubtful.append(_span(request.window, (0, len(request.window))))
        return result if is_known else replace(result, language=None)

    def _whole_window(
        self, words: list[Word], speakers: Sequence[str | None], result: DecodingResult
    ) -> list[Segment]:
        """One segment, for text whose parts cannot be matched with parts of the speech."""
        if not words:
            return []
        window, segment = result.request.window, segment_of(words, result.language)
        speech = _span(window.without_overlap(), window.without_overlap().speech_runs(np.inf)[0])
        texts = (
            result.model.tokenizer.decode(hypothesis.tokens) for hypothesis in result.hypotheses
        )
        if self.script and self._sets_script(result):
            texts = (chinese.in_script(text, self.script) for text in texts)
        alternatives: dict[str, Alternative] = {}  # Different tokens can spell one text.
        for text, hypothesis in zip(texts, result.hypotheses, strict=True):
            alternatives.setdefault(text, Alternative(text, hypothesis.score))
        whole = replace(
            segment,
            start=min(speech.start, segment.start),
            end=max(speech.end, segment.end),
            transcript=result.transcript,
            speaker=Counter(speakers).most_common(1)[0][0],
            alternatives=tuple(alternatives.values()) if self.options.n_best > 1 else (),
        )
        return [whole]

    def _sets_script(self, result: DecodingResult) -> bool:
        """Whether its text is to be put into one Chinese script."""
        if not result.model.mixes_scripts:  # It writes as its corpus does.
            return self.options.script is not None
        return self.options.task == "transcribe" and result.language in chinese.LANGUAGES

    def _transcript(self) -> Transcript:
        seconds: Counter[str | None] = Counter()
        for segment in self.segments:
            seconds.update({segment.language: segment.end - segment.start})
        language = max(seconds, key=seconds.__getitem__, default=self.options.language)
        doubtful = merged([*self.doubtful, *repeated_text(self.segments)])
        return Transcript(
            tuple(self.segments),
            language,
            self.seconds_read,
            tuple(self.missing),
            doubtful=doubtful,
            is_translation=self.options.task == "translate",
        )


class Job(BaseJob):
    """Reads its chunks from a source."""

    def __init__(
        self,
        model: SpeechModel,
        source: AudioSource,
        options: Options,
        *,
        exact: bool,
        index: int = 0,
        chunk_seconds: float = CHUNK_SECONDS,
        opening_seconds: float = math.inf,
        diarization: Diarization | None = None,
    ) -> None:
        """If it has `opening_seconds` of speech, its first window is a chunk by itself."""
        super().__init__(model, options, index)
        self.exact, self.chunk_seconds = exact, chunk_seconds
        self.is_read = False
        self._requests: Iterator[DecodingRequest] = self._plan(source, diarization)
        self._opening_seconds = opening_seconds

    def next_chunk(self) -> Chunk:
        requests, seconds, start = [], 0.0, self.seconds_read
        opening_seconds, self._opening_seconds = self._opening_seconds, math.inf
        for request in self._requests:
            requests.append(request)
            seconds += request.window.seconds
            if seconds >= opening_seconds:
                self._requests = chain(requests[1:], self._requests)
                return Chunk(self, requests[:1], last=False, is_opening=True)
            if max(seconds, (self.seconds_read - start) * SPARSE_SHARE) >= self.chunk_seconds:
                return Chunk(self, requests, last=False)
        self.is_read = True
        return Chunk(self, requests, last=True)

    def accept(self, chunk: Chunk) -> Update:
        """An opening goes back if the rest of the recording could overrule its language."""
        seconds = chunk.prior.seconds
        if chunk.is_opening and max(seconds.values(), default=0) < SURE_SHARE * seconds.total():
            self._requests = chain(chunk.requests, self._requests)
            return Update(self.index, 0.0)
        return super().accept(chunk)

    def _plan(
        self, source: AudioSource, diarization: Diarization | None
    ) -> Iterator[DecodingRequest]:
        """The first request for each window, in the order of their starts."""
        options = self.options
        try:
            recording = open_source(
                source, sample_rate=options.sample_rate, track=options.audio_track
            )
            self._name = str(recording)
            self._turns = diarization.of(recording) if diarization else None
            sides = [recording] if options.mix_channels else speaker_channels(recording)
        except AsrError as error:
            self.error = error
            return
        self._channels = [_Channel(name) for name in (CHANNEL_SPEAKERS if sides[1:] else [None])]
        plans = [
            plan_requests(self.model, self._read(side, index), options, index, exact=self.exact)
            for index, side in enumerate(sides)
        ]
        yield from heapq.merge(*plans, key=lambda request: request.window.start)

    def _read(self, source: AudioSource, channel: int) -> Iterator[Samples]:
        try:
            for block in stream_audio(source):
                for start in range(0, len(block), BLOCK_SAMPLES):  # An array may come all at once.
                    part = block[start : start + BLOCK_SAMPLES]
                    self._channels[channel].sample_count += len(part)
                    yield part
        except AudioError as error:
            self.error = error


class UtteranceJob(BaseJob):
    """One utterance of a live stream. It takes over the language, script and time of the last."""

    def __init__(
        self, model: SpeechModel, options: Options, previous: "UtteranceJob | None"
    ) -> None:
        super().__init__(model, options)
        self._name, self._channels = "the stream", [_Channel(None)]
        if previous:
            self.prior, self._foreign = previous.prior, previous._foreign
            self.script = options.script or previous.script
            self._channels[0].reached = previous._channels[0].reached


def _span(window: Window, frames: Sequence[int]) -> Span:
    return Span(*window.times(np.multiply(frames, FRAME_SECONDS)).round(3).tolist())


def _unshared_words(words: list[Word], window: Window, reached: float) -> list[Word]:
    """The words with times in the recording, but not those that a neighbour writes."""
    if window.shared[1]:
        cut = window.seconds - window.shared[1] * FRAME_SECONDS
        words = [word for word in words if word.start < cut]
    offsets = np.array([(word.start, word.end) for word in words]).reshape(-1, 2)
    times = np.floor(window.times(offsets) * 1000) / 1000
    return [
        replace(word, start=max(start, reached), end=max(end, reached))
        for word, (start, end) in zip(words, times.tolist(), strict=True)
        if not window.shared[0] or (start + end) / 2 > reached
    ]


def _respelled(words: list[Word], script: chinese.Script) -> list[Word]:
    text = chinese.in_script("".join(word.word for word in words), script)
    ends = [0, *accumulate(len(word.word) for word in words[:-1]), len(text)]
    spans = zip(words, pairwise(ends), strict=False)
    return [replace(word, word=new) for word, (start, end) in spans if (new := text[start:end])]
