"""What Whisper does in its own way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from asr import hardware
from asr.audio import Samples
from asr.families.base import Features, PaddingMode, SpeechModel
from asr.families.whisper.padding import SampledSilence, find_sinks, sinks_file
from asr.families.whisper.tokenizer import WhisperTokenizer
from asr.features import LogMel
from asr.model.lora import merged_weights
from asr.model.network import Network
from asr.text.tokenizer import Task

if TYPE_CHECKING:
    from asr.families.training import FineTuning, ModelSettings

# Attention costs more for each second the longer a window is, and Whisper skips more in long ones.
QUICK_WINDOW_SECONDS = 20


@dataclass(frozen=True)
class WhisperModel(SpeechModel):
    front_end: LogMel
    tokenizer: WhisperTokenizer
    silence: SampledSilence | None = None  # Without it, every window is padded in full.
    unadapted: Mapping[str, Tensor] | None = None  # Its weights, if its network has adapters

    @property
    def quick_window_seconds(self) -> float:
        return min(QUICK_WINDOW_SECONDS, self.window_seconds)

    @property
    def mixes_scripts(self) -> bool:
        return self.script is None

    @property
    def translation_language(self) -> str | None:
        """One that was trained here to translate does not record into what."""
        return "en" if self.tokenizer.tuning.task == "transcribe" else None

    def search_defaults(self, task: Task) -> Mapping[str, Any]:
        """A beam favours short text unless scores are averaged by length."""
        return {"length_penalty": 1.0}

    def padded_length(self, sample_count: int, mode: PaddingMode) -> int:
        frames = self.network.config.encoder_positions
        if self.silence:
            frames = self.silence.padded_frames(sample_count / self.frame_length, mode)
        return frames * self.frame_length

    def features(self, clips: Sequence[Samples], modes: Sequence[PaddingMode]) -> Features:
        pairs = zip(clips, modes, strict=True)
        padded = [
            np.pad(clip, (0, self.padded_length(len(clip), mode) - len(clip)))
            for clip, mode in pairs
        ]
        sample = None
        if self.silence and set(modes) != {"full"}:
            sample = self.silence.sample([len(clip) / self.frame_length for clip in clips], modes)
        return Features(*self.front_end.extract(padded), sample)

    def for_inference(self, device: torch.device, *, may_round: bool, exact: bool) -> Self:
        dtype = hardware.inference_dtype(device) if may_round else torch.float32
        file = None if exact else sinks_file(self.network, f"{dtype} {may_round}")
        model = super().for_inference(device, may_round=may_round, exact=exact)
        if file is None:
            return model
        return replace(model, silence=SampledSilence(self.network.config, find_sinks(model, file)))

    def fine_tuning(self, settings: "ModelSettings") -> "FineTuning":
        from asr.families.whisper.training import fine_tuning  # It needs this module.

        return fine_tuning(self, settings.keep_decoder)

    def save(self, folder: Path) -> None:
        self.export(folder, torch.float32)

    def export(self, folder: Path, dtype: torch.dtype) -> None:
        from asr.families.whisper.export import save_whisper  # It needs this module.

        network = self.network
        if self.unadapted is not None:
            weights = merged_weights(network, self.unadapted)
            network = Network.from_weights(network.config, self.front_end.size, weights)
        save_whisper(replace(self, network=network), folder, dtype)
