import time

import pytest
import torch

from asr.backends import int8

PRODUCTS = [int8.OneDnnProduct, int8.FbgemmProduct, int8.QnnpackProduct]


@pytest.mark.parametrize("kind", PRODUCTS)
def test_each_librarys_product_is_close_and_ignores_batch_mates(kind):
    if not int8._is_exact(kind, int8.STEPS // 2):
        pytest.skip("this torch has no such kernel")
    torch.manual_seed(0)
    engine = torch.backends.quantized.engine
    weight, rows = torch.randn(96, 256), torch.randn(3, 5, 256)
    rows[0].abs_()  # Alone, these would have another range.
    product = kind(int8.rounded(weight, torch.Tensor.float, int8.STEPS // 2))
    peaks = rows.abs().amax(2, keepdim=True)
    together, expected = product(rows, peaks, False), rows / peaks @ weight.T
    assert (together - expected).norm() < 0.02 * expected.norm()
    assert torch.equal(product(rows[:1], peaks[:1], False), together[:1])
    assert torch.backends.quantized.engine == engine


def test_an_unknown_processor_passes_over_a_kernel_that_is_right_but_slow(monkeypatch):
    class Instant(int8.Product):
        def __init__(self, weight):
            self.weight = weight.steps.float()

        def __call__(self, rows, peaks, is_spare):
            return rows @ self.weight.T if len(rows) < 100 else rows

    class Slow(Instant):
        def __call__(self, *arguments):
            time.sleep(0.1)
            return super().__call__(*arguments)

    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    monkeypatch.setattr(int8, "OneDnnProduct", Slow)
    monkeypatch.setattr(int8, "FbgemmProduct", int8.Product)  # Missing, as on Arm
    monkeypatch.setattr(int8, "QnnpackProduct", Instant)
    assert int8.best_product.__wrapped__() is Instant
