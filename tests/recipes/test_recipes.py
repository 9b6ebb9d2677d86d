import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asr.cli.train import train

RECIPES = Path(__file__).parents[2] / "recipes"


def load(name):
    return runpy.run_path(str(RECIPES / name / "run.py"))


def make(folder, texts, *recordings):
    for name in [*texts, *recordings]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
    for name in recordings:
        soundfile.write(folder / name, np.random.default_rng(0).uniform(-0.1, 0.1, 8_000), 16_000)


def ids(parts):
    return {name: [row["id"] for row in rows] for name, rows in parts.items()}


def test_digits_tests_on_the_first_five_takes(tmp_path):
    make(tmp_path, {}, *(f"recordings/7_ann_{take}.wav" for take in (0, 4, 5, 7, 40)))
    parts = load("digits")["parts"](tmp_path)
    assert ids(parts) == {
        "train": ["7_ann_40", "7_ann_7"],
        "valid": ["7_ann_5"],
        "test": ["7_ann_0", "7_ann_4"],
    }
    assert parts["test"][0]["text"] == "seven"


def test_an4_validates_on_rows_taken_out_of_training(tmp_path):
    lines = "".join(f"<s> GO </s> (an{number}-fash-b)\n" for number in range(20))
    texts = {"etc/an4_train.transcription": lines, "etc/an4_test.transcription": "NO (c1-mbo-b)\n"}
    make(tmp_path, texts)
    parts = load("an4")["parts"](tmp_path)
    assert ids(parts) == {
        "train": [f"an{number}-fash-b" for number in range(1, 19)],
        "valid": ["an0-fash-b", "an19-fash-b"],
        "test": ["c1-mbo-b"],
    }
    assert (parts["train"][0]["text"].strip(), parts["train"][0]["speaker"]) == ("GO", "fash")


@pytest.mark.parametrize("folder", [".", "full_corpus_newsplit"])
def test_mboshi_validates_on_the_first_hundred_and_tests_on_dev(tmp_path, folder):
    for name in [*(f"train/ann_{number:03}" for number in range(101)), "dev/bo_1"]:
        make(
            tmp_path / folder,
            {f"{name}.mb.cleaned": "ώ\n", f"{name}.fr.cleaned.noPunct": "L&apos; Été\n"},
        )
    parts = load("mboshi")["parts"](tmp_path)
    assert (ids(parts)["train"], len(parts["valid"])) == (["ann_100"], 100)
    [row] = parts["test"]
    assert (row["text"], row["translation"], row["speaker"]) == ("ώ", "l'été", "bo")


def test_aishell_is_downloaded_once_and_each_speaker_is_unpacked(tmp_path, monkeypatch):
    make(tmp_path / "speaker", {}, "train/S1/A1.wav")
    shutil.make_archive(tmp_path / "site/data_aishell/wav/S1", "gztar", tmp_path / "speaker")
    archive = Path(shutil.make_archive(tmp_path / "data_aishell", "gztar", tmp_path / "site"))
    aishell = load("aishell")
    monkeypatch.setitem(aishell["download"].__globals__, "URL", archive.as_uri())
    for _ in range(2):
        corpus = aishell["download"](tmp_path / "download")
        archive.unlink(missing_ok=True)
    assert (aishell["parts"](corpus)["train"] / "S1/A1.wav").exists()


def test_a_bad_row_is_left_out_of_training_but_stops_a_test_set(tmp_path):
    make(tmp_path, {}, "a.flac", "b.wav", "c.ogg")
    rows = [{"audio": name, "text": "x"} for name in ("a", "b", "c", "absent")]
    with pytest.raises(SystemExit):
        load("digits")["recipe"].prepare(tmp_path, {"train": rows, "test": rows}, tmp_path / "out")
    assert len((tmp_path / "out/train.jsonl").read_text().splitlines()) == 3
    assert not (tmp_path / "out/test.jsonl").exists()


