import json
from dataclasses import replace
from signal import SIGTERM, raise_signal

import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch

import asr
from asr.corpus.manifest import write_manifest
from asr.families.characters.model import load_checkpoint
from asr.families.loading import read_model
from asr.training import loop
from asr.training.loop import TrainingStopped

STILL = {"epochs": 1, "optimizer": {"learning_rate": 0}, "tune_search": False}
WHOLE_ENCODER = {"keep_encoder": True, "tune_search": False}


def test_a_model_gains_characters_and_keeps_what_it_knew(tiny_model, samples, clips, tmp_path):
    write_manifest(tmp_path / "new.jsonl", [replace(row, text="ŋ é!") for row in samples[:3]])
    settings = {**STILL, "start_from": str(tiny_model)}
    best = asr.train(tmp_path / "new.jsonl", tmp_path / "run", settings=settings)
    old, new = load_checkpoint(tiny_model), load_checkpoint(best)
    known = len(old.tokenizer)
    assert new.tokenizer.characters[: known - 1] == old.tokenizer.characters
    assert new.tokenizer.decode(new.tokenizer.encode("ŋé")) == "ŋé"

    def outputs(model):
        log_mel, lengths = model.front_end.extract(clips[:1])
        features = model.front_end.normalize(log_mel, lengths)
        logits, (ctc_logits, _), *_ = model.network(features, lengths, torch.tensor([[0, 5, 9]]))
        return logits[..., :known], ctc_logits[..., :known]

    torch.testing.assert_close(outputs(new), outputs(old))


def test_whispers_encoder_reads_real_lengths_and_frozen_layers_have_no_backward_pass(
    small_whisper, manifest, tmp_path, monkeypatch
):
    frames, tracked, real = [], {}, loop.joint_loss

    def watched(network, front_end, batch, config):
        frames.append(batch.frames.shape[1])
        for layer, block in enumerate(network.encoder.blocks):
            block.register_forward_hook(
                lambda _, __, output, layer=layer: tracked.update({layer: output.requires_grad})
            )
        return real(network, front_end, batch, config)

    monkeypatch.setattr(loop, "joint_loss", watched)
    settings = {"start_from": str(small_whisper), "frozen_layers": 1, "epochs": 2}
    best = asr.train(manifest, tmp_path, settings=settings | WHOLE_ENCODER)
    assert max(frames) < 600
    assert tracked == {0: False, 1: True}
    model = load_checkpoint(best)
    before, after = (m.network.encoder.state_dict() for m in (read_model(small_whisper), model))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed and all(name.startswith(("blocks.1.", "norm.")) for name in changed)
    assert model.network.ctc_head is not None and len(model.tokenizer) < 60


def test_no_clip_or_window_outgrows_the_position_table(
    small_whisper, samples, clips, tmp_path, caplog
):
    soundfile.write(tmp_path / "long.wav", np.resize(np.concatenate(clips), 31 * 16000), 16000)
    long = replace(samples[0], audio_filepath=str(tmp_path / "long.wav"), id=None)
    rows = [replace(long, duration=seconds) for seconds in (30.0, 29.9, 29.8, 30.5)]
    write_manifest(manifest := tmp_path / "long.jsonl", rows)
    settings = {"start_from": str(small_whisper), "epochs": 2}
    best = asr.train(manifest, tmp_path / "run", settings=settings | WHOLE_ENCODER)
    assert "long.jsonl:4: lasts 30.5 s, and the encoder reads at most 30 s" in caplog.text
    assert load_checkpoint(best).window_seconds == 30


def test_a_resumed_run_takes_its_statistics_from_its_state(
    manifest, tiny_settings, tmp_path, monkeypatch
):
    best = asr.train(manifest, tmp_path, settings=tiny_settings(epochs=1, keep_checkpoints=1))
    before = safetensors.torch.load_file(best / "features.safetensors")
    monkeypatch.delattr("asr.features.LogMel.fit")
    asr.train(manifest, tmp_path, settings=tiny_settings(epochs=2, keep_checkpoints=1))
    after = safetensors.torch.load_file(tmp_path / "checkpoints/epoch-0002/features.safetensors")
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_a_checkpoint_that_names_no_task_transcribes(tiny_model, tmp_path):
    for path in tiny_model.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    config = json.loads((tmp_path / "config.json").read_text())
    del config["task"], config["ctc_transcribes"]
    (tmp_path / "config.json").write_text(json.dumps({**config, "alignment_heads": [[0, 1]]}))
    model = load_checkpoint(tmp_path)
    assert (model.task, model.ctc_transcribes) == ("transcribe", True)
    assert model.alignment_heads == ((0, 1),)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": {"width": 64}}, r"has its own model\.width"),
        ({"size": "tiny"}, "has its own size"),
        ({"frozen_layers": 9}, "at most the encoder's 1 layers"),
        ({"language_token": "zh"}, "give --keep-decoder"),
        ({"start_from": None, "keep_decoder": True}, "give --from"),
        ({"lora_rank": 4}, "give --from and --keep-decoder"),
        ({"teacher": "tiny"}, "give --untranscribed"),
        ({"cascade": True}, "a cascade needs --task translate"),
        ({"start_from": "absent"}, "absent: no such model"),
    ],
)
def test_settings_that_do_not_suit_the_start_are_refused(
    tiny_model, manifest, tmp_path, settings, message
):
    with pytest.raises(asr.AsrError, match=message):
        asr.train(manifest, tmp_path, settings={"start_from": str(tiny_model), **settings})


@pytest.mark.parametrize(
    "kept",
    [
        {"pretrained_layers": 2, "augmentation.copies": 1, "tune_search": False},
        WHOLE_ENCODER,
        {"keep_decoder": True},
        {"keep_decoder": True, "lora_rank": 2},
    ],
)
def test_a_run_from_whisper_resumes_to_the_same_weights(
    small_whisper, samples, tmp_path, monkeypatch, kept
):
    write_manifest(manifest := tmp_path / "four.jsonl", samples[:4])
    settings = {"start_from": str(small_whisper), **kept}
    settings |= {"frozen_layers": 1, "epochs": 1, "batch_seconds": 3}
    whole = asr.train(manifest, tmp_path / "whole", settings=settings, device="cpu")
    real = loop.joint_loss
    with monkeypatch.context() as patch, pytest.raises(TrainingStopped):
        patch.setattr(loop, "joint_loss", lambda *args: raise_signal(SIGTERM) or real(*args))
        asr.train(manifest, tmp_path / "resumed", settings=settings, device="cpu")
    resumed = asr.train(manifest, tmp_path / "resumed", settings=settings, device="cpu")
    weights = "model.safetensors"
    assert (resumed / weights).read_bytes() == (whole / weights).read_bytes()


def test_a_family_that_offers_no_fine_tuning_is_refused_as_a_start(
    tiny_model, manifest, tmp_path, monkeypatch
):
    monkeypatch.delattr("asr.families.characters.model.CharacterModel.fine_tuning")
    with pytest.raises(asr.AsrError, match="model: only the lower layers of this kind"):
        asr.train(manifest, tmp_path, settings={"start_from": tiny_model})
