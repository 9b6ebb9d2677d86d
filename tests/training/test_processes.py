"""Runs that are killed, stopped, short of disk, or shared between processes."""

import errno
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

import asr
from asr.config import flattened
from asr.training import loader, loop
from asr.training.config import resolve_config
from asr.training.loop import TrainingStopped


@pytest.fixture(scope="module")
def noisy(tiny_settings):
    """Dropout and augmentation are on, so resuming has to reproduce their random draws."""
    return tiny_settings({"dropout": 0.1}, epochs=12, augmentation={}, keep_checkpoints=1)


@pytest.fixture(scope="module")
def uninterrupted(manifest, noisy, tmp_path_factory):
    output = tmp_path_factory.mktemp("whole")
    asr.train(manifest, output, settings=noisy, device="cpu")
    return output


def command(manifest, output, settings):
    config = flattened(resolve_config(settings, hours=0.01))
    flags = [
        f"--set={key}={json.dumps(value)}" for key, value in config.items() if value is not None
    ]
    return [
        "-m",
        "asr",
        "train",
        "--train",
        manifest,
        "--output",
        output,
        "--device",
        "cpu",
        *flags,
    ]


def state(output):
    return safetensors.torch.load_file(output / "state.safetensors")


def assert_same_run(output, expected):
    def curve(folder):
        rows = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
        return [(row["epoch"], row["loss"], row["valid_cer"]) for row in rows]

    torch.testing.assert_close(state(output), state(expected), atol=0, rtol=0)
    assert curve(output) == curve(expected)
    best = Path("model/model.safetensors")
    assert (output / best).read_bytes() == (expected / best).read_bytes()


@pytest.mark.slow
def test_a_run_that_is_killed_resumes_to_the_same_weights(manifest, noisy, uninterrupted, tmp_path):
    arguments = [sys.executable, *command(manifest, tmp_path, noisy)]
    with subprocess.Popen([*arguments, "--threads", str(torch.get_num_threads())]) as process:
        while not (tmp_path / "checkpoints/epoch-0003").exists():  # It is saving at this moment.
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    assert state(tmp_path)["updates"] < state(uninterrupted)["updates"]
    asr.load(tmp_path / "model")
    asr.train(manifest, tmp_path, settings=noisy, device="cpu")
    assert_same_run(tmp_path, uninterrupted)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_within_an_epoch_and_loses_no_step(
    manifest, noisy, uninterrupted, tmp_path, monkeypatch, number
):
    calls, real = iter(range(1, 10**6)), loop.joint_loss

    def signalling(*arguments):
        if next(calls) == 4:
            os.kill(os.getpid(), number)
        return real(*arguments)

    monkeypatch.setattr(loop, "joint_loss", signalling)
    monkeypatch.setitem(loader.WORKERS, "cpu", 1)
    with pytest.raises(TrainingStopped, match="the same command resumes") as stopped:
        asr.train(manifest, tmp_path, settings=noisy, device="cpu")
    # A loader that outlived the error, which is still held here, would hang the exit.
    assert stopped.traceback and not multiprocessing.active_children()
    assert state(tmp_path)["updates"] == next(calls) - 1 < 8
    asr.train(manifest, tmp_path, settings=noisy, device="cpu")
    assert_same_run(tmp_path, uninterrupted)


@pytest.mark.parametrize("victim", ["state", "model"])
def test_a_full_disk_leaves_the_last_save_whole(
    manifest, noisy, uninterrupted, tmp_path, monkeypatch, victim
):
    writes, real = iter(range(10**6)), Path.write_bytes

    def filling(path, content):
        if path.name.startswith(f".{victim}.") and next(writes) == 3:
            real(path, content[:1000])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, content)

    monkeypatch.setattr(Path, "write_bytes", filling)
    with pytest.raises(asr.AsrError, match=rf"{victim}\.safetensors: .*No space left"):
        asr.train(manifest, tmp_path, settings=noisy, device="cpu")
    asr.load(tmp_path / "model")
    asr.train(manifest, tmp_path, settings=noisy, device="cpu")
    assert_same_run(tmp_path, uninterrupted)


