"""CUDA against the CPU, with no corpus and no network: `pytest -m cuda`."""

import json
import os
import signal

import pytest
import safetensors.torch
import torch

import asr
from asr.corpus.batching import Target, make_batch
from asr.training import loop
from asr.training.loop import TrainingStopped
from asr.training.loss import ctc_loss

pytestmark = pytest.mark.cuda


def losses(output):
    return [json.loads(line)["loss"] for line in (output / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "model",
    [{}, {"encoder": "lstm"}, {"norm": "power"}, {"streaming": True, "decoder": "transducer"}],
    ids=str,
)
def test_the_loss_curve_follows_the_cpus(manifest, tiny_settings, tmp_path, model):
    for device in ("cpu", "cuda"):
        settings = tiny_settings(model, epochs=4, mixed_precision=device == "cuda")
        asr.train(manifest, tmp_path / device, settings=settings, device=device)
    assert losses(tmp_path / "cuda") == pytest.approx(losses(tmp_path / "cpu"), rel=0.02)


@pytest.mark.parametrize("longest", [40, 255, 300])
@pytest.mark.parametrize("confidence", [1, 10])
def test_the_ctc_loss_and_its_gradient_equal_the_cpus(longest, confidence):
    torch.manual_seed(0)
    # The fourth text has no room in its frames, and the last clip has none.
    frame_counts = torch.tensor([700, 90, 30, 10, 2, 50])
    texts = [torch.randint(1, 30, (size,)).tolist() for size in (longest, 30, 5, 15, 1)]
    batch = make_batch([torch.zeros(8, 80)] * 6, [Target([0, 0], text) for text in [*texts, []]])
    logits = (confidence * torch.randn(6, 720, 30)).requires_grad_()
    results = []
    for device in map(torch.device, ("cpu", "cuda")):
        loss = ctc_loss(logits.to(device), frame_counts, batch.to(device))
        results.append((loss.cpu(), *torch.autograd.grad(loss, logits)))
    torch.testing.assert_close(*results, atol=0.03, rtol=1e-4)


def test_a_stopped_run_resumes(manifest, tiny_settings, tmp_path, monkeypatch):
    settings = tiny_settings({"dropout": 0.1}, epochs=4, augmentation={})
    asr.train(manifest, tmp_path / "whole", settings=settings, device="cuda")
    calls, real = iter(range(10**6)), loop.joint_loss

    def signalling(*arguments):
        if next(calls) == 4:
            os.kill(os.getpid(), signal.SIGTERM)
        return real(*arguments)

    monkeypatch.setattr(loop, "joint_loss", signalling)
    with pytest.raises(TrainingStopped):
        asr.train(manifest, tmp_path / "resumed", settings=settings, device="cuda")
    asr.train(manifest, tmp_path / "resumed", settings=settings, device="cuda")
    whole, resumed = (
        safetensors.torch.load_file(tmp_path / name / "state.safetensors")["weights"]
        for name in ("whole", "resumed")
    )
    # CUDA sums some gradients in no fixed order, so even two whole runs differ a little.
    assert (whole - resumed).norm() < 0.005 * whole.norm()


def test_a_step_never_waits_for_the_gpu(manifest, tiny_settings, tmp_path, monkeypatch):
    real = loop.Trainer._update

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            real(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop.Trainer, "_update", watched)
    settings = tiny_settings({"dropout": 0.1}, epochs=2, augmentation={})
    asr.train(manifest, tmp_path, settings=settings, device="cuda")
    assert len(losses(tmp_path)) == 2


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("options", [{}, {"beam_size": 1}, {"temperature": 0.2}], ids=str)
def test_transcripts_equal_the_cpus(tiny_model, clips, exact, options):
    expected = asr.load(tiny_model, device="cpu", exact=True).transcribe_all(clips, **options)
    results = asr.load(tiny_model, device="cuda", exact=exact).transcribe_all(clips, **options)
    assert [result.text for result in results] == [result.text for result in expected]
