import pytest
import torch
import torch.nn.functional as F

from asr import hardware
from asr.backends.attention import attend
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
