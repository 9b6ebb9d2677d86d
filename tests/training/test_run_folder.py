"""A run's folder may hold other work, and a run that is repeated may meet changes."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import soundfile

import asr
from asr.corpus.manifest import read_manifest, write_manifest
from asr.training import data, loop
from asr.training.validation import Validation


@pytest.fixture
def corpus(samples, clips, tmp_path):
    """In WAV files, whose size says nothing of their sound."""
    (folder := tmp_path / "corpus").mkdir()
    rows = [replace(row, audio_filepath=str(folder / f"{row.id}.wav")) for row in samples[:4]]
    for row, clip in zip(rows, clips, strict=False):
        soundfile.write(row.audio_filepath, clip, 16000)
    write_manifest(folder / "rows.jsonl", rows)
    return folder / "rows.jsonl"


@pytest.fixture
def train(corpus, tiny_settings, tmp_path):
    def run(manifest=corpus, **settings):
        return asr.train(manifest, tmp_path / "run", settings=tiny_settings(**settings))

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plant(path, text="my own work\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def mute_a_little(path):
    """Its size and its time of modification stay as they were."""
    status, (sound, rate) = path.stat(), soundfile.read(path, dtype="int16")
    sound[8000:9600] = 0
    soundfile.write(path, sound, rate)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_other_work_in_the_folder_outlasts_a_run(train, tmp_path):
    names = "checkpoints/epoch-1/best.pt", "checkpoints/epoch-old/config.json", "valid.jsonl"
    for name in (*names, ".thesis.partial", ".feature-cache/ab/mine.f16", "tensorboard/notes"):
        plant(tmp_path / "run" / name)
    before = contents(tmp_path / "run")
    train(epochs=3, keep_checkpoints=1)
    assert before.items() <= contents(tmp_path / "run").items()
    assert [path.name for path in tmp_path.glob("run/checkpoints/epoch-0*")] == ["epoch-0003"]
    assert len(contents(tmp_path / "run/.feature-cache")) == 1


@pytest.mark.parametrize(
    "name",
    [
        "checkpoints/epoch-0002/config.json",
        "checkpoints",
        "model/weights.pt",
        "log.jsonl",
        "validation.jsonl",
        "state.safetensors",
    ],
)
def test_other_work_under_a_name_that_the_run_needs_is_refused_at_once(train, tmp_path, name):
    mine = plant(tmp_path / "run" / name)
    with pytest.raises(asr.AsrError, match="another --output"):
        train(epochs=2, keep_checkpoints=1)
    assert contents(tmp_path / "run") | {tmp_path / "run/.lock": b""} == {
        mine: b"my own work\n",
        tmp_path / "run/.lock": b"",
    }


@pytest.mark.parametrize("name", ["log.jsonl", "validation.jsonl"])
def test_a_manifest_is_never_replaced_by_the_runs_own_files(train, corpus, tmp_path, name):
    write_manifest(manifest := tmp_path / "run" / name, read_manifest(corpus)[0])
    before = manifest.read_bytes()
    with pytest.raises(asr.AsrError):
        train(manifest, epochs=1)
    assert manifest.read_bytes() == before


def test_old_checkpoints_go_but_not_what_was_edited_or_added_in_them(train, tmp_path):
    train(epochs=3, keep_checkpoints=3)
    kept = tmp_path / "run/checkpoints"
    notes = plant(kept / "epoch-0001/notes.txt")
    plant(kept / "epoch-0002/config.json")
    edited = contents(kept / "epoch-0002")
    train(epochs=4, keep_checkpoints=1)
    assert list(contents(kept / "epoch-0001")) == [notes]
    assert contents(kept / "epoch-0002") == edited
    assert not (kept / "epoch-0003").exists()


@pytest.mark.parametrize("name", ["model/config.json", "log.jsonl"])
def test_a_file_that_was_edited_is_not_replaced_by_more_training(train, tmp_path, name):
    train(epochs=1)
    path = tmp_path / "run" / name
    plant(path, edited := path.read_text() + "\n\n")
    train(epochs=1)
    with pytest.raises(asr.AsrError, match=f"{path.name}: has been edited"):
        train(epochs=2)
    assert path.read_text() == edited


def test_the_rows_that_were_set_aside_are_saved_as_a_manifest(train, corpus, tmp_path, monkeypatch):
    validated, real = [], loop.validate

    def watched(model, valid, *rest):
        validated.extend(valid.utterances)
        return real(model, valid, *rest)

    monkeypatch.setattr(loop, "validate", watched)
    train(epochs=1)
    saved, problems = read_manifest(tmp_path / "run/validation.jsonl")
    assert saved and not problems
    assert [(row.clip, row.text) for row in saved] == [(row.clip, row.text) for row in validated]


def test_other_sound_of_the_same_length_is_not_taken_for_the_same_corpus(train, corpus):
    train(epochs=1)
    mute_a_little(corpus.with_name("sample-03.wav"))
    with pytest.raises(asr.AsrError, match="holds a run on other audio"):
        train(epochs=1)


def test_a_corpus_that_was_copied_elsewhere_resumes(train, corpus, tmp_path):
    train(epochs=1)
    moved = shutil.copytree(corpus.parent, tmp_path / "moved", copy_function=shutil.copyfile)
    shutil.rmtree(corpus.parent)
    train(moved / corpus.name, epochs=2)
    assert len((tmp_path / "run/log.jsonl").read_text().splitlines()) == 2
    [row] = read_manifest(tmp_path / "run/validation.jsonl")[0]
    assert row.clip.path.parent == moved


def test_the_digest_of_a_large_corpus_reads_a_bounded_sample_from_all_over_it():
    sizes = np.random.default_rng(0).integers(0, 10**6, 100_000).tolist()
    sample = list(data._sampled_blocks(list(range(len(sizes))), sizes))
    assert 0.9 < sum(len(blocks) for _, blocks in sample) / data.DIGEST_BLOCKS <= 1
    assert all(blocks[-1] * data.BLOCK_BYTES < sizes[file] for file, blocks in sample)
    assert np.diff([0, *(file for file, _ in sample), len(sizes)]).max() < 20


@pytest.mark.parametrize(("keep", "epoch"), [(3, 2), (1, 3)])
def test_a_deleted_model_comes_back_from_the_best_weights_that_are_left(
    train, tmp_path, monkeypatch, caplog, keep, epoch
):
    rates = iter([0.9, 0.2, 0.5])
    monkeypatch.setattr(
        loop, "validate", lambda *_: Validation({"valid_cer": next(rates)}, ("", ""))
    )
    shutil.rmtree(train(epochs=3, keep_checkpoints=keep))
    caplog.set_level("INFO", "asr")
    for _ in range(2):
        caplog.clear()
        model = train(epochs=3, keep_checkpoints=keep)
        assert f"Epoch {epoch} was best" in caplog.text
    kept = tmp_path / f"run/checkpoints/epoch-000{epoch}"
    for name in ("model.safetensors", "features.safetensors", "vocabulary.json", "config.json"):
        assert (model / name).read_bytes() == (kept / name).read_bytes()


def test_a_log_that_ran_past_the_last_save_is_cut_back(train, tmp_path):
    train(epochs=1)
    log = tmp_path / "run/log.jsonl"
    plant(log, log.read_text() + '{"epoch": 2, "ste')
    train(epochs=2)
    assert [json.loads(line)["epoch"] for line in log.read_text().splitlines()] == [1, 2]


def test_a_run_of_the_first_release_goes_on_with_the_rows_as_it_read_them(
    train, corpus, tmp_path, monkeypatch
):
    rows = [json.loads(line) for line in corpus.read_text().splitlines()]
    rows[0]["text"] = f"<UNSURE>{rows[0]['text']}</UNSURE>"
    rows[1]["text"] = "<unk>"
    corpus.write_text("".join(json.dumps(row) + "\n" for row in rows))
    with monkeypatch.context() as release:
        release.setattr("asr.corpus.manifest.without_tags", str)
        train(epochs=1)
    state = tmp_path / "run/state.safetensors"
    with safetensors.safe_open(state, "pt") as file:
        saved = json.loads(file.metadata()["run"])
    del saved["audio"], saved["languages"]
    tensors = safetensors.torch.load(state.read_bytes())
    safetensors.torch.save_file(tensors, state, {"run": json.dumps(saved)})

    # These keys meant nothing to that release.
    corpus.write_text(
        "".join(json.dumps(row | {"channel": 1, "lang": "en"}) + "\n" for row in rows)
    )
    for epochs in (2, 3):
        train(epochs=epochs)
        assert len((tmp_path / "run/log.jsonl").read_text().splitlines()) == epochs
