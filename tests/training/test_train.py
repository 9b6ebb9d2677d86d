import json
import logging
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import asr
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import write_manifest
from asr.distributed import ProcessGroup
from asr.families.loading import read_model
from asr.training import loop
from asr.training.config import TrainingConfig
from asr.training.validation import Validation, ValidationSet, validate


def log_of(output):
    return [json.loads(line) for line in (output / "log.jsonl").read_text().splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [{"encoder": kind} for kind in ("transformer", "lstm", "gru")]
    + [{"norm": kind} for kind in ("post", "power")],
    ids=str,
)
def test_each_kind_of_network_learns(samples, tiny_settings, tmp_path, model):
    manifest = tmp_path / "four.jsonl"
    write_manifest(manifest, samples[:4])
    settings = tiny_settings(model, epochs=35, batch_seconds=5)
    asr.train(manifest, tmp_path / "run", valid=manifest, settings=settings)
    log = log_of(tmp_path / "run")
    assert log[0]["valid_cer"] > 0.5
    assert log[-1]["valid_cer"] < 0.1


def test_a_run_leaves_a_row_and_a_point_on_the_curves_for_each_epoch(tiny_model):
    log = log_of(tiny_model.parent)
    assert [row["epoch"] for row in log] == list(range(1, 61))
    rates = [row["learning_rate"] for row in log]
    assert rates[0] < max(rates) > 20 * rates[-1]
    events = EventAccumulator(str(tiny_model.parent / "tensorboard")).Reload()
    curve = [event.value for event in events.Scalars("valid_cer")]
    assert curve == pytest.approx([row["valid_cer"] for row in log])


def test_the_best_checkpoint_has_the_lowest_error_rate_and_few_others_are_kept(
    manifest, tiny_settings, tmp_path, monkeypatch
):
    rates = iter([0.9, 0.8, 0.2, 0.5, 0.4])
    monkeypatch.setattr(
        loop, "validate", lambda *_: Validation({"valid_cer": next(rates)}, ("", ""))
    )
    best = asr.train(manifest, tmp_path, settings=tiny_settings(epochs=5, keep_checkpoints=3))
    kept = {path.parent.name: path.read_bytes() for path in tmp_path.glob("checkpoints/*/model.*")}
    assert sorted(kept) == ["epoch-0003", "epoch-0004", "epoch-0005"]
    assert kept["epoch-0005"] != (best / "model.safetensors").read_bytes() == kept["epoch-0003"]


def test_a_time_limit_holds_the_whole_schedule(manifest, tiny_settings, tmp_path, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: 0.5 * next(ticks))
    asr.train(manifest, tmp_path, settings=tiny_settings(max_minutes=3))
    log = log_of(tmp_path)
    assert 150 < log[-1]["elapsed_seconds"] <= 180
    assert log[-1]["learning_rate"] < 0.1 * max(row["learning_rate"] for row in log)


def test_bad_rows_are_listed_and_the_rest_trains(samples, clips, tiny_settings, tmp_path, caplog):
    soundfile.write(tmp_path / "long.wav", np.resize(np.concatenate(clips), 90 * 16000), 16000)
    soundfile.write(tmp_path / "nan.wav", np.full(32000, np.nan), 16000, subtype="FLOAT")
    others = [
        replace(samples[0], id=name, audio_filepath=str(tmp_path / name), duration=None)
        for name in ("gone.wav", "nan.wav", "long.wav")
    ]
    write_manifest(tmp_path / "train.jsonl", [*samples, *others])
    write_manifest(tmp_path / "valid.jsonl", [replace(samples[0], text="unseen ŋ")])
    with caplog.at_level(logging.WARNING, logger="asr"):
        asr.train(
            tmp_path / "train.jsonl",
            tmp_path / "run",
            valid=tmp_path / "valid.jsonl",
            settings=tiny_settings(epochs=2),
        )
    assert "train.jsonl:13" in caplog.text
    assert caplog.text.count("train.jsonl:14") == 1
    assert "recordings are also in training" in caplog.text
    assert log_of(tmp_path / "run")[-1]["audio_seconds"] > 90 + sum(row.duration for row in samples)


def poison_steps(monkeypatch, is_poisoned):
    calls, real = iter(range(10**6)), loop.joint_loss
    monkeypatch.setattr(
        loop,
        "joint_loss",
        lambda *args: real(*args) * (torch.nan if is_poisoned(next(calls)) else 1),
    )


def test_a_loss_that_is_not_finite_is_skipped_and_counted(
    manifest, tiny_settings, tmp_path, monkeypatch
):
    poison_steps(monkeypatch, lambda step: step == 1)
    best = asr.train(manifest, tmp_path, settings=tiny_settings(epochs=2))
    assert [row["skipped_steps"] for row in log_of(tmp_path)] == [1, 0]
    assert all(weight.isfinite().all() for weight in asr.load(best).model.network.parameters())


