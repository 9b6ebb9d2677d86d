import numpy as np
import pytest
import soxr
import torch

from asr.corpus.batching import padded_lengths
from asr.features import FeatureConfig, LogMel
from asr.training.augmentation import change_pace, change_pitch, draw_lengths_and_speeds, mask
from asr.training.config import AugmentationConfig


@pytest.mark.parametrize("speed", [0.9, 1.1])
def test_changed_frames_resemble_those_of_audio_played_at_that_speed(clips, speed):
    def log_mel(samples):
        frames = LogMel(FeatureConfig()).extract([samples])[0][0]
        return frames.clamp(min=frames.max() - 6)

    played = log_mel(soxr.resample(clips[2], 16000, 16000 / speed))
    paced = change_pace(log_mel(clips[2]), len(played))

    def distance(frames):
        return (frames - played).abs().mean()

    assert distance(change_pitch(paced, speed)) < 0.6 * distance(paced)


def test_drawn_lengths_follow_their_speed_and_mostly_need_no_padding():
    random = np.random.default_rng(0)
    frames = random.integers(100, 3000, 5000)
    drawn, speeds = draw_lengths_and_speeds(frames, AugmentationConfig(), random)
    assert (speeds.min(), speeds.max()) == pytest.approx((0.9, 1.1), abs=0.001)
    assert abs(drawn * speeds / frames - 1).max() < 0.11
    assert (padded_lengths(drawn) == drawn).mean() > 0.9
    still, _ = draw_lengths_and_speeds(frames, AugmentationConfig(speed=0, tempo=0), random)
    assert (still == frames).all()


def test_masks_hide_whole_bands_and_spans_in_proportion_to_length():
    torch.manual_seed(0)
    lengths = torch.tensor([1000] * 50 + [100] * 50)
    kept = mask(torch.ones(100, 1000, 80), lengths, AugmentationConfig()).bool()
    spans, bands = kept.any(2), kept.any(1)
    assert torch.equal(kept, spans[:, :, None] & bands[:, None])
    assert spans[50:, 100:].all()
    assert 0.05 < 1 - spans[:50].float().mean() < 0.3
    assert 0.05 < 1 - spans[50:, :100].float().mean() < 0.3
    assert 0.1 < 1 - bands.float().mean() < 0.3
