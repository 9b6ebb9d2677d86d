"""Live transcription, with any model.

A pause ends an utterance, which is then decoded as a window of a recording would be. Until then a
streaming model writes a chunk at a time. Any other decodes the utterance again and again, and the
words on which two passes agree are shown (local agreement).
"""

import logging
import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from rapidfuzz.distance import Levenshtein, Prefix

from asr.audio import SAMPLE_RATE
from asr.audio.live import BlockConverter, LiveBlock
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.text.normalize import without_punctuation
from asr.text.words import split_words
from asr.transcription.chunking import plan_utterance, vad_options
from asr.transcription.jobs import Chunk, UtteranceJob
from asr.transcription.languages import TELLING_SECONDS
from asr.transcription.options import Options
from asr.transcription.streaming import Stream, advance
from asr.transcription.transcript import Segment, Span, Update
from asr.vad.endpointing import Endpointer
from asr.vad.frames import frames_in
from asr.vad.options import LIVE_VAD
from asr.vad.windows import WORD_FRAMES, Window

if TYPE_CHECKING:
    from asr.transcription.recognizer import Recognizer

logger = logging.getLogger(__name__)

# Between passes over an open utterance. Less shows words sooner, for more work.
PARTIAL_SECONDS = 1.0
CHUNK_SECONDS = 0.32  # The same for a streaming model, to which less means more errors
# Each pass reads all of the utterance, so its cost and the wait for final text grow with this.
LONGEST_UTTERANCE_SECONDS = 20
# A stream is behind from this lag on, until it is back within half of it.
BEHIND_SECONDS = 5

PartialSeconds = float | Literal["auto"] | None


@dataclass(frozen=True)
class LiveUpdate:
    """The text of one utterance. It replaces any partial update before it.

    Times are seconds from the start of the stream.
    """

    text: str
    start: float
    end: float
    is_final: bool
    # Only a final update has these, which are as in a `Transcript`.
    segments: tuple[Segment, ...] = ()
    missing: tuple[Span, ...] = ()
    doubtful: tuple[Span, ...] = ()


class LiveSession:
    """What `Recognizer.listen` returns. It decodes on the caller's thread, and keeps no text."""

    def __init__(
        self, recognizer: "Recognizer", options: Options, partial_seconds: PartialSeconds
    ) -> None:
        for name in ("speakers", "audio_track"):
            if getattr(options, name) is not None:
                raise AsrError(f"{name} describes a file, and does not apply to a live stream")
        self._recognizer, self._options = recognizer, options
        self._converter = BlockConverter(options.sample_rate or SAMPLE_RATE)
        self._endpointer = endpointer_for(recognizer.model, options)
        self._decoder = UtteranceDecoder(recognizer, partial_seconds)
        self._ended: list[Window] = []  # These two lose nothing if a call is interrupted.
        self._updates: list[LiveUpdate] = []
        self._shows_partial = self._is_finished = False

    @property
    def lag_seconds(self) -> float:
        """How long the latest pass ended after its audio, had that come at the pace of speech."""
        return self._decoder.lag.seconds

    def feed(self, samples: LiveBlock) -> list[LiveUpdate]:
        """Take the next mono samples: floats from -1 to 1, int16, or the bytes of 16-bit PCM.

        Gives a final update for each utterance that ends in them, and at most one partial update.
        """
        if self._is_finished:
            raise AsrError("this session is finished; call listen again for another")
        with self._recognizer.running():
            self._ended += self._endpointer.feed(self._converter.convert(samples))
            return self._decode()

    def finish(self) -> list[LiveUpdate]:
        """End the stream, and give the final text of whatever was still being said."""
        with self._recognizer.running():
            if not self._is_finished:
                self._is_finished = True
                self._ended += self._endpointer.feed(self._converter.flush())
                self._ended += self._endpointer.flush()
            return self._decode()

    def _decode(self) -> list[LiveUpdate]:
        """One utterance at a time, since rounding could make text depend on its batch mates."""
        while self._ended:
            self._run(self._decoder.final_pass(self._ended[0], self._options))
            del self._ended[0]
        utterance = self._endpointer.open_utterance
        if utterance and (partial := self._decoder.partial_pass(utterance, self._options)):
            self._run(partial)
        updates, self._updates = self._updates, []
        return updates

    def _run(self, decoding: "DecodingPass") -> None:
        if isinstance(work := decoding.work, Stream):
            update = self._decoder.accept(decoding, advance([work])[0])
        else:
            self._recognizer.decode_with_fallback([work])
            update = self._decoder.accept(decoding, work.job.accept(work))
        if update and (update.text or update.missing or self._shows_partial):
            self._updates.append(update)
            self._shows_partial = not update.is_final
        if warning := self._decoder.lag.take_warning():
            logger.warning(f"Warning: {warning}")


def endpointer_for(model: SpeechModel, options: Options) -> Endpointer:
    longest_seconds = min(model.quick_window_seconds, LONGEST_UTTERANCE_SECONDS)
    return Endpointer(vad_options(options, LIVE_VAD), longest_seconds, keeps_all=not options.vad)


@dataclass(frozen=True)
class DecodingPass:
    window: Window
    work: Chunk | Stream
    started: float  # On the monotonic clock


