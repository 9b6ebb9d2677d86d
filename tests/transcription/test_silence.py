from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from asr.families.whisper.tokenizer import Tuning
from asr.transcription import silence, sinks
from asr.transcription.attempts import Attempt
from asr.transcription.options import Options
from asr.transcription.reading import encode
from asr.vad.windows import Window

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


def test_sinks_are_read_from_their_file_unless_it_is_damaged(tiny, tmp_path):
    file = tmp_path / "sinks.npy"
    np.save(file, [7])
    assert sinks.find_sinks(tiny.model, file).tolist() == [7]
    file.write_bytes(file.read_bytes()[:-1])
    found = sinks.find_sinks(tiny.model, file).tolist()
    assert 30 < len(found) < 200
    assert np.load(file).tolist() == found


def test_sinks_are_found_where_they_cannot_be_kept(tiny, tmp_path):
    (tmp_path / "file").touch()
    assert len(sinks.find_sinks(tiny.model, tmp_path / "file" / "sinks.npy")) > 30


def test_a_network_with_one_layer_changed_has_its_own_file(random_network):
    network, same, tuned = (random_network() for _ in range(3))
    tuned.encoder.blocks[1].attention.layer.query_key_value.weight.mul_(1.01)
    files = [sinks.sinks_file(own, torch.float32) for own in (network, same, tuned)]
    assert files[0] == files[1] != files[2]


def test_a_model_that_only_translates_english_has_sinks(tiny, tmp_path):
    tokenizer = copy(tiny.model.tokenizer)
    tokenizer.tuning = Tuning("translate", {"en": "de"})
    model = replace(tiny.model, tokenizer=tokenizer, task="translate")
    assert len(sinks.find_sinks(model, tmp_path / "sinks.npy")) > 30
