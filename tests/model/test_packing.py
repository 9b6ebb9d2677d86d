from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from asr import hardware
from asr.backends.linears import HalfLinear, Int8Linear, OutputInt8Linear, StepLinear, works
from asr.model.packing import pack_linears

DTYPES = sorted({torch.float32, hardware.inference_dtype(torch.device("cpu"))}, key=str)


def relative_errors(kind, rows, weight, bias=None):
    expected = F.linear(rows.float(), weight, bias)
    return (kind(weight, bias)(rows) - expected).norm(dim=-1) / (expected.norm(dim=-1) + 1e-30)


@pytest.fixture
def weight():
    torch.manual_seed(0)
    return torch.randn(301, 512) / 20


@pytest.mark.parametrize("kind", [Int8Linear, OutputInt8Linear, StepLinear])
@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_rounded_layer_is_close_on_rows_of_any_size(weight, kind, count, has_bias, dtype):
    if kind is StepLinear and dtype == torch.float32:
        pytest.skip("it is for bfloat16")
    rows = torch.randn(count, 1, 512) * torch.logspace(-3, 3, count)[:, None, None]
    rows[count // 2] = 0
    bias = torch.randn(301) if has_bias else None
    assert relative_errors(kind, rows.to(dtype), weight, bias).max() < 0.025


def test_mixing_keeps_one_loud_channel_from_drowning_the_rest(weight):
    rows = torch.randn(8, 512)
    rows[:, 7], weight[:, 7] = 60, 0
    assert relative_errors(Int8Linear, rows, weight).min() > 0.1
    assert relative_errors(OutputInt8Linear, rows, weight).max() < 0.09


@pytest.mark.parametrize("shape", [(3,), (64,), (5, 31)])
def test_a_half_layer_equals_a_plain_one_with_its_weight(weight, shape):
    if not works(HalfLinear, torch.float32):
        pytest.skip("this torch has no FBGEMM")
    rows = torch.randn(*shape, 512)
    assert relative_errors(HalfLinear, rows, weight.half().float(), torch.randn(301)).max() < 1e-5


@pytest.mark.parametrize("width", [264, 512, 520])
@pytest.mark.parametrize("dtype", DTYPES)
def test_packing_a_network_keeps_its_probabilities(random_network, width, dtype):
    network = random_network(width=width, feed_forward=3072, decoder_layers=1, encoder_layers=1)
    network.decoder.norm.bias.normal_()
    network.decoder.output.weight.mul_(torch.logspace(-1, 0.3, width))
    packed = deepcopy(network)
    pack_linears(packed, dtype)
    given = torch.randn(2, 40, 20), torch.tensor([40, 25]), torch.tensor([[0, 3, 1], [0, 2, 2]])
    expected, *_ = network(*given)
    logits, *_ = packed.to(dtype)(*given)
    torch.testing.assert_close(logits.float().softmax(2), expected.softmax(2), atol=0.01, rtol=0)
