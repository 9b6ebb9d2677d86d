"""A loaded model, and the way from recordings to transcripts."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from asr import hardware
from asr.audio import SAMPLE_RATE, AudioSource, open_source, read_audio
from asr.backends.cuda import without_tf32
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.hub import BY_LANGUAGE, DEFAULT_MODEL, SHORT_NAMES, find_model
from asr.families.loading import read_model
from asr.transcription.batching import in_batches
from asr.transcription.chunking import SHORTEST_SECONDS
from asr.transcription.decoding import DecodingRequest, DecodingResult, decode
from asr.transcription.fallback import fall_back
from asr.transcription.jobs import OPENING_SECONDS, Chunk, Job
from asr.transcription.languages import split_by_language
from asr.transcription.live import LiveSession, PartialSeconds
from asr.transcription.options import Options, resolve_options, shows_options, takes_options
from asr.transcription.routing import Router
from asr.transcription.speakers import Diarization
from asr.transcription.transcript import Segment, Transcript, Update
from asr.workers import Workers, on_idle_cores

# This much speech is gathered before decoding. More makes better batches and takes more memory.
POOL_SECONDS = {"cpu": 900, "cuda": 3600, "mps": 900}
# So many chunks of a long recording count as that much, however little speech they have.
POOL_CHUNKS = {"cpu": 2, "cuda": 8, "mps": 2}

Precision = Literal["auto", "float32"]


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    device: str | torch.device | None = None,
    threads: int | None = None,
    precision: Precision = "auto",
    exact: bool = False,
) -> "Recognizer":
    """Load a checkpoint, a published model's folder, a Hugging Face id or a name such as "base".

    "auto" gives each language to the best model for it, which is loaded when it is first needed.
    `threads` hold while this model works. `precision="float32"` rounds nothing, and changes nothing
    else. `exact` selects the reference path: float32, full windows and no second try at a clip.
    """
    if precision not in ("auto", "float32"):
        raise AsrError(f"precision must be auto or float32, not {precision!r}")
    device = hardware.choose_device(device)
    may_round = precision == "auto" and not exact

    def ready(folder: Path) -> SpeechModel:
        stored = read_model(folder, may_round=may_round and device.type == "cpu")
        return stored.for_inference(device, may_round=may_round, exact=exact)

    def chosen(name: str) -> SpeechModel:
        return replace(ready(find_model(SHORT_NAMES[name])), name=name)

    with hardware.using_threads(threads):
        if model == BY_LANGUAGE and not Path(model, "config.json").exists():
            router = Router(chosen)
            return Recognizer(router.identifier, exact, threads, precision, model, router)
        loaded = ready(folder := find_model(model))
    identifying = Router(chosen, only=loaded) if loaded.needs_identifier else None
    return Recognizer(loaded, exact, threads, precision, folder, identifying)


@dataclass(eq=False, repr=False)
class Recognizer:
    """What `asr.load` returns.

    A source is a path, an array or tensor of samples, a file's bytes, a file object or a Hugging
    Face audio dict.
    """

    model: SpeechModel  # Under "auto", the one that identifies languages
    exact: bool = False
    threads: int | None = None
    precision: Precision = "auto"
    folder: str | os.PathLike[str] = DEFAULT_MODEL
    router: Router | None = None

    @takes_options(Options)
    def transcribe(self, source: AudioSource, **options: Any) -> Transcript:
        """Write down, or translate, what is said in a recording of any length."""
        return self.transcribe_all([source], **options)[0]

    @takes_options(Options)
    def transcribe_all(self, sources: Iterable[AudioSource], **options: Any) -> list[Transcript]:
        """Transcripts in the order of the sources. Raises at the first that cannot be read."""
        transcripts = []
        for result in self.transcribe_each(sources, **options):
            if isinstance(result, AsrError):
                raise result
            transcripts.append(result)
        return transcripts

    @takes_options(Options)
    def transcribe_each(
        self, sources: Iterable[AudioSource], **options: Any
    ) -> Iterator[Transcript | AsrError]:
        """For each source in order, as it is finished, its transcript or why it has none."""
        results = (update.error or update.transcript for update in self.stream(sources, **options))
        return (result for result in results if result is not None)

    @takes_options(Options)
    def segments(self, source: AudioSource, **options: Any) -> Iterator[Segment]:
        """Each segment as it is finished. A damaged file raises after all that could be read."""
        for update in self.stream([source], **options):
            yield from update.segments
            if update.error:
                raise update.error

    @takes_options(Options)
    def stream(self, sources: Iterable[AudioSource], **options: Any) -> Iterator[Update]:
        """Updates on each source in order, a few minutes of speech at a time."""
        if isinstance(sources, str | os.PathLike | bytes):
            raise AsrError("expected a list of sources; for a single one, call transcribe")
        resolved, diarization = resolve_options(self.model, options), None
        if resolved.speakers is not None:
            is_for_one = isinstance(sources, Sized) and len(sources) == 1
            diarization = Diarization(resolved.speakers, is_for_one=is_for_one)
        return self._updates(sources, resolved, diarization)

    @shows_options
    def listen(self, *, partial_seconds: PartialSeconds = "auto", **options: Any) -> LiveSession:
        """A session that is fed samples as they come, and gives text while it is spoken.

        Partial text comes every `partial_seconds`: by default 0.32 from a streaming model and 1
        from any other, and with None never. An utterance ends at a pause of `vad_min_silence`,
        which is here 0.7 by default.
        """
        resolved = resolve_options(self.model, options)
        session = LiveSession(self, resolved, partial_seconds)
        self.preload(resolved)
        return session

    def preload(self, options: Options) -> None:
        """Load the model likeliest to be needed, which would hold the first speech up."""
        with self.running():
            self.writer(options.language or "en", options.task)

    def encode(self, source: AudioSource, *, sample_rate: int | None = None) -> Tensor:
        """The encoder's output, (frames, width) in float32, with a frame every `frame_seconds`.

        A recording longer than the model's window is encoded one window after another.
        """
        model, samples = self.writer(), read_audio(open_source(source, sample_rate=sample_rate))
        step = int(model.window_seconds * SAMPLE_RATE) // model.frame_length * model.frame_length
        outputs = [torch.zeros(0, model.network.config.width, device=model.device)]
        for clip in np.split(samples, range(step, len(samples), step)):
            if len(clip) >= SHORTEST_SECONDS * SAMPLE_RATE:
                with self.running():
                    features = model.features([clip], ["full" if self.exact else "sampled"])
                    output = model.encode(features, keeps_output=True).output
                assert output is not None
                outputs.append(output[0, : -(-len(clip) // model.frame_length)].float())
        return torch.cat(outputs)

    @property
    def frame_seconds(self) -> float:
        return self.writer().frame_seconds

    def writer(self, language: str | None = None, task: str = "transcribe") -> SpeechModel:
        """The model that writes this language."""
        return (
            self.router.writer(language, task) if self.router else self.model.for_language(language)
        )

    def knows_language(self, name: str) -> bool:
        try:
            self.model.tokenizer.language_code(name)
        except AsrError:
            return False
        return True

    @contextmanager
    def running(self) -> Iterator[None]:
        """torch's settings for this model. Nothing may be yielded to a caller from within."""
        is_precise = self.model.device.type == "cuda" and self.model.network.dtype == torch.float32
        with hardware.using_threads(self.threads), without_tf32() if is_precise else nullcontext():
            yield

    def decode_with_fallback(self, chunks: Sequence[Chunk]) -> None:
        """Fill in their results. Those of any jobs share batches, if they share their weights."""
        priors = {chunk.job: deepcopy(chunk.job.prior) for chunk in chunks}
        for chunk in chunks:
            chunk.prior, chunk.results = priors[chunk.job], []
        with self.running():
            by_model: dict[int, tuple[SpeechModel, list[tuple[Chunk, DecodingRequest]]]] = {}
            for chunk, requests in zip(chunks, self._routed(chunks), strict=True):
                for request in requests:
                    model = self.writer(request.options.language, request.options.task)
                    by_model.setdefault(id(model), (model, []))[1].append((chunk, request))
            for model, waiting in by_model.values():
                _decode(model, waiting)
            if self.router and (waiting := _take_back(self.router, chunks)):
                _decode(self.writer(), waiting)

    def _routed(self, chunks: Sequence[Chunk]) -> list[list[DecodingRequest]]:
        """Each chunk's requests, with their languages if those decide the model."""
        if self.router is None:
            return [chunk.requests for chunk in chunks]
        requests = [request for chunk in chunks for request in chunk.requests]
        priors = [chunk.prior for chunk in chunks for _ in chunk.requests]
        parts = iter(self.router.identified(requests, priors))
        return [
            self.router.joined([part for _ in chunk.requests for part in next(parts)])
            for chunk in chunks
        ]

    def _updates(
        self, sources: Iterable[AudioSource], options: Options, diarization: Diarization | None
    ) -> Iterator[Update]:
        pool: list[Chunk] = []
        kind, fill = self.model.device.type, 0.0
        for chunk in self._chunks(sources, options, diarization):
            pool.append(chunk)
            fill += chunk.seconds / POOL_SECONDS[kind] if chunk.last else 1 / POOL_CHUNKS[kind]
            if fill >= 1 or chunk.is_opening:
                yield from self._decoded(pool)
                pool, fill = [], 0.0
        yield from self._decoded(pool)

    def _chunks(
        self, sources: Iterable[AudioSource], options: Options, diarization: Diarization | None
    ) -> Iterator[Chunk]:
        """Workers begin on a list's next sources. An iterator's are taken as they fall due."""
        jobs = (
            Job(
                self.model,
                source,
                options,
                exact=self.exact,
                index=index,
                opening_seconds=math.inf if index else OPENING_SECONDS,
                diarization=diarization,
            )
            for index, source in enumerate(sources)
        )

        def read(job: Job) -> Chunk:
            with self.running(), on_idle_cores():
                return job.next_chunk()

        with self.running():
            workers = Workers(torch.device("cpu"), len(sources) if isinstance(sources, list) else 1)
        begun: Iterable[tuple[Job, Chunk]] = ((job, read(job)) for job in jobs)
        if workers.count > 1:
            begun = workers.ahead(lambda job: (job, job.next_chunk()), jobs, 2 * workers.count)
        for job, chunk in begun:
            yield chunk
            while not job.is_read:
                yield read(job)

    def _decoded(self, chunks: Sequence[Chunk]) -> list[Update]:
        self.decode_with_fallback(chunks)
        return [chunk.job.accept(chunk) for chunk in chunks]

    def __reduce__(self) -> tuple[Any, ...]:
        """Packed weights cannot be pickled, so another process loads the model for itself."""
        return _load_once, (
            self.folder,
            self.model.device,
            self.threads,
            self.precision,
            self.exact,
        )


