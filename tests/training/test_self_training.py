import logging
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import asr
from asr.corpus.manifest import read_manifest
from asr.text.characters import CharacterTokenizer
from asr.training import loop, self_training
from asr.training.validation import Validation


@pytest.fixture(scope="module")
def recordings(clips, tmp_path_factory):
    """One long recording of the samples, each in its own five seconds, and one of silence."""
    folder = tmp_path_factory.mktemp("untranscribed")
    spaced = [np.pad(clip, (0, 5 * 16000 - len(clip))) for clip in clips[:6]]
    soundfile.write(folder / "long.wav", np.concatenate(spaced), 16000)
    soundfile.write(folder / "silence.wav", np.zeros(16000), 16000)
    return folder


@pytest.fixture
def train(samples, recordings, tiny_model, tiny_settings, tmp_path):
    def run(rows=samples, untranscribed=recordings, **changes):
        settings = tiny_settings(**{"epochs": 1, "teacher": tiny_model, **changes})
        return asr.train(
            rows, tmp_path, valid=samples[:1], untranscribed=untranscribed, settings=settings
        )

    return run


def labels(folder):
    [manifest] = folder.glob("round-1/pseudo-labels.*.jsonl")
    return read_manifest(manifest)[0]


def weights(folder):
    return (folder / "model/model.safetensors").read_bytes()


def test_a_long_recording_is_cut_into_labelled_utterances(train, samples, tmp_path):
    train(self_training_rounds=1)
    rows = labels(tmp_path)
    assert len(rows) >= 3
    spoken = [samples[round(row.offset / 5)] for row in rows]
    assert asr.score([row.text for row in spoken], [row.text for row in rows], "cer").rate < 0.4
    assert [row.duration for row in rows] == pytest.approx([r.duration for r in spoken], abs=0.7)


@pytest.mark.parametrize(("rates", "kept"), [([0.3, 0.4], 0), ([0.3, 0.3], 0), ([0.3, 0.2], 1)])
def test_the_result_is_never_worse_on_validation(train, tmp_path, monkeypatch, rates, kept):
    scores = iter(rates)
    monkeypatch.setattr(
        loop, "validate", lambda *_: Validation({"valid_cer": next(scores)}, ("", ""))
    )
    train(self_training_rounds=1)
    assert weights(tmp_path) == weights(tmp_path / f"round-{kept}")
    assert weights(tmp_path) != weights(tmp_path / f"round-{1 - kept}")


def test_round_0_is_the_run_with_no_untranscribed_audio(train, samples, tiny_settings, tmp_path):
    train(self_training_rounds=1)
    asr.train(samples, tmp_path / "plain", valid=samples[:1], settings=tiny_settings(epochs=1))
    assert weights(tmp_path / "plain") == weights(tmp_path / "round-0")


def test_the_same_command_labels_nothing_again(train, tmp_path, monkeypatch):
    train(self_training_rounds=1)
    before = weights(tmp_path)
    monkeypatch.delattr(self_training, "load")
    train(self_training_rounds=1)
    assert weights(tmp_path) == before


def test_speech_that_trains_or_validates_is_not_labelled(train, samples, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "asr"):
        train(samples[1:], untranscribed=[replace(row, text=None) for row in samples])
    assert not labels(tmp_path) and "found no speech to learn from" in caplog.text
    assert weights(tmp_path) == weights(tmp_path / "round-0")


def test_a_folder_that_holds_a_single_run_is_kept(train, samples, tiny_settings, tmp_path):
    asr.train(samples, tmp_path, settings=tiny_settings(epochs=1))
    with pytest.raises(asr.AsrError, match="holds a run with no untranscribed audio"):
        train()


def test_a_folder_with_no_recordings_is_refused(train, tmp_path):
    with pytest.raises(asr.AsrError, match="has no recordings"):
        train(untranscribed=tmp_path)


@pytest.mark.parametrize(
    ("corpus", "label", "respelled"),
    [
        ("WELL KNOWN", "Well-known, now!", "WELL KNOWN NOW"),
        ("WELL KNOWN", "Box", "BOX"),
        ("one two", "one 2", ""),
        ("你好", "你們好。", "你們好"),
    ],
)
def test_a_teachers_text_is_spelled_as_the_corpus_is(corpus, label, respelled):
    assert self_training._respelled(label, CharacterTokenizer.from_texts([corpus])) == respelled
