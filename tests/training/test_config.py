from dataclasses import replace
from pathlib import Path

import pytest
import torch

from asr import AsrError, train
from asr.training.config import TrainingConfig, configured, read_settings, resolve_config
from asr.training.start import starting_point


def test_assignments_override_the_file_which_overrides_the_size(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text('size = "large"\n[model]\nheads = 2\ndropout = 0.3\n')
    settings = read_settings(path, ["model.dropout=0", "model.encoder=gru"])
    model = resolve_config(settings, hours=1).model
    assert (model.width, model.heads, model.dropout, model.encoder) == (512, 2, 0.0, "gru")


def test_a_larger_corpus_gets_a_larger_model_larger_batches_and_fewer_epochs():
    little, much = resolve_config({}, hours=0.1), resolve_config({}, hours=900)
    assert little.model.width < much.model.width
    assert little.batch_seconds < much.batch_seconds
    assert little.epochs > much.epochs
    assert resolve_config({}, hours=900, on_cpu=True).size == "small"


def test_a_shape_is_judged_against_the_size_that_it_changes():
    assert (
        resolve_config(read_settings(None, ["size=large", "model.heads=32"]), 1).model.heads == 32
    )
    with pytest.raises(AsrError, match=r"multiple of model\.heads"):
        resolve_config(read_settings(None, ["model.heads=7"]), hours=1)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.widht=3", r"unknown key model\.widht; did you mean model\.width"),
        ("learning_rate=1", r"did you mean optimizer\.learning_rate"),
        ("epochs=0", "epochs must be 1 or more.*, not 0"),
        ("epochs=many", "epochs must be a whole number"),
        ("ctc_weight=nan", "must be a number"),
        ("model.encoder=rnn", "one of conformer, transformer, lstm, gru"),
        ("model=3", "must be a table"),
        ("epochs", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named_with_its_rule(assignment, message):
    with pytest.raises(AsrError, match=message):
        resolve_config(read_settings(None, [assignment]), hours=1)


def test_a_mistake_in_a_file_names_the_file(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text("epoch = 3")
    with pytest.raises(AsrError, match=r"mine\.toml: unknown key epoch; did you mean epochs"):
        read_settings(path)


def test_every_recipes_config_is_valid(small_whisper):
    paths = list(Path(__file__).parents[2].glob("recipes/*/*.toml"))
    assert paths
    for path in paths:
        settings = read_settings(path)
        given = configured(TrainingConfig(), settings)
        given = replace(given, start_from=given.start_from and str(small_whisper))
        fine_tuning = starting_point(given, torch.device("cpu")).fine_tuning
        resolve_config(settings, hours=1, fine_tuning=fine_tuning)


def test_dotted_names_and_tables_mean_the_same_and_can_be_mixed():
    tables = {"model": {"width": 256, "heads": 8}, "micro_batch_seconds": 5, "cache_dir": "here"}
    mixed = {
        "model.width": 256,
        "model": {"heads": 8},
        "pass_seconds": 5,
        "cache_dir": Path("here"),
    }
    assert resolve_config(mixed, hours=1) == resolve_config(tables, hours=1)
    assert resolve_config(mixed, hours=1).model.width == 256


@pytest.mark.parametrize(
    "settings",
    [
        {"model.width": 1_000_000},
        {"model.encoder_layers": 10**6},
        {"model.feed_forward": 10**30},
        {"model.width": 8192, "model.encoder_layers": 40},
        {"features.mels": 10**7},
        {"seed": 2**64},
        {"epochs": 10**400},
        {"augmentation.frequency_masks": 10**9},
    ],
    ids=lambda settings: ",".join(settings),
)
def test_a_setting_past_its_limit_is_refused_before_anything_is_made(manifest, tmp_path, settings):
    with pytest.raises(AsrError, match=r"(limit is|at most|limit of) \d"):
        train(manifest, tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_a_model_that_outgrows_the_memory_is_refused(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr("asr.training.memory._total_bytes", lambda device: 8 * 10**9)
    with pytest.raises(AsrError, match=r"parameters takes over .* has 8\.0 GB"):
        train(manifest, tmp_path, settings={"model.width": 4096})