def test_a_loss_that_stays_so_stops_the_run_and_names_utterances(
    manifest, tiny_settings, tmp_path, monkeypatch
):
    poison_steps(monkeypatch, lambda step: step > 3)
    with pytest.raises(asr.AsrError, match=r"not finite.* in a row, first on .*samples\.jsonl:\d+"):
        asr.train(manifest, tmp_path, settings=tiny_settings(epochs=30))


def test_audio_that_vanishes_stops_the_run(manifest, tiny_settings, tmp_path, monkeypatch):
    corpus = shutil.copytree(manifest.parent, tmp_path / "corpus")
    poison_steps(monkeypatch, lambda step: step == 4 and shutil.rmtree(corpus))
    with pytest.raises(asr.AsrError, match="no audio could be read"):
        asr.train(corpus / manifest.name, tmp_path / "run", settings=tiny_settings(epochs=30))


def test_micro_batches_shrink_with_free_memory(manifest, tiny_settings, tmp_path, monkeypatch):
    rows, real = [], loop.joint_loss

    def recorded(network, front_end, batch, config):
        rows.append(len(batch.lengths))
        return real(network, front_end, batch, config)

    monkeypatch.setattr(loop, "joint_loss", recorded)
    asr.train(manifest, tmp_path / "roomy", settings=tiny_settings(epochs=1, batch_seconds=60))
    assert rows == [11]
    monkeypatch.setattr("asr.training.memory._free_bytes", lambda device: 6_000_000)
    asr.train(manifest, tmp_path / "tight", settings=tiny_settings(epochs=1, batch_seconds=60))
    assert len(rows) > 2
    assert sum(rows[1:]) == 11


def test_another_runs_folder_is_left_alone(manifest, samples, tiny_model, tiny_settings, tmp_path):
    run = shutil.copytree(tiny_model.parent, tmp_path / "run")
    with pytest.raises(asr.AsrError, match=r"holds a run with seed = 0"):
        asr.train(manifest, run, valid=manifest, settings=tiny_settings(seed=1))
    with pytest.raises(asr.AsrError, match="other utterances"):
        asr.train(manifest, run, settings=tiny_settings())
    (run / "state.safetensors").unlink()
    with pytest.raises(asr.AsrError, match="holds a model"):
        asr.train(manifest, run, valid=manifest, settings=tiny_settings())
    assert log_of(run) == log_of(tiny_model.parent)


def test_a_finished_run_stays_finished_until_it_gets_more_epochs(
    manifest, tiny_model, tiny_settings, tmp_path
):
    run = shutil.copytree(tiny_model.parent, tmp_path / "run")
    asr.train(manifest, run, valid=manifest, settings=tiny_settings(epochs=60))
    assert len(log_of(run)) == 60
    asr.train(manifest, run, valid=manifest, settings=tiny_settings(epochs=62))
    assert len(log_of(run)) == 62
    asr.train(manifest, run, valid=manifest, settings=tiny_settings(epochs=10))
    assert len(log_of(run)) == 62


@pytest.mark.parametrize(
    ("limit", "cer", "message"),
    [
        (
            {"max_minutes": 0.2},
            0.4,
            r"undertrained: the time limit allowed \d+ of the 200 .*--from",
        ),
        ({"epochs": 2}, 0.4, r"undertrained: --epochs allowed 2 .* --epochs 200"),
        ({"epochs": 2}, 0.0, r"^Finished"),
    ],
)
def test_the_last_message_says_whether_the_model_is_undertrained(
    manifest, tiny_settings, tmp_path, monkeypatch, caplog, limit, cer, message
):
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: 0.1 * next(ticks))
    monkeypatch.setattr(loop, "validate", lambda *_: Validation({"valid_cer": cer}, ("", "")))
    caplog.set_level(logging.INFO, "asr")
    asr.train(manifest, tmp_path, settings=tiny_settings(**limit))
    assert re.search(message, caplog.messages[-1])


def test_a_runaway_loop_does_not_outweigh_the_rest_of_validation(samples, tmp_path):
    checkpoint = Path(__file__).parents[1] / "stored/checkpoint-1"
    model = replace(read_model(checkpoint), ctc_transcribes=False)
    output = model.network.decoder.output
    output.bias = torch.nn.Parameter(torch.zeros(output.out_features), requires_grad=False)
    output.bias[model.tokenizer.encode("e")] = 1e4
    cache = FeatureCache(tmp_path, model.front_end)
    valid = ValidationSet(samples, cache, TrainingConfig(metric="cer"), needs_fallback=False)
    result = validate(model, valid, ProcessGroup(torch.device("cpu")), epoch=1)
    assert result.example[1] == "e"
    assert result.scores["valid_cer"] <= 1
