import json

import numpy as np
import pytest
import soundfile
import torch

import asr
from asr.features import FeatureConfig, LogMel
from asr.training.augmentation import mix


def log_mel(samples):
    return LogMel(FeatureConfig()).extract([samples.astype(np.float32)])[0][0]


@pytest.mark.parametrize("snr_db", [5, 20])
def test_mixed_frames_resemble_those_of_mixed_samples(clips, snr_db):
    speech = clips[2]
    noise = np.random.default_rng(0).normal(size=len(speech))
    gain = speech[speech != 0].std() / 10 ** (snr_db / 20)
    difference = mix(log_mel(speech), log_mel(noise), snr_db) - log_mel(speech + gain * noise)
    assert difference.mean().abs() < 0.1  # 1 dB
    assert difference.abs().mean() < 0.15


def test_silence_is_not_made_into_noise(clips):
    speech = log_mel(clips[0])
    assert torch.equal(mix(speech, log_mel(np.zeros(len(clips[0]))), 10), speech)


def test_a_folder_of_noise_changes_training_in_a_way_that_repeats(
    manifest, tiny_settings, tmp_path, caplog
):
    def loss(name, **augmentation):
        settings = tiny_settings(epochs=1, augmentation=augmentation)
        asr.train(manifest, tmp_path / name, settings=settings)
        return json.loads((tmp_path / name / "log.jsonl").read_text())["loss"]

    (noise := tmp_path / "noise").mkdir()
    (noise / "broken.wav").write_text("not audio")
    with pytest.raises(asr.AsrError, match=r"noise: .*must be a folder with recordings"):
        loss("none", noise_dir=str(noise))
    assert "broken.wav" in caplog.text
    soundfile.write(noise / "hiss.wav", np.random.default_rng(0).uniform(-1, 1, 500_000), 16000)
    assert loss("a", noise_dir=str(noise)) == loss("b", noise_dir=str(noise)) != loss("clean")
