"""What every family of models offers. Other code asks a model these things, never which it is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor

from asr import atomic, hardware
from asr.audio import SAMPLE_RATE, Samples
from asr.errors import AsrError
from asr.features import FrontEnd
from asr.model.network import Network
from asr.model.packing import pack_linears
from asr.model.padding import FrameSample, Padding
from asr.model.state import DecoderState, Memory
from asr.model.sublayers import fold_norms
from asr.text.chinese import Script
from asr.text.ngram import NgramModel
from asr.text.tokenizer import Task, Tokenizer
from asr.workers import Workers

if TYPE_CHECKING:
    from asr.families.training import FineTuning, ModelSettings

# How much of the silence to keep, for a model that learned on padded windows: all of it, enough
# to write the text, or enough to tell the language. Other models read a clip as it is.
PaddingMode = Literal["full", "sampled", "least"]

# This many frames are encoded at a time. On a CPU that keeps a layer's activations in the cache.
ENCODER_FRAMES = {"cpu": 1250, "cuda": 100_000, "mps": 12_000}
# Wide layers run nearly as fast on a quarter of that, which is better than more padding than this.
LEAST_FILL = 0.92
TASKS_FOR_A_WORKER = 2  # With fewer, some would stand idle for much of the time.


class Features(NamedTuple):
    """A batch as the front end extracts it."""

    frames: Tensor  # (batch, frames, features), not yet normalized
    lengths: Tensor
    sample: FrameSample | None = None


class Encoded(NamedTuple):
    """What the heads read of a batch."""

    lengths: Tensor  # In the encoder's frames
    state: DecoderState | None  # The decoder's, before any token
    output: Tensor | None  # (batch, frames, width), unless only the decoder reads it


@dataclass(frozen=True)
class SpeechModel:
    """A network with all that it needs to run. Each family is a subclass."""

    front_end: FrontEnd
    network: Network
    tokenizer: Tokenizer
    window_seconds: float  # The most audio that it reads at once
    language: str | None = None  # Its only language, if that is known
    task: Task = "transcribe"  # What it does unless asked otherwise
    ctc_transcribes: bool = True  # Whether the CTC head learned what is said
    # The (layer, head) pairs whose cross-attention follows the speech, if they are known
    alignment_heads: tuple[tuple[int, int], ...] = ()
    # The Chinese script of its corpus, if it was taught one but is able to write the other too
    script: Script | None = None
    name: str | None = None  # If it was chosen for the user
    language_model: NgramModel | None = None  # Of the characters that it writes for its own task
    # Fields of `SearchOptions` for its own task, as they were chosen on validation rows
    tuned_search: Mapping[str, float] = field(default_factory=dict)
    ctc_translates: bool = False  # Whether the CTC head has a say in a translation
    translator: "SpeechModel | None" = None  # In a cascade, what translates this one's transcripts

    # Whether it learned from single utterances, so that a long recording must be cut into those
    reads_utterances: ClassVar[bool] = False

    @property
    def device(self) -> torch.device:
        return self.network.encoder.like.device

    @property
    def frame_length(self) -> int:
        """Samples for each of the encoder's frames."""
        return self.front_end.hop_length * self.network.encoder.factor

    @property
    def frame_seconds(self) -> float:
        return self.frame_length / SAMPLE_RATE

    @property
    def quick_window_seconds(self) -> float:
        """The length to which the default path cuts a long recording."""
        return self.window_seconds

    @property
    def mixes_scripts(self) -> bool:
        """Whether its Chinese drifts between Traditional and Simplified."""
        return False

    @property
    def translation_language(self) -> str | None:
        """What it translates into, if that is known."""
        return None

    @property
    def needs_identifier(self) -> bool:
        """Whether it knows only some languages, and can neither name one nor be told one."""
        tokenizer = self.tokenizer
        return bool(tokenizer.languages) and not (tokenizer.language_tokens or self.language)

    def ctc_writes(self, task: str) -> bool:
        has_learned = self.ctc_transcribes if task == "transcribe" else self.ctc_translates
        return self.network.ctc_head is not None and has_learned

    def streams(self, task: str) -> bool:
        """Whether it can write this text a chunk at a time."""
        has_head = self.ctc_writes(task) or (task == self.task and bool(self.network.transducer))
        is_direct = self.translator is None or task == "transcribe"
        return self.network.config.streaming and has_head and is_direct

    def for_task(self, task: Task) -> "SpeechModel":
        """Of a cascade, the part that writes this text."""
        if self.translator is None:
            return self
        return self.translator if task == "translate" else replace(self, task=task, translator=None)

    def search_defaults(self, task: Task) -> Mapping[str, Any]:
        """Fields of `SearchOptions`. Refuses a task that the model cannot do."""
        if task != self.task:
            raise AsrError(f"this model was trained to {self.task} and cannot {task}")
        return {"ctc_weight": float(self.network.decoder is None and self.ctc_writes(task))}

    def for_language(self, language: str | None) -> Self:
        """The model that writes this language, for a family with weights of its own for each."""
        return self

    def padded_length(self, sample_count: int, mode: PaddingMode) -> int:
        """The samples that the encoder reads for a clip of this many."""
        return sample_count

    def features(self, clips: Sequence[Samples], modes: Sequence[PaddingMode]) -> Features:
        return Features(*self.front_end.extract(clips))

    def token_limits(self, encoder_frames: Tensor, prompt_length: int) -> Tensor:
        """Text ends with the decoder's position table or else at one token a CTC frame."""
        config = self.network.config
        if config.decoder_positions:
            return torch.full_like(encoder_frames, config.decoder_positions - prompt_length)
        return encoder_frames * max(1, config.ctc_outputs) + 1

    @torch.inference_mode()
    def encode(self, features: Features, *, keeps_output: bool = False) -> Encoded:
        """A few rows at a time. Only the decoder's memory is kept whole, if only that is read."""
        frames, lengths, sample = features
        encoder, decoder, config = self.network.encoder, self.network.decoder, self.network.config
        counts, like = encoder.output_lengths(lengths), encoder.like
        batch, longest = len(frames), int(counts.max())
        state = output = None
        if decoder is not None:
            shape = batch, config.heads, longest, config.width // config.heads
            memory = [
                Memory.empty(shape, like, rounded=decoder.rounds_memory) for _ in decoder.blocks
            ]
            bias = Padding(counts, memory[0].new_empty((batch, longest)), sample).bias
            state = DecoderState(memory, bias, list(range(batch)))
        if keeps_output or decoder is None or self.network.ctc_head is not None:
            output = like.new_zeros(batch, longest, config.width)

        @torch.inference_mode()
        def encode_rows(rows: slice) -> None:
            given, most = frames[rows, : int(lengths[rows].max())], int(counts[rows].max())
            rows_sample = sample and FrameSample(*(part[rows, :most] for part in sample))
            encoded, _ = encoder(
                self.front_end.normalize(given, lengths[rows]), lengths[rows], rows_sample
            )
            if decoder is not None and state is not None:
                for layer, part in zip(state.memory, decoder.memories(encoded), strict=True):
                    layer.fill(rows, part, counts[rows])
            if output is not None:
                output[rows, : encoded.shape[1]] = encoded

        most = ENCODER_FRAMES[self.device.type]
        tasks = list(_micro_batches(counts.tolist(), most if config.is_narrow else most // 4, most))
        Workers(self.device, len(tasks) // TASKS_FOR_A_WORKER).map(encode_rows, tasks)
        return Encoded(counts, state, output)

    def for_inference(self, device: torch.device, *, may_round: bool, exact: bool) -> Self:
        """The model, ready to run. Its network is changed in place, and may no longer be saved."""
        if self.translator is not None:
            self.translator.for_inference(device, may_round=may_round, exact=exact)
        self.front_end.place(device, may_round=may_round)
        network = self.network.requires_grad_(False)
        fold_norms(network)
        dtype = hardware.inference_dtype(device) if may_round else torch.float32
        if may_round and device.type == "cpu":
            if network.config.is_narrow:  # Its attention then needs no kernel compiled for a shape.
                dtype = torch.float32
            pack_linears(network, dtype)
        network.to(device, dtype)
        if may_round and device.type == "cpu":
            for tensor in chain(network.parameters(), network.buffers()):
                tensor.data = tensor.clone()  # It lets go of the file that it was mapped from.
        return self

    def fine_tuning(self, settings: "ModelSettings") -> "FineTuning":
        """How a training run with these settings starts from this model."""
        raise AsrError(
            f"{settings.start_from}: only the lower layers of this kind of model can be kept; "
            "leave out --keep-decoder and keep_encoder"
        )

    def save(self, folder: Path) -> None:
        """Each file is replaced whole, and within a training run only the weights change."""
        raise NotImplementedError

    def save_frozen(self, folder: Path) -> None:
        """Write any further files that a checkpoint needs, and that training never changes."""

    def export(self, folder: Path, dtype: torch.dtype) -> None:
        """Write it in a layout that other runtimes read."""
        raise AsrError(
            "no other runtime reads this kind of model; only a Whisper that was trained with "
            "--keep-decoder can be exported"
        )


def save_tensors(
    tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    separate = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
    with atomic.replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(separate, metadata))


def _micro_batches(counts: list[int], least_frames: int, most_frames: int) -> Iterator[slice]:
    """Rows that have at most so many frames when they are padded to one length.

    Once they have the least, they are joined only by rows that need little padding.
    """
    start = longest = 0
    for row, count in enumerate(counts):
        is_full = (row - start + 1) * max(longest, count) > most_frames
        has_enough = (row - start) * longest >= least_frames
        if row > start and (is_full or (has_enough and count < LEAST_FILL * longest)):
            yield slice(start, row)
            start, longest = row, 0
        longest = max(longest, count)
    yield slice(start, len(counts))
