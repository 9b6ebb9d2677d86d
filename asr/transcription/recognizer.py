"""A loaded model, and the way from recordings to transcripts."""

import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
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
from asr.families.hub import DEFAULT_MODEL, find_model
from asr.families.loading import read_model
from asr.transcription.batching import in_batches
from asr.transcription.chunking import SHORTEST_SECONDS
from asr.transcription.decoding import DecodingResult, decode
from asr.transcription.fallback import fall_back
from asr.transcription.jobs import Chunk, Job
from asr.transcription.languages import split_by_language
from asr.transcription.options import Options, resolve_options, takes_options
from asr.transcription.speakers import Diarization
from asr.transcription.transcript import Segment, Transcript, Update

# This much speech is gathered before decoding. More makes better batches and takes more memory.
POOL_SECONDS = {"cpu": 900, "cuda": 3600}
# So many chunks of a long recording count as that much, however little speech they have.
POOL_CHUNKS = {"cpu": 2, "cuda": 8}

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

    `threads` hold while this model works. `precision="float32"` rounds nothing, and changes nothing
    else. `exact` selects the reference path: float32, full windows and no second try at a clip.
    """
    if precision not in ("auto", "float32"):
        raise AsrError(f"precision must be auto or float32, not {precision!r}")
    device = hardware.choose_device(device)
    dtype = torch.float32 if exact or precision == "float32" else hardware.inference_dtype(device)
    with hardware.using_threads(threads):
        folder = find_model(model)
        loaded = read_model(folder).for_inference(device, dtype, exact=exact)
    return Recognizer(loaded, exact=exact, threads=threads, precision=precision, folder=folder)


@dataclass(eq=False, repr=False)
class Recognizer:
    """What `asr.load` returns.

    A source is a path, an array or tensor of samples, a file's bytes, a file object or a Hugging
    Face audio dict.
    """

    model: SpeechModel
    exact: bool = False
    threads: int | None = None
    precision: Precision = "auto"
    folder: Path | None = None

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

    def encode(self, source: AudioSource, *, sample_rate: int | None = None) -> Tensor:
        """The encoder's output, (frames, width) in float32, with a frame every `frame_seconds`.

        A recording longer than the model's window is encoded one window after another.
        """
        model, samples = self.model, read_audio(open_source(source, sample_rate=sample_rate))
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
        return self.model.frame_seconds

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
        with self.running():
            for model in {id(chunk.job.model): chunk.job.model for chunk in chunks}.values():
                _decode(model, [own for own in chunks if own.job.model is model])

    def _updates(
        self, sources: Iterable[AudioSource], options: Options, diarization: Diarization | None
    ) -> Iterator[Update]:
        pool: list[Chunk] = []
        kind, fill = self.model.device.type, 0.0
        for index, source in enumerate(sources):
            job = Job(
                self.model, source, options, exact=self.exact, index=index, diarization=diarization
            )
            while not job.is_read:
                with self.running():
                    pool.append(chunk := job.next_chunk())
                fill += chunk.seconds / POOL_SECONDS[kind] if chunk.last else 1 / POOL_CHUNKS[kind]
                if fill >= 1:
                    yield from self._decoded(pool)
                    pool, fill = [], 0.0
        yield from self._decoded(pool)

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


def _decode(model: SpeechModel, chunks: Sequence[Chunk]) -> None:
    """Fill in the chunks' results, in shared batches, until none needs another try."""
    priors = {chunk.job: deepcopy(chunk.job.prior) for chunk in chunks}
    for chunk in chunks:
        chunk.prior, chunk.results = priors[chunk.job], []
    waiting = [(chunk, request) for chunk in chunks for request in chunk.requests]
    while waiting:
        owners, requests = map(list, zip(*waiting, strict=True))
        results = list(zip(owners, in_batches(decode, model, requests), strict=True))
        for chunk, result in results:
            chunk.prior.count_result(result)
        splits = split_by_language(model, [(result, chunk.prior) for chunk, result in results])
        waiting = []
        for (chunk, result), parts in zip(results, splits, strict=True):
            for part in parts or fall_back(model, result, chunk.prior):
                if isinstance(part, DecodingResult):
                    chunk.results.append(part)
                else:
                    waiting.append((chunk, part))


@lru_cache(maxsize=1)
def _load_once(
    folder: Path, device: torch.device, threads: int | None, precision: Precision, exact: bool
) -> Recognizer:
    return load(folder, device=device, threads=threads, precision=precision, exact=exact)
