"""The operators of a training step that have a quicker private form."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.backends.probing import agrees, noise

CUDNN_LONGEST_TEXT = 255
BLANK = 0  # cuDNN knows no other.


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    if _has_foreach_copy():
        torch._foreach_copy_(targets, sources)
    else:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)


def summed_ctc_loss(
    log_probs: Tensor, labels: Tensor, frame_counts: Tensor, label_counts: Tensor
) -> Tensor:
    """For (frames, batch, vocabulary), labels end to end, and counts on the CPU.

    A clip with no room for its text has infinite loss, and counts as none.
    """
    if log_probs.is_mps:  # torch has no kernel for it there.
        loss_on_cpu = _plain_ctc_loss(log_probs.cpu(), labels.cpu(), frame_counts, label_counts)
        return loss_on_cpu.to(log_probs.device)
    fits_cudnn = log_probs.is_cuda and label_counts.max() <= CUDNN_LONGEST_TEXT
    loss = _cudnn_ctc_loss if fits_cudnn and _has_cudnn_ctc(log_probs.device) else _plain_ctc_loss
    return loss(log_probs, labels, frame_counts, label_counts)


def _plain_ctc_loss(log_probs: Tensor, labels: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
    return F.ctc_loss(log_probs, labels.long(), frames, counts, BLANK, "sum", zero_infinity=True)


def _cudnn_ctc_loss(log_probs: Tensor, labels: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
    """torch's own kernel waits for the GPU to copy the lengths, and cuDNN's does not."""
    frames, counts = (
        sizes.int().to(log_probs.device, non_blocking=True) for sizes in (frames, counts)
    )
    # It leaves the gradient of padding unset, which `where` has to stop.
    real = torch.arange(len(log_probs), device=log_probs.device)[:, None] < frames
    log_probs = log_probs.where(real[:, :, None], 0).contiguous()
    losses, _ = torch._cudnn_ctc_loss(
        log_probs, labels, frames, counts, BLANK, deterministic=True, zero_infinity=True
    )
    return losses.sum()


@cache
def _has_foreach_copy() -> bool:
    def copied() -> Tensor:
        target = torch.zeros(4, dtype=torch.bfloat16)
        torch._foreach_copy_([target], [noise(4)])
        return target

    return agrees("_foreach_copy_", copied, lambda: noise(4))


@cache
def _has_cudnn_ctc(device: torch.device) -> bool:
    log_probs = noise(9, 1, 5).log_softmax(2)
    labels, counts = torch.tensor([1, 3]).int(), (torch.tensor([9]), torch.tensor([2]))
    return agrees(
        "_cudnn_ctc_loss",
        lambda: _cudnn_ctc_loss(log_probs.to(device), labels.to(device), *counts).cpu(),
        lambda: _plain_ctc_loss(log_probs, labels, *counts),
    )
