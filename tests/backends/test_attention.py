import pytest
import torch
import torch.nn.functional as F

from asr import hardware
from asr.backends.attention import attend
from asr.model.padding import Padding
from asr.model.state import Memory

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


@pytest.mark.parametrize("queries", [1, 5, 30])
def test_a_rounded_memory_is_close_and_owes_nothing_to_its_padding(queries):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(2, 3, queries, 16), torch.randn(2, 2, 3, 50, 16)
    key[1, :, 20:], lengths = 100, torch.tensor([50, 20])
    bias = Padding(lengths, value[:, 0]).bias
    together = Memory.empty((2, 3, 50, 16), key, rounded=True)
    together.fill(slice(2), Memory(key, value), lengths)
    alone = Memory.empty((1, 3, 20, 16), key, rounded=True)
    alone.fill(slice(1), Memory(key[1:, :, :20], value[1:, :, :20]), lengths[1:])
    mixed = attend(query, *together, bias)
    torch.testing.assert_close(mixed, attend(query, key, value, bias), atol=0.03, rtol=0)
    torch.testing.assert_close(mixed[1:], attend(query[1:], *alone, None))
    torch.testing.assert_close(together.head_keys(0, 2), key[0, 2], atol=0.02, rtol=0)
