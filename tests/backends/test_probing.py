"""A new torch may drop any private operator, or change what it does."""

import pytest
import torch
import torch.nn.functional as F

import asr
from asr import hardware
from asr.backends import attention, cuda, int8, linears, training

OPERATORS = [
    (torch.ops.mkldnn, "_linear_pointwise"),
    (torch.ops.onednn, "qlinear_pointwise"),
    (torch.ops.quantized, "linear_prepack"),
    (torch.ops.quantized, "linear_dynamic_fp16"),
    (torch.ops.quantized, "embedding_bag_byte_prepack"),
    (torch, "_weight_int8pack_mm"),
    (torch, "_foreach_copy_"),
    (torch, "embedding_bag"),
    (torch.Tensor, "to_mkldnn"),
]


@pytest.fixture
def break_operators(monkeypatch):
    probes = linears.works, attention._works, training._has_foreach_copy
    probes += int8.best_product, int8.weight_steps, attention.can_round_memory

    def install(replacement=None):
        for owner, name in OPERATORS:
            monkeypatch.setattr(owner, name, replacement)
        for probe in probes:
            probe.cache_clear()

    yield install
    for probe in probes:
        probe.cache_clear()


@pytest.mark.parametrize("name", ["tiny", pytest.param("base", marks=pytest.mark.slow)])
def test_a_default_run_needs_no_private_operator(break_operators, samples, clips, name):
    break_operators()
    results = asr.load(name).transcribe_all(clips[:2])
    assert [result.text for result in results] == [row.text for row in samples[:2]]


def test_an_operator_that_gives_a_wrong_result_is_not_used(break_operators):
    break_operators(lambda rows, weight, scales: F.linear(rows, weight.to(rows.dtype)))
    assert not linears.works(linears.StepLinear, torch.bfloat16)


def test_tensors_are_copied_without_the_private_operator(break_operators):
    break_operators()
    targets = [torch.zeros(2, dtype=torch.bfloat16), torch.zeros(1)]
    training.copy_all(targets, [torch.tensor([1.0, 2.0]), torch.tensor([3.0])])
    assert [target.tolist() for target in targets] == [[1, 2], [3]]


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="is for x86")
def test_this_torch_passes_every_probe():
    """Were one to fail unnoticed, only the speed would show it."""
    kinds = linears.Int8Linear, linears.OutputInt8Linear
    assert all(linears.works(kind, torch.float32) for kind in (*kinds, linears.HalfLinear))
    assert int8.best_product() is int8.OneDnnProduct and int8._is_usable(int8.FbgemmProduct)
    if hardware.has_bfloat16(torch.device("cpu")):
        kinds += linears.StepLinear, linears.PackedLinear
        assert all(linears.works(kind, torch.bfloat16) for kind in kinds)
        assert attention._works(attention._attend_by_head)
    assert attention._works(attention._attend_by_bags) and attention.can_round_memory()


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_tf32_is_off_for_a_block_and_then_as_the_host_set_it(request, precision):
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, precision
    request.addfinalizer(lambda: setattr(convolutions, "fp32_precision", before))
    with cuda.without_tf32():
        assert convolutions.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert convolutions.fp32_precision == precision