@pytest.mark.slow
@pytest.mark.parametrize("model", [{}, {"norm": "power", "decoder": "transducer"}], ids=str)
def test_two_processes_make_the_same_updates_as_one(manifest, tiny_settings, tmp_path, model):
    # Five, five and one utterances: shards are uneven, one is empty, and some are cut in two.
    settings = tiny_settings(
        model, epochs=2, batch_seconds=14, mixed_precision=False, optimizer={"kind": "adamw"}
    )
    asr.train(manifest, tmp_path / "one", settings=settings, device="cpu")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    shared = command(manifest, tmp_path / "two", {**settings, "micro_batch_seconds": 6})
    subprocess.run([*torchrun, *shared], check=True, timeout=300)
    one, two = state(tmp_path / "one"), state(tmp_path / "two")
    assert one["updates"] == two["updates"] == 6
    for name in ("weights", "momentum"):
        assert (one[name] - two[name]).norm() < 1e-3 * one[name].norm()


def test_workers_learn_as_one_thread_does_and_repeat_their_own_random_draws(
    manifest, tiny_settings, noisy, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "WORKER_SECONDS", 1)

    def trained(name, threads, settings):
        brief = {**settings, "epochs": 2, "mixed_precision": False, "tune_search": False}
        asr.train(manifest, tmp_path / name, settings=brief, device="cpu", threads=threads)
        return state(tmp_path / name)["weights"]

    one, three = (trained(f"plain-{count}", count, tiny_settings()) for count in (1, 3))
    assert 0 < (one - three).norm() < 1e-3 * one.norm()
    assert torch.equal(trained("first", 3, noisy), trained("again", 3, noisy))


def run_script(path, code):
    path.write_text(code)
    command = [sys.executable, path]
    # What this process has added to its own environment would hide the same addition there.
    inherited = ("PATH", "HOME", "PYTHONPATH", "LD_LIBRARY_PATH", "SYSTEMROOT")
    env = {name: os.environ[name] for name in inherited if name in os.environ}
    return subprocess.run(command, env=env, timeout=120, check=True, stdout=subprocess.PIPE)


@pytest.mark.slow
def test_a_script_with_no_main_guard_trains_where_processes_are_spawned(
    manifest, tiny_settings, tmp_path
):
    result = run_script(
        tmp_path / "script.py",
        f"""
import multiprocessing, asr
from asr.training import loader
print("started")
multiprocessing.set_start_method("spawn", force=True)
loader._worker_count = lambda device: 1  # As with a GPU
asr.train({str(manifest)!r}, {str(tmp_path / "run")!r}, settings={tiny_settings(epochs=1)})
""",
    )
    assert result.stdout.split() == [b"started"]
    assert (tmp_path / "run/model/config.json").exists()


@pytest.mark.slow
def test_a_call_leaves_its_host_as_it_was(manifest, tiny_settings, tmp_path):
    """In a process of its own, as what an earlier call had changed would not show."""
    run_script(
        tmp_path / "script.py",
        f"""
import gc, logging, os, pickle, random, signal, numpy, torch
from asr import train
def host():
    return dict(
        os.environ,
        random=pickle.dumps((random.getstate(), numpy.random.get_state())),
        torch=torch.get_rng_state().tolist(),
        levels=[logging.getLogger(name).level for name in ("", "asr")],
        handlers=[signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        gc=(gc.isenabled(), gc.get_freeze_count() > 0),
        threads=torch.get_num_threads(),
        flags=(torch.backends.cuda.cudnn_sdp_enabled(), torch.is_grad_enabled()),
    ).items()
torch.set_num_threads(2)
torch.set_grad_enabled(False)
for output in ({str(tmp_path / "a")!r}, {str(tmp_path / "b")!r}):
    before = host()
    train({str(manifest)!r}, output, settings={tiny_settings(epochs=1)}, threads=1)
    assert host() == before, [key for key, value in host() if (key, value) not in before]
    gc.freeze()
""",
    )
