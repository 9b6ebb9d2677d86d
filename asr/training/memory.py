"""What fits in a device's memory: whether the model does, and how much audio beside it."""

import math

import psutil
import torch
from torch import Tensor

from asr import limits
from asr.audio import SAMPLE_RATE
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.training import Example, FineTuning
from asr.hardware import free_gpu_bytes
from asr.model.empty import without_weights
from asr.model.network import Network
from asr.training.config import TrainingConfig
from asr.training.loader import TrainingSet
from asr.training.loss import joint_loss

# The least that a trained parameter takes: itself and its gradient in half precision, and in
# float32 the optimizer's copy, gradient, momentum and average, and the model that is validated.
BYTES_PER_PARAMETER = 2 * 2 + 5 * 4
# If they would take more than this share of the memory, adapters of this rank are trained instead.
WEIGHTS_SHARE, LORA_RANK = 0.7, 32
# The backward pass and the allocator's slack need this multiple of what the forward pass keeps.
HEADROOM = 2.5
# Past this, a CPU gains nothing from a larger micro-batch, whose activations fall out of its cache.
CPU_MICRO_BATCH_SECONDS, CPU_MICRO_BATCH_FRAMES = 64.0, 1600


def check_model_size(config: TrainingConfig, device: torch.device) -> None:
    """Refuse a new model that cannot be trained here, before any memory goes to it."""
    with without_weights():
        network = Network(config.model, config.features.mels, vocabulary_size=1)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    advice = "choose a smaller size, model.width or number of layers"
    if parameters > limits.MODEL_PARAMETERS:
        raise AsrError(
            f"this model would have {parameters:,} parameters, and the limit is "
            f"{limits.MODEL_PARAMETERS:,}; {advice}"
        )
    needed, present = parameters * BYTES_PER_PARAMETER, _total_bytes(device)
    if needed > present:
        raise AsrError(
            f"training {parameters:,} parameters takes over {needed / 1e9:.1f} GB, and {device} "
            f"has {present / 1e9:.1f} GB of memory; {advice}"
        )


def fitting_lora_rank(fine_tuning: FineTuning | None, device: torch.device) -> int:
    """0 if the device can train every weight, or if this model takes no adapters."""
    if fine_tuning is None or fine_tuning.source is None or fine_tuning.lora_defaults is None:
        return 0
    parameters = sum(parameter.numel() for parameter in fine_tuning.source.network.parameters())
    fits = parameters * BYTES_PER_PARAMETER < WEIGHTS_SHARE * _total_bytes(device)
    return 0 if fits else LORA_RANK


def fit_micro_batch_seconds(model: SpeechModel, data: TrainingSet, device: torch.device) -> float:
    """Measured on the costliest utterances, so that a lack of memory shows at the start."""
    bytes_per_second = 1.0
    for example in data.costliest():
        try:
            bytes_per_second = max(
                bytes_per_second, _kept_bytes_per_second(model, data, example, device)
            )
        except torch.OutOfMemoryError as error:
            utterance = data.utterances[example.placements[0].row]
            raise AsrError(
                f"{utterance.origin}: {utterance.duration:.0f} s of audio do not fit in the memory "
                f"of {device}; lower max_utterance_seconds or choose a smaller size"
            ) from error
    seconds = _free_bytes(device) / (HEADROOM * bytes_per_second)
    if device.type == "cpu":
        seconds = min(
            seconds, max(CPU_MICRO_BATCH_SECONDS, CPU_MICRO_BATCH_FRAMES * model.frame_seconds)
        )
    # A power of two seldom moves with the memory that happens to be free, nor does a resumed run.
    return 2.0 ** math.floor(math.log2(seconds))


def _kept_bytes_per_second(
    model: SpeechModel, data: TrainingSet, example: Example, device: torch.device
) -> float:
    batch, _ = data.load([example])
    if batch is None:
        return 0.0
    weights = {weight.untyped_storage().data_ptr() for weight in model.network.parameters()}
    kept: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            kept[storage.data_ptr()] = min(storage.nbytes(), 3 * tensor.nbytes)
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        loss = joint_loss(model.network, model.front_end, batch.to(device), data.config)
    loss.backward()
    model.network.zero_grad()
    return sum(kept.values()) / (batch.frames.shape[1] * model.front_end.hop_length / SAMPLE_RATE)


def _free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return int(psutil.virtual_memory().available)
    return free_gpu_bytes(device)


def _total_bytes(device: torch.device) -> int:
    if device.type != "cuda":  # Apple's GPU shares the CPU's memory.
        return int(psutil.virtual_memory().total)
    return int(torch.cuda.get_device_properties(device).total_memory)
