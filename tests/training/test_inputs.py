"""The ways to hand a corpus to a run."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

import asr
from asr.cli.main import main
from asr.corpus.manifest import write_manifest
from asr.families.characters.training import CharacterTraining
from asr.training.config import TrainingConfig
from asr.training.data import read_corpus


@pytest.fixture
def parts(samples, tmp_path, monkeypatch):
    """Four manifests of three rows, which all use the same ids."""
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate("abcd"):
        rows = [replace(row, id=str(i)) for i, row in enumerate(samples[3 * number :][:3])]
        write_manifest(tmp_path / f"{name}.jsonl", rows)


def texts(rows):
    return [row.text for row in rows]


@pytest.mark.parametrize(
    "words",
    [
        "my.toml --train a.jsonl --valid c.jsonl --train b.jsonl --valid d.jsonl",
        "--train a.jsonl b.jsonl --valid c.jsonl d.jsonl my.toml",
    ],
)
def test_every_manifest_on_the_command_line_is_used(parts, samples, tmp_path, words):
    (tmp_path / "my.toml").write_text("epochs = 1\nmodel.width = 16\nmodel.encoder_layers = 1")
    result = CliRunner().invoke(main, ["train", *words.split(), "--output", "run"])
    assert "6 utterances" in result.stderr and "6 more to validate" in result.stderr
    seconds = json.loads((tmp_path / "run/log.jsonl").read_text())["audio_seconds"]
    assert seconds == pytest.approx(sum(row.duration for row in samples[:6]), abs=0.01)


def test_paths_rows_and_lists_of_either_give_the_same_corpus(parts, samples, tmp_path):
    rows = [{"audio_filepath": row.audio_filepath, "text": row.text} for row in samples[:6]]
    for given in (
        ["a.jsonl", tmp_path / "b.jsonl"],
        rows,
        iter(rows),
        samples[:6],
        [rows[:2], rows[2:]],
        ["a.jsonl", rows[3:]],
    ):
        corpus = read_corpus(given, samples[6:8], TrainingConfig(), CharacterTraining())
        assert (texts(corpus.train), texts(corpus.valid)) == (
            texts(samples[:6]),
            texts(samples[6:8]),
        )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["a.jsonl", "./a.jsonl"], "given twice"),
        ([], "nothing to train on"),
        (7, "1 of 1 rows cannot be used"),
        ([{"text": "no audio"}], "1 of 1 rows cannot be used"),
    ],
)
def test_what_is_no_corpus_is_refused(parts, given, message):
    with pytest.raises(asr.AsrError, match=message):
        asr.train(given, "run")
