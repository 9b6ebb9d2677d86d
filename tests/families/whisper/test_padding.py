from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import asr
from asr.families.whisper import padding
from asr.families.whisper.tokenizer import Tuning


@pytest.fixture(scope="module")
def tiny():
    return asr.load("tiny")


@pytest.mark.parametrize("seconds", [0.05, 5, 20, 28.9, 29.6, 30])
def test_a_sample_keeps_the_speech_and_the_sinks_and_adds_up_to_the_window(tiny, seconds):
    model = tiny.model
    clips = [np.ones(int(length * 16_000), np.float32) for length in (seconds, 12)]
    positions, weights = (rows[0] for rows in model.features(clips, ["sampled"] * 2).sample)
    positions, weights = positions[weights > 0], weights[weights > 0]
    assert len(positions) * 320 == model.padded_length(len(clips[0]), "sampled")
    assert (positions.diff() > 0).all()
    assert weights.sum() == pytest.approx(1500)
    kept = set(positions[weights == 1].tolist())
    assert {*range(int(seconds * 50)), *model.silence.sinks, 1499} <= kept


def test_the_sinks_bring_the_decoder_closer_to_the_full_window(tiny, samples, clips):
    @torch.inference_mode()
    def log_probs(model, mode="sampled"):
        decoder, tokenizer = model.network.decoder, model.tokenizer
        steps = []
        for sample, clip in zip(samples[:4], clips, strict=False):
            state = model.encode(model.features([clip], [mode])).state
            tokens = tokenizer.prompt("en", "transcribe") + tokenizer.encode(sample.text)
            steps.append(decoder.output(decoder(torch.tensor([tokens]), state))[0, 3:])
        return torch.cat(steps).float().log_softmax(1)

    full = log_probs(tiny.model, "full")

    def divergence(model):
        return float((full.exp() * (full - log_probs(model))).sum(1).mean())

    silence = tiny.model.silence
    misplaced = replace(tiny.model, silence=replace(silence, sinks=silence.sinks - 40))
    assert divergence(tiny.model) < min(0.02, divergence(misplaced))


def test_sinks_are_read_from_their_file_unless_it_is_damaged(tiny, tmp_path):
    file = tmp_path / "sinks.npy"
    np.save(file, [7])
    assert padding.find_sinks(tiny.model, file).tolist() == [7]
    file.write_bytes(file.read_bytes()[:-1])
    found = padding.find_sinks(tiny.model, file).tolist()
    assert 30 < len(found) < 200
    assert np.load(file).tolist() == found


def test_sinks_are_found_where_they_cannot_be_kept(tiny, tmp_path):
    (tmp_path / "file").touch()
    assert len(padding.find_sinks(tiny.model, tmp_path / "file" / "sinks.npy")) > 30


def test_a_network_with_one_layer_changed_has_its_own_file(random_network):
    network, same, tuned = (random_network() for _ in range(3))
    tuned.encoder.blocks[1].attention.layer.query_key_value.weight.mul_(1.01)
    files = [padding.sinks_file(own, torch.float32) for own in (network, same, tuned)]
    assert files[0] == files[1] != files[2]


def test_a_model_that_only_translates_english_has_sinks(tiny, tmp_path):
    tokenizer = copy(tiny.model.tokenizer)
    tokenizer.tuning = Tuning("translate", {"en": "de"})
    model = replace(tiny.model, tokenizer=tokenizer, task="translate")
    assert len(padding.find_sinks(model, tmp_path / "sinks.npy")) > 30
