import pytest
import torch

from asr.model.power_norm import MOMENTUM, PowerNorm, updated_statistics
from asr.model.sublayers import fold_norms


def step(norm, frames, gradient):
    frames, norm.statistics.grad = frames.clone().requires_grad_(), None
    norm(frames).backward(gradient)
    norm.statistics.data = updated_statistics(norm.statistics[None], norm.statistics.grad[None])[0]
    return frames.grad


def test_on_a_steady_batch_it_comes_to_what_the_batchs_own_statistics_give():
    torch.manual_seed(0)
    norm, (frames, gradient) = PowerNorm(4), 3 * torch.randn(2, 2, 9, 4)
    for _ in range(150):
        ours = step(norm, frames, gradient)
    frames.requires_grad_()
    exact = frames / frames.square().mean((0, 1)).sqrt()
    torch.testing.assert_close(norm(frames), exact, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        ours, *torch.autograd.grad(exact, frames, gradient), atol=1e-4, rtol=0
    )


def test_the_power_is_a_running_mean_in_which_padding_does_not_count():
    norm, gradient = PowerNorm(1), torch.tensor([[[1.0], [0.0]]])
    for _ in range(20):
        step(norm, torch.tensor([[[2.0], [50.0]]]), gradient)
    assert step(norm, torch.tensor([[[3.0], [50.0]]]), gradient)[0, 1] == 0
    assert norm.statistics[0].item() == pytest.approx(4 * MOMENTUM + 9 * (1 - MOMENTUM))


def test_folding_leaves_none_and_changes_no_output(random_network):
    network = random_network(norm="power")
    for norm in network.modules():
        if isinstance(norm, PowerNorm):
            for weight in norm.parameters():
                weight.uniform_(0.5, 2)
    given = torch.randn(2, 50, 20), torch.tensor([50, 50]), torch.randint(6, (2, 7))
    expected = network(*given)
    fold_norms(network)
    assert not any(isinstance(module, PowerNorm) for module in network.modules())
    torch.testing.assert_close(network(*given), expected, atol=1e-4, rtol=1e-4)
