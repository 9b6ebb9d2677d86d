import pytest
import torch
import transformers

import asr
from asr.families.loading import read_model
from asr.training import loop, memory


@pytest.fixture
def train(small_whisper, samples, tmp_path, monkeypatch):
    """Gives the checkpoint, and the trainer as it was left."""

    def run(**settings):
        trainers, real = [], loop.Trainer.run
        monkeypatch.setattr(loop.Trainer, "run", lambda t, *a: trainers.append(t) or real(t, *a))
        settings |= {"start_from": small_whisper, "keep_decoder": True, "epochs": 1}
        best = asr.train(samples[:2], tmp_path, valid=samples[:1], settings=settings, device="cpu")
        return best, trainers[0]

    return run


def test_transformers_computes_with_the_export_what_the_adapters_did(train, tmp_path):
    best, trainer = train(lora_rank=2, mixed_precision=False, **{"optimizer.learning_rate": 0.1})
    asr.export(best, tmp_path / "exported")
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(tmp_path / "exported")
    features, tokens = torch.randn(1, 3000, 80), torch.tensor([[50258, 50259, 100]])
    ours, *_ = trainer.averaged.network(features, torch.tensor([3000]), tokens)
    expected = theirs(features.mT, decoder_input_ids=tokens).logits
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)


def test_only_the_blocks_matrices_change_and_each_by_the_rank(train, small_whisper):
    best, _ = train(lora_rank=2)
    before, after = (read_model(each).network.state_dict() for each in (small_whisper, best))
    changes = {name: after[name] - before[name] for name in before}
    changed = {name: change for name, change in changes.items() if change.any()}
    assert len(changed) == 2 * 4 + 2 * 7
    assert all(torch.linalg.matrix_rank(each, rtol=1e-2) <= 2 for each in changed.values())


def test_a_device_too_small_for_every_weight_gets_adapters_and_one_copy_of_the_rest(
    train, monkeypatch
):
    monkeypatch.setattr(memory, "_total_bytes", lambda _: 10_000_000)
    _, trainer = train()
    assert trainer.config.lora_rank == memory.LORA_RANK
    pairs = zip(
        trainer.model.network.parameters(), trainer.averaged.network.parameters(), strict=True
    )
    assert all((ours is twin) != ours.requires_grad for ours, twin in pairs)
