import pytest
import torch
import torch.nn.functional as F
from torch import nn

from asr import hardware
from asr.model.kernels import attend
from asr.model.packing import Int8Linear
from asr.model.padding import Padding

needs_bfloat16 = pytest.mark.skipif(
    not hardware.has_bfloat16(torch.device("cpu")), reason="the processor has no bfloat16"
)


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=needs_bfloat16)]
)
@pytest.mark.parametrize(("queries", "keys"), [(1, 50), (9, 9), (700, 700)])
@pytest.mark.parametrize("hidden", ["padding", "future"])
def test_every_way_to_attend_agrees_with_torchs(dtype, queries, keys, hidden):
    torch.manual_seed(0)
    query, value = torch.randn(2, 3, queries, 16), torch.randn(2, 3, keys, 16)
    key = torch.randn(2, 3, 16, keys).mT
    bias = Padding(torch.tensor([keys, keys // 2]), value[:, 0]).bias
    if hidden == "future":
        bias = torch.full((queries, keys), -torch.inf).triu(keys - queries + 1)
    expected = F.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)
    mixed = attend(*(tensor.to(dtype) for tensor in (query, key, value, bias)))
    tolerance = 0.04 if dtype == torch.bfloat16 else 1e-5
    torch.testing.assert_close(mixed.float(), expected, atol=tolerance, rtol=0)


@needs_bfloat16
def test_an_int8_layer_is_close_on_rows_of_any_size():
    torch.manual_seed(0)
    linear = nn.Linear(512, 300, bias=False).requires_grad_(False)
    rows = torch.randn(40, 512) * torch.logspace(-3, 3, 40)[:, None]
    rows[0] = 0
    errors = Int8Linear(linear)(rows.bfloat16()) - linear(rows)
    assert (errors.norm(dim=1) <= 0.02 * linear(rows).norm(dim=1)).all()


def test_sampled_silence_reaches_the_last_position_and_weighs_more_than_speech():
    frames = torch.zeros(2, 400, 1)
    padding = Padding(torch.tensor([400, 180]), frames)
    places = padding.spread(12, 1500, frames)
    assert places[0, :300].tolist() == list(range(300))
    assert (places[0, 399], places[1, 179]) == (1499, 1499)
    assert padding.bias[1, 0, 0].sign().tolist() == [0] * 60 + [1] * 120 + [-1] * 220
