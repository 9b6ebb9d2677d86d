import copy

import pytest
import torch

from asr.training.config import OptimizerConfig
from asr.training.optimizer import Optimizer, orthogonalized
from asr.workers import Workers


def step(optimizer):
    optimizer.take_gradient()
    return optimizer.step(0.01, Workers(torch.device("cpu"), most=1))


def give_gradients(network, seed):
    torch.manual_seed(seed)
    for weight in network.parameters():
        weight.grad = torch.randn_like(weight)


@pytest.mark.parametrize("kind", ["adamw", "muon"])
def test_updates_equal_those_of_torchs_optimizers(random_network, kind, monkeypatch):
    def exactly_orthogonalized(matrices, *_):
        left, _, right = torch.linalg.svd(matrices.float(), full_matrices=False)
        return left @ right

    monkeypatch.setattr("asr.training.optimizer.orthogonalized", exactly_orthogonalized)
    monkeypatch.setattr("torch.optim._muon._zeropower_via_newtonschulz", exactly_orthogonalized)
    # torch's Muon takes no convolutions.
    ours = random_network().requires_grad_()
    del ours.encoder.subsampling
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizer = Optimizer(ours, OptimizerConfig(kind=kind, weight_decay=0.1))
    matrices = {
        weight
        for name, weight in theirs.named_parameters()
        if kind == "muon" and weight.ndim == 2 and "blocks" in name
    }
    rest = set(theirs.parameters()) - matrices
    oracles = [torch.optim.AdamW(list(rest), 0.01, betas=(0.9, 0.98), weight_decay=0.1)]
    if matrices:
        oracles.append(torch.optim.Muon(list(matrices), 0.01, 0.1, adjust_lr_fn="match_rms_adamw"))
    for seed in range(3):
        give_gradients(ours, seed)
        step(optimizer)
        give_gradients(theirs, seed)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        for oracle in oracles:
            oracle.step()
    for mine, expected, before in zip(
        *(n.parameters() for n in (ours, theirs, start)), strict=True
    ):
        # Muon's direction may be in bfloat16.
        tolerance = 0.06 if expected in matrices else 1e-3
        assert (mine - expected).norm() < tolerance * (expected - before).norm()


@pytest.mark.parametrize("kind", ["adamw", "muon"])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_step_that_is_not_finite_changes_nothing(random_network, kind, poison):
    network = random_network().requires_grad_()
    optimizer = Optimizer(network, OptimizerConfig(kind=kind))
    give_gradients(network, 0)
    step(optimizer)
    before = copy.deepcopy(optimizer.state)
    give_gradients(network, 1)
    network.ctc_head.projection.bias.grad[0] = poison
    assert not step(optimizer).isfinite()
    torch.testing.assert_close(optimizer.state, before, atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(3, 48, 96), (3, 96, 48)])
@pytest.mark.parametrize("size", [1e-6, 1.0])
def test_orthogonalizing_keeps_the_directions_and_levels_their_sizes(shape, size):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrices = (left * size * torch.logspace(0, -1.5, 48)) @ right
    levelled = left.mT @ orthogonalized(matrices.bfloat16()).float() @ right.mT
    sizes = levelled.diagonal(dim1=1, dim2=2)
    assert 0.6 < sizes.min() < sizes.max() < 1.25
    assert (levelled - sizes.diag_embed()).norm() < 0.1 * sizes.norm()


def test_the_average_trails_the_weights(random_network):
    network = random_network().requires_grad_()
    optimizer = Optimizer(network, OptimizerConfig(averaging=0.2, weight_decay=0))
    start = optimizer.weights.clone()
    for _ in range(40):
        give_gradients(network, 0)
        step(optimizer)
    share = (optimizer.state["average"] - start).norm() / (optimizer.weights - start).norm()
    assert share == pytest.approx(1 / 1.2, abs=0.02)


@pytest.mark.parametrize("shape", [(192, 48), (48, 144)])
@pytest.mark.parametrize("rank", [2, 48])
def test_steps_on_the_gram_matrix_equal_those_on_the_matrix(shape, rank):
    torch.manual_seed(0)
    matrices = (
        torch.randn(3, shape[0], rank) * torch.logspace(0, -4, rank) @ torch.randn(rank, shape[1])
    )
    expected = orthogonalized(matrices.double()).float()  # In any other type, a step at a time
    assert (orthogonalized(matrices) - expected).norm() < 0.01 * expected.norm()