class UtteranceDecoder:
    """Plans each pass over a stream's utterances, and makes an update of what comes of it.

    The caller has the work done in between, so that a server can batch those of many streams.
    """

    def __init__(self, recognizer: "Recognizer", partial_seconds: PartialSeconds) -> None:
        is_number = isinstance(partial_seconds, int | float) and 0 < partial_seconds < math.inf
        if partial_seconds not in (None, "auto") and not is_number:
            raise AsrError(
                f"partial_seconds must be a finite number above 0, or None, not {partial_seconds!r}"
            )
        self.lag = Lag()
        self._recognizer = recognizer
        self._is_quiet = partial_seconds is None
        self._seconds = partial_seconds if isinstance(partial_seconds, int | float) else None
        self._previous: UtteranceJob | None = None
        self._open = _OpenUtterance()

    def final_pass(self, utterance: Window, options: Options) -> DecodingPass:
        self._open = _OpenUtterance()
        return self._pass(utterance, options, is_partial=False)

    def streams(self, options: Options) -> bool:
        """Whether partial text comes a chunk at a time, which takes no time to plan."""
        return self._recognizer.model.streams(options.task)

    def partial_pass(self, utterance: Window, options: Options) -> DecodingPass | None:
        """The latest that is due. Any before it are skipped, which is how a stream catches up."""
        if self._is_quiet:
            return None
        if utterance.start != self._open.start:
            self._open = _OpenUtterance(utterance.start)
        if self.streams(options):
            return self._next_chunks(utterance, options)
        interval = max(1, frames_in(self._seconds or PARTIAL_SECONDS))
        frames = len(utterance) - len(utterance) % interval
        if frames <= self._open.frames:
            return None
        self._open.frames, window = frames, utterance[:frames]
        if not window.is_speech[-WORD_FRAMES:].any():
            return None  # The final pass may soon be due, and should not have to wait.
        has_prior = self._previous is not None and bool(self._previous.prior.seconds)
        is_guess = not (options.language or has_prior) and window.speech_seconds < TELLING_SECONDS
        if self._recognizer.router and is_guess:
            return None  # A wrong guess would load the model of another language.
        return self._pass(window, options, is_partial=True)

    def accept(self, decoding: DecodingPass, result: str | Update) -> LiveUpdate | None:
        """A final pass always gives an update, and a partial one if more words are stable."""
        window, work = decoding.window, decoding.work
        self.lag.count(window.end, time.monotonic() - decoding.started)
        if isinstance(work, Stream):
            assert isinstance(result, str)
            text, end = self._open.grown(result), window.start + work.position / SAMPLE_RATE
            return LiveUpdate(text, round(window.start, 3), round(end, 3), False) if text else None
        assert isinstance(result, Update) and result.transcript
        assert isinstance(work.job, UtteranceJob)
        transcript, segments = result.transcript, result.transcript.segments
        start = segments[0].start if segments else round(window.start, 3)
        end = segments[-1].end if segments else round(window.end, 3)
        if work.is_partial:
            text = self._open.stable_prefix(transcript.text)
            return LiveUpdate(text, start, end, is_final=False) if text else None
        self._previous = work.job
        return LiveUpdate(
            transcript.text, start, end, True, segments, transcript.missing, transcript.doubtful
        )

    def _next_chunks(self, utterance: Window, options: Options) -> DecodingPass | None:
        stream = self._open.stream = self._open.stream or Stream(
            self._recognizer.model, self._seconds or CHUNK_SECONDS, options.task
        )
        stream.samples = utterance.samples
        return DecodingPass(utterance, stream, time.monotonic()) if stream.has_chunk else None

    def _pass(self, window: Window, options: Options, *, is_partial: bool) -> DecodingPass:
        started, model = time.monotonic(), self._recognizer.model
        requests = plan_utterance(model, window, options, exact=self._recognizer.exact)
        job = UtteranceJob(model, options, self._previous)
        return DecodingPass(window, Chunk(job, requests, True, is_partial), started)


class Lag:
    """How far decoding is behind a speaker. Audio that comes faster than speech adds nothing."""

    def __init__(self) -> None:
        self.seconds = self._reached = 0.0
        self._is_behind = False

    def count(self, reached: float, busy_seconds: float) -> None:
        """A pass up to this time in the stream has taken so long."""
        gained, self._reached = max(0, reached - self._reached), max(reached, self._reached)
        self.seconds = max(0, self.seconds - gained) + busy_seconds

    def take_warning(self) -> str | None:
        """One for each time that it falls behind."""
        was_behind = self._is_behind
        self._is_behind = self.seconds > (BEHIND_SECONDS / 2 if was_behind else BEHIND_SECONDS)
        if was_behind or not self._is_behind:
            return None
        return (
            f"transcription is {self.seconds:.0f} s behind the speech; "
            "the audio is kept, and its text will come late"
        )


class _OpenUtterance:
    """The passes so far over one open utterance."""

    def __init__(self, start: float | None = None) -> None:
        self.start, self.frames = start, 0
        self.stream: Stream | None = None
        self._stable = ""
        self._unconfirmed: list[str] = []  # The last pass's words after those

    def grown(self, text: str) -> str:
        """A stream's text, if it is new. That needs no second pass to be stable."""
        shown, self._stable = self._stable, text
        return "" if text == shown else text

    def stable_prefix(self, text: str) -> str:
        """The stable text, if this pass and the last agree on how it goes on."""
        words = split_words(continuation(self._stable, text))
        count = Prefix.similarity(_plain(self._unconfirmed), _plain(words))
        self._unconfirmed = words[count:]
        self._stable += "".join(words[:count])
        return self._stable if count else ""


def continuation(shown: str, text: str) -> str:
    """What `text` adds to an earlier version of its opening, with any space between them."""
    if text.startswith(shown):  # Perhaps in the middle of a word
        return text.removeprefix(shown)
    words = split_words(text)
    old, new = _plain(split_words(shown)), _plain(words)
    counts = reversed(range(len(new) + 1))  # Of equals the longest, so a changed word comes once
    repeated = min(counts, key=lambda count: Levenshtein.distance(old, new[:count]))
    return "".join(words[repeated:])


def _plain(words: list[str]) -> list[str]:
    """Case and punctuation change with what follows."""
    return [without_punctuation(word).strip() for word in words]
