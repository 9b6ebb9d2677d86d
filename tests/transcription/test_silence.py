from dataclasses import replace

import numpy as np
import pytest
import torch

import asr
from asr.transcription import silence, sinks
from asr.transcription.attempts import Attempt
from asr.transcription.options import Options
from asr.transcription.reading import encode
from asr.transcription.windows import Window

ENGLISH = Options(language="en")


@pytest.mark.parametrize("seconds", [0.05, 5, 20, 28.9, 29.6, 30])
def test_a_sample_keeps_the_speech_and_the_sinks_and_adds_up_to_the_window(tiny, seconds):
    model = tiny.model
    attempts = [
        Attempt(Window.of(np.ones(int(length * 16_000), np.float32)), ENGLISH)
        for length in (seconds, 12)
    ]
    places, weights = (rows[0] for rows in silence.sample_of(model, attempts))
    places, weights = places[weights > 0], weights[weights > 0]
    assert len(places) * 320 == silence.padded_length(model, attempts[0])
    assert (places.diff() > 0).all()
    assert weights.sum() == pytest.approx(1500)
    assert {*range(int(seconds * 50)), *model.sinks, 1499} <= set(places[weights == 1].tolist())


def test_the_sinks_bring_the_decoder_closer_to_the_full_window(tiny, samples, clips):
    @torch.inference_mode()
    def log_probs(model, in_full=False):
        decoder, tokenizer = model.network.decoder, model.tokenizer
        steps = []
        for sample, clip in zip(samples[:4], clips, strict=False):
            state = encode(model, [Attempt(Window.of(clip), ENGLISH, in_full)], ENGLISH).state
            tokens = tokenizer.prompt("en", "transcribe") + tokenizer.encode(sample.text)
            steps.append(decoder.output(decoder(torch.tensor([tokens]), state))[0, 3:])
        return torch.cat(steps).float().log_softmax(1)

    full = log_probs(tiny.model, in_full=True)

    def divergence(model):
        return float((full.exp() * (full - log_probs(model))).sum(1).mean())

    misplaced = replace(tiny.model, sinks=tiny.model.sinks - 40)
    assert divergence(tiny.model) < min(0.02, divergence(misplaced))


def test_sinks_are_measured_once_and_again_if_their_file_is_damaged(tiny, tmp_path, monkeypatch):
    measured, measure = [], sinks._measure
    monkeypatch.setattr(sinks, "FOLDER", tmp_path)
    monkeypatch.setattr(sinks, "_measure", lambda model: measured.append(1) or measure(model))
    first, second = sinks.find_sinks(tiny.model), sinks.find_sinks(tiny.model)
    assert 30 < len(first) < 200
    assert len(measured) == 1
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:200])
    assert first.tolist() == second.tolist() == sinks.find_sinks(tiny.model).tolist()
    assert len(measured) == 2


def test_a_model_loads_where_its_sinks_cannot_be_kept(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(sinks, "FOLDER", tmp_path / "file" / "sinks")
    assert len(asr.load("tiny").model.sinks) > 30
