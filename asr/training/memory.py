"""How much audio one pass may hold on this device."""

import math

import psutil
import torch
from torch import Tensor

from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.features import FRAMES_PER_SECOND
from asr.hardware import free_gpu_bytes
from asr.training.examples import Example
from asr.training.feed import Feed
from asr.training.loss import joint_loss

# The backward pass and the allocator's slack need this multiple of what the forward pass keeps.
HEADROOM = 2.5
# Past this, a CPU gains nothing from a larger pass, whose activations only fall out of its cache.
CPU_PASS_SECONDS = 64.0


def fit_pass_seconds(model: SpeechModel, feed: Feed, device: torch.device) -> float:
    """Measured on the costliest utterances, so that a lack of memory shows at the start."""
    bytes_per_second = 1.0
    for example in feed.costliest():
        try:
            bytes_per_second = max(
                bytes_per_second, _kept_bytes_per_second(model, feed, example, device)
            )
        except torch.OutOfMemoryError as error:
            utterance = feed.utterances[example.readings[0].row]
            raise AsrError(
                f"{utterance.origin}: {utterance.duration:.0f} s of audio do not fit in the memory "
                f"of {device}; lower max_utterance_seconds or choose a smaller size"
            ) from error
    seconds = _free_bytes(device) / (HEADROOM * bytes_per_second)
    if device.type == "cpu":
        seconds = min(seconds, CPU_PASS_SECONDS)
    # A power of two seldom moves with the memory that happens to be free, nor does a resumed run.
    return 2.0 ** math.floor(math.log2(seconds))


def _kept_bytes_per_second(
    model: SpeechModel, feed: Feed, example: Example, device: torch.device
) -> float:
    batch, _ = feed.load([example])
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
        loss = joint_loss(model.network, model.front_end, batch.to(device), feed.config)
    loss.backward()
    model.network.zero_grad()
    return sum(kept.values()) / (batch.log_mel.shape[1] / FRAMES_PER_SECOND)


def _free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return int(psutil.virtual_memory().available)
    return free_gpu_bytes(device)