def _decode(model: SpeechModel, waiting: list[tuple[Chunk, DecodingRequest]]) -> None:
    """Add to the chunks' results, in shared batches, until none needs another try."""
    while waiting:
        owners, requests = map(list, zip(*waiting, strict=True))
        results = list(zip(owners, in_batches(decode, model, requests), strict=True))
        for chunk, result in results:
            chunk.prior.count_result(result)
        splits = split_by_language(model, [(result, chunk.prior) for chunk, result in results])
        waiting = []
        for (chunk, result), parts in zip(results, splits, strict=True):
            for part in parts or _next_steps(model, result, chunk):
                if isinstance(part, DecodingResult):
                    chunk.results.append(part)
                else:
                    waiting.append((chunk, part))


def _next_steps(
    model: SpeechModel, result: DecodingResult, chunk: Chunk
) -> Sequence[DecodingResult | DecodingRequest]:
    """A partial result is decoded again only if it is in the wrong language."""
    parts = fall_back(model, result, chunk.prior)
    is_retried = any(
        isinstance(part, DecodingRequest) and part.options.language == result.language
        for part in parts
    )
    return [result] if chunk.is_partial and is_retried else parts


def _take_back(router: Router, chunks: Sequence[Chunk]) -> list[tuple[Chunk, DecodingRequest]]:
    """Remove the results that the general model is to write again."""
    waiting = []
    for chunk in chunks:
        results, chunk.results = chunk.results, []
        for result in results:
            if request := router.handed_over(result):
                waiting.append((chunk, request))
            else:
                chunk.results.append(result)
    return waiting


@lru_cache(maxsize=1)
def _load_once(
    folder: str | Path, device: torch.device, threads: int | None, precision: Precision, exact: bool
) -> Recognizer:
    return load(folder, device=device, threads=threads, precision=precision, exact=exact)