@pytest.mark.slow
def test_a_recipe_goes_from_a_corpus_to_a_model_and_its_scores(tmp_path):
    for speaker, part in enumerate(["train-clean-100", "dev-clean", "test-clean"]):
        chapter = f"{part}/{speaker}/1/{speaker}-1"
        make(tmp_path, {f"{chapter}.trans.txt": f"{speaker}-1-0 GO ON\n"}, f"{chapter}-0.flac")
    (tmp_path / "c.toml").write_text("model.width = 32")
    options = ["--corpus", ".", "--config", "c.toml", "--output", "out", "--epochs", "1"]
    subprocess.run(
        [sys.executable, RECIPES / "librispeech/run.py", *options], cwd=tmp_path, check=True
    )
    words = json.loads((tmp_path / "out/results.json").read_text())["wer"]
    assert words["hits"] + words["substitutions"] + words["deletions"] == 2
    assert (tmp_path / "out/model/config.json").exists()


def test_mboshi_also_tests_on_the_sentences_that_training_lacks(tmp_path):
    for name, french in {"train/a_1": "oui", "dev/a_2": "Oui", "dev/a_3": "non"}.items():
        make(tmp_path, {f"{name}.mb.cleaned": "x", f"{name}.fr.cleaned.noPunct": french})
    assert ids(load("mboshi")["parts"](tmp_path))["unseen"] == ["a_3"]


def test_taiwanese_drops_unspoken_labels_and_finds_the_cognates(tmp_path):
    table = "audio\than\ttailo\tmandarin\na.mp3\t跪\t【白】Kuī\t跪\nb.mp3\t跳\tthiàu\t跳舞\n"
    make(tmp_path, {"train.tsv": table, "test.tsv": table})
    parts = load("taiwanese")["parts"](tmp_path)
    assert {name: [row["text"] for row in rows] for name, rows in parts.items()} == {
        "train": ["thiàu"],
        "valid": ["kuī"],
        "test": ["kuī", "thiàu"],
        "cognates": ["kuī"],
    }


@pytest.mark.slow
def test_subtitled_recordings_become_a_translation_model_and_its_scores(clips, tmp_path):
    for number, clip in enumerate(clips[:3]):
        make(tmp_path, {f"e{number}.srt": "1\n00:00:00,100 --> 00:00:01,500\n<i>oui</i> non\n"})
        soundfile.write(tmp_path / f"e{number}.wav", clip, 16_000)
    (tmp_path / "c.toml").write_text("model.width = 32")
    options = ["--corpus", ".", "--config", "c.toml", "--output", "out", "--no-retime"]
    command = [sys.executable, RECIPES / "subtitles/run.py", *options, "--epochs", "1"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert set(json.loads((tmp_path / "out/results.json").read_text())) == {"chrf", "bleu"}
    assert json.loads((tmp_path / "out/model/config.json").read_text())["task"] == "translate"


def test_a_recipe_takes_every_training_flag_that_the_command_does():
    parser = load("digits")["recipe"].parser("run.py", "asr.toml", downloads=True)
    flags = {flag for option in train.params for flag in option.opts if flag.startswith("--")}
    assert flags - set(re.findall(r"--[\w-]+", parser.format_help())) == {"--train", "--valid"}


def test_no_sentence_of_the_new_speaker_is_used_and_no_recording_meets_its_text(tmp_path):
    texts = {f"train/ann_{number}": f"s{number}" for number in range(20)}
    for name, text in (texts | {"train/martial_1": "s0", "dev/martial_2": "s1"}).items():
        make(tmp_path, {f"{name}.mb.cleaned": text, f"{name}.fr.cleaned.noPunct": "x"})
    divide = runpy.run_path(str(RECIPES / "mboshi/new_speaker.py"))["divide"]
    parts, only_text, only_audio = divide(tmp_path, 10)
    groups = [*parts.values(), only_text, only_audio]
    assert list(map(len, groups)) == [9, 1, 2, 4, 4]
    assert sorted(row["text"] for rows in groups for row in rows) == sorted(texts.values())
