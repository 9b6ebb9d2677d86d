import itertools

import pytest
import torch

import asr
from asr.model import transducer
from asr.model.transducer import Transducer, TransducerConfig
from asr.training.transducer_loss import transducer_losses


def example(seed, frames, tokens, vocabulary=7):
    torch.manual_seed(seed)
    head = Transducer(TransducerConfig(8, 1), 5, vocabulary)
    encoded = (3 * torch.randn(len(frames), max(frames), 5)).requires_grad_()
    texts = torch.randint(1, vocabulary, (len(tokens), max(tokens) + 1))
    texts[:, 0] = 0
    return head, encoded, texts, torch.tensor(frames), torch.tensor(tokens)


def our_losses(head, encoded, texts, frames, tokens):
    lattice = head.lattice(encoded, texts)
    return transducer_losses(lattice[..., 0], lattice[..., 1], frames, tokens)


def all_log_probs(head, encoded, texts):
    state, predictions = head.start(len(texts)), []
    for column in texts.unbind(1):
        prediction, state = head.predict(column, state)
        predictions.append(prediction)
    text = torch.stack(predictions, 1)[:, None]
    return head.joint(head.frame_projection(encoded)[:, :, None], text)[0]


def assert_same(ours, theirs, head, encoded):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    inputs = [encoded, *head.parameters()]
    gradients = (torch.autograd.grad(losses.sum(), inputs) for losses in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_the_loss_sums_over_every_alignment(monkeypatch):
    monkeypatch.setitem(transducer.JOINT_ELEMENTS, "cpu", 1)
    head, encoded, texts, frames, tokens = given = example(0, [5, 1, 3], [3, 2, 0])
    expected = []
    for table, text, length, count in zip(
        all_log_probs(head, encoded, texts), texts, frames, tokens, strict=True
    ):
        paths = [
            sum(table[frame, n, text[n + 1]] for n, frame in enumerate(when))
            + sum(table[frame, sum(at <= frame for at in when), 0] for frame in range(length))
            for when in itertools.combinations_with_replacement(range(length), count)
        ]
        expected.append(-torch.stack(paths).logsumexp(0))
    assert_same(our_losses(*given), torch.stack(expected), head, encoded)


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_and_its_gradient_are_torchaudios(torchaudio, seed):
    head, encoded, texts, frames, tokens = given = example(seed, [80, 61, 9], [30, 41, 20])
    counts = texts[:, 1:].int().contiguous(), frames.int(), tokens.int()
    log_probs = all_log_probs(head, encoded, texts)
    expected = torchaudio.functional.rnnt_loss(log_probs, *counts, blank=0, reduction="none")
    assert_same(our_losses(*given), expected, head, encoded)


def test_what_is_kept_for_the_backward_pass_does_not_grow_with_the_vocabulary():
    given, sizes = example(0, [100], [20], vocabulary=5000), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: sizes.append(tensor.numel()) or tensor, lambda tensor: tensor
    ):
        our_losses(*given)
    assert 0 < sum(sizes) < 100 * 21 * 5000 / 100


@pytest.mark.parametrize("decoder", ["transducer", "ctc"])
def test_a_model_with_no_attention_decoder_does_every_job(
    manifest, samples, clips, tiny_settings, tmp_path, decoder
):
    settings = tiny_settings({"decoder": decoder}, epochs=80, tune_search=True)
    model = asr.load(asr.train(manifest, tmp_path, valid=manifest, settings=settings))
    assert model.model.network.decoder is None
    for options in {}, {"beam_size": 1}, {"ctc_weight": 1}:
        texts = [result.text for result in model.transcribe_all(clips, **options)]
        assert asr.score([row.text for row in samples], texts, "cer").rate < 0.1
    [segment] = asr.align(model, clips[0], samples[0].text).segments
    assert len(segment.words) == len(samples[0].text.split())
    with pytest.raises(asr.AsrError, match="ctc_weight must be"):
        model.transcribe(clips[0], ctc_weight=0.5)
