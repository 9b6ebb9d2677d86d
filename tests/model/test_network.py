import pytest
import torch

from asr.model.dropout import Dropout

VARIANTS = [
    {},
    {"encoder": "transformer", "subsampling": "conv1d"},
    {"norm": "post"},
    {"norm": "power"},
    {"streaming": True},
    {"encoder": "lstm"},
    {"encoder": "gru"},
]


def features(lengths):
    lengths = torch.tensor(lengths)
    real = torch.arange(lengths.max()) < lengths[:, None]
    return torch.randn(*real.shape, 20) * real[..., None], lengths


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_batch_equals_its_clips_one_at_a_time(random_network, variant):
    network = random_network(**variant)
    frames, lengths = features([50, 49, 46, 31, 1])
    tokens = torch.randint(6, (5, 7))
    logits, (ctc_logits, counts), *_ = network(frames, lengths, tokens)
    for row, length in enumerate(lengths):
        alone = network(frames[[row], :length], lengths[[row]], tokens[[row]])
        torch.testing.assert_close(logits[row], alone[0][0])
        torch.testing.assert_close(ctc_logits[row, : counts[row]], alone[1][0][0])


def test_a_batchs_gradient_is_the_sum_of_its_clips(random_network):
    network = random_network().double().requires_grad_()
    frames, lengths = features([50, 29])
    tokens = torch.randint(6, (2, 7))

    def gradient(*inputs):
        loss = network(*inputs)[0].square().sum()
        return torch.autograd.grad(loss, network.encoder.subsampling.first.weight)[0]

    alone = [gradient(frames[[i], :n], lengths[[i]], tokens[[i]]) for i, n in enumerate(lengths)]
    torch.testing.assert_close(gradient(frames, lengths, tokens), sum(alone))


def test_the_decoder_cannot_see_the_future(random_network):
    network = random_network()
    frames, lengths = features([40])
    before, after = torch.tensor([[0, 1, 2, 3, 4]]), torch.tensor([[0, 1, 2, 5, 5]])
    first, second = (network(frames, lengths, tokens)[0][0] for tokens in (before, after))
    assert torch.equal(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3])


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_cached_steps_equal_a_full_pass(random_network, norm):
    network = random_network(norm=norm)
    encoded = network.encoder(*features([40, 23]))
    tokens = torch.randint(6, (2, 9))
    full = network.decoder(tokens, network.decoder.start(*encoded))
    state = network.decoder.start(*encoded)
    state.reserve(rows=2, capacity=9)
    steps = [network.decoder(part, state) for part in tokens.split([3, 1, 1, 2, 1, 1], dim=1)]
    torch.testing.assert_close(torch.cat(steps, dim=1), full)


def test_selected_rows_carry_on_as_they_would_have(random_network):
    network = random_network()
    encoded = network.encoder(*features([40, 23, 31]))
    tokens = torch.randint(6, (3, 5))
    full = network.decoder(tokens, network.decoder.start(*encoded))
    state = network.decoder.start(*encoded)
    state.reserve(rows=3, capacity=5)
    network.decoder(tokens[:, :4], state)
    kept = [2, 1]
    state.select(torch.tensor(kept))
    state.select_utterances(kept)
    torch.testing.assert_close(network.decoder(tokens[kept, 4:], state), full[kept, 4:])


def test_dropout_drops_its_share_keeps_the_mean_and_varies():
    dropout, ones = Dropout(0.25), torch.ones(200, 500)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert not torch.equal(first, second)
    assert torch.equal(dropout.eval()(ones), ones)
