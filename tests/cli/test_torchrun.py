"""Commands that share their inputs among the processes of torchrun."""

import json
import subprocess
import sys

import pytest

import asr

pytestmark = pytest.mark.slow


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", "--", "asr", *map(str, arguments), "--device", "cpu", "--exact"]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)


def texts(folder):
    return {path.name: path.read_text() for path in folder.glob("*.txt")}


def test_two_processes_finish_a_folder_as_one_would(tiny_model, samples, tmp_path):
    paths, model = [row.audio_filepath for row in samples[:6]], asr.load(tiny_model, exact=True)
    asr.transcribe_files(model, paths, tmp_path / "one")
    [first] = asr.transcribe_files(model, paths[:1], tmp_path / "two")
    written_at = first.written[0].stat().st_mtime_ns
    done = torchrun("transcribe", *paths, "--model", tiny_model, "--output-dir", tmp_path / "two")
    assert done.stderr.count("Skipped 1 of 6") == 1
    assert first.written[0].stat().st_mtime_ns == written_at
    assert texts(tmp_path / "two") == texts(tmp_path / "one")
    assert all(result.kept for result in asr.transcribe_files(model, paths, tmp_path / "two"))


def test_two_processes_evaluate_as_one_would(tiny_model, manifest, tmp_path):
    alone = asr.evaluate(tiny_model, manifest, tmp_path / "one", device="cpu", exact=True)
    done = torchrun(
        "evaluate", manifest, "--model", tiny_model, "--output", tmp_path / "two", "--json"
    )
    assert json.loads(done.stdout)["wer"]["hits"] == alone.to_json()["wer"]["hits"] > 0
    one, two = ((tmp_path / name / "hypotheses.jsonl").read_text() for name in ("one", "two"))
    assert one == two
