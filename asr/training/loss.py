"""The joint loss: the decoder's or the transducer's, and the CTC head's, summed over a batch."""

import torch.nn.functional as F
from torch import Tensor, nn

from asr.backends.training import summed_ctc_loss
from asr.corpus.batching import NO_TARGET, Batch
from asr.features import HOP_LENGTH, FrontEnd
from asr.hardware import NON_BLOCKING
from asr.model.network import Outputs
from asr.training.augmentation import mask
from asr.training.config import TrainingConfig
from asr.training.transducer_loss import transducer_losses


def joint_loss(
    network: nn.Module, front_end: FrontEnd, batch: Batch, config: TrainingConfig
) -> Tensor:
    features = front_end.normalize(batch.frames, batch.lengths)
    features = mask(
        features, batch.lengths, config.augmentation, front_end.hop_length // HOP_LENGTH
    )
    outputs: Outputs = network(features, batch.lengths, batch.inputs)
    if outputs.logits is not None:
        decoder_loss = F.cross_entropy(
            outputs.logits.flatten(0, 1).float(),
            batch.targets.flatten(),
            ignore_index=NO_TARGET,
            label_smoothing=config.label_smoothing,
            reduction="sum",
        )
    elif outputs.lattice is not None:
        token_counts = ((batch.targets != NO_TARGET).sum(1) - 1).clamp(min=0)  # Less the end
        tokens, blanks = outputs.lattice[..., 0], outputs.lattice[..., 1]
        decoder_loss = transducer_losses(tokens, blanks, outputs.lengths, token_counts).sum()
    else:
        assert outputs.ctc is not None
        return ctc_loss(*outputs.ctc, batch)
    if outputs.ctc is None:
        return decoder_loss
    return decoder_loss.lerp(ctc_loss(*outputs.ctc, batch), config.ctc_weight)


def ctc_loss(logits: Tensor, frame_counts: Tensor, batch: Batch) -> Tensor:
    """A clip that was sped up past room for its text has infinite loss, and counts as none."""
    counts = frame_counts, batch.label_lengths
    if not batch.label_lengths.all():  # A clip without a transcript is not one of silence.
        rows = batch.label_lengths.nonzero()[:, 0]
        logits = logits.index_select(0, rows.to(logits.device, non_blocking=NON_BLOCKING))
        counts = frame_counts[rows], batch.label_lengths[rows]
        if not len(rows):
            return logits.float().sum()  # Zero, with the gradient that the optimizer expects
    log_probs = logits.float().log_softmax(2).transpose(0, 1)
    return summed_ctc_loss(log_probs, batch.labels, *counts)
