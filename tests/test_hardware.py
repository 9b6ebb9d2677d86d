import os
import subprocess
import sys
from concurrent.futures import process
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import asr
from asr import cores, hardware, limits

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def gpu(monkeypatch):
    def install(capability, architectures):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)

    return install


@pytest.mark.parametrize(
    ("capability", "architectures"),
    [((7, 0), CUDA_13), ((6, 1), CUDA_13), ((12, 0), ["sm_50", "sm_80", "sm_90"])],
)
def test_a_gpu_without_kernels_gives_way_to_the_cpu_or_is_refused_by_name(
    gpu, caplog, capability, architectures
):
    gpu(capability, architectures)
    assert hardware.choose_device(None).type == "cpu"
    assert "using the CPU" in caplog.text and "no kernels for this GPU" in caplog.text
    with pytest.raises(asr.AsrError, match=r"no kernels for this GPU.*install a build"):
        hardware.choose_device("cuda:0")


@pytest.mark.parametrize(
    ("capability", "architectures"),
    [
        ((7, 5), CUDA_13),
        ((8, 9), CUDA_13),
        ((13, 0), CUDA_13),
        ((9, 0), ["sm_90a"]),
        ((9, 4), ["gfx90a", "gfx942"]),
    ],
)
def test_a_gpu_that_can_run_some_build_of_the_kernels_is_used(gpu, capability, architectures):
    gpu(capability, architectures)
    assert hardware.choose_device(None).type == hardware.choose_device("cuda").type == "cuda"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes one of 64 cores, with these control groups and these files in their hierarchy."""

    def make(groups, files):
        for name, text in {"own": groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
        monkeypatch.setattr(cores, "CGROUPS", tmp_path)
        monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")

    return make


def version_1(quota):
    return {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/jobs/7", {"jobs/cpu.max": "300000 100000", "jobs/7/cpu.max": "max 100000"}, 3),
        ("5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f", version_1("200000"), 2),
        ("4:cpu,cpuacct:/", version_1("-1"), 64),
        ("0::/", {}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(machine, groups, files, expected):
    machine(groups, files)
    assert cores.available_cores() == cores.available_processes() == expected


def test_torchs_threads_follow_the_quota_unless_a_count_is_given(machine):
    machine("0::/", {"cpu.max": "200000 100000"})
    before = torch.get_num_threads()
    with hardware.using_threads(5):
        with hardware.using_threads(None):
            assert torch.get_num_threads() == 2
        assert torch.get_num_threads() == 5
    assert torch.get_num_threads() == before


@pytest.mark.slow
def test_the_command_runs_as_many_threads_as_the_quota_allows(machine, tmp_path, manifest):
    machine("0::/", {"cpu.max": "100000 100000"})
    code = f"""
import atexit, pathlib, torch
from asr import cores
from asr.cli.main import main
cores.CGROUPS = pathlib.Path({str(tmp_path)!r})
cores.OWN_CGROUPS = cores.CGROUPS / "own"
torch.set_num_threads(4)
atexit.register(lambda: print(torch.get_num_threads()))
main()
"""
    model = Path(__file__).parent / "stored" / "checkpoint-1"
    audio = manifest.with_name("sample-01.flac")
    arguments = [sys.executable, "-c", code, "transcribe", audio, "--model", model]
    assert subprocess.check_output(arguments, text=True).splitlines()[-1] == "1"


def test_a_process_pool_on_windows_has_no_more_workers_than_python_allows(machine, monkeypatch):
    machine("0::/", {})
    monkeypatch.setattr(cores, "sys", SimpleNamespace(platform="win32"))
    assert cores.available_processes() == process._MAX_WINDOWS_WORKERS


@pytest.mark.parametrize("threads", [0, -1, 2.5, limits.THREADS + 1])
def test_a_thread_count_beyond_the_limits_is_refused(threads):
    with pytest.raises(asr.AsrError, match="threads must be"):
        asr.tune_process(threads=threads)
    with pytest.raises(asr.AsrError, match="threads must be"), hardware.using_threads(threads):
        pass
