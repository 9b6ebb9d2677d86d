import librosa
import numpy as np
import pytest
import torch

from asr.features import FeatureConfig, LogMel


@pytest.mark.parametrize("mels", [40, 80, 128])
@pytest.mark.slow  # librosa compiles itself on first use.
def test_log_mel_equals_librosas(clips, mels):
    ours, lengths = LogMel(FeatureConfig(mels=mels)).extract(clips[:1])
    power = librosa.feature.melspectrogram(
        y=clips[0], sr=16000, n_fft=400, hop_length=160, n_mels=mels, pad_mode="reflect"
    )
    theirs = np.log10(power.T[:-1].clip(min=1e-10))
    assert lengths.tolist() == [len(theirs)]
    audible = theirs > theirs.max() - 8
    np.testing.assert_allclose(ours[0].numpy()[audible], theirs[audible], atol=1e-3)


@pytest.mark.parametrize("centering", ["spectrum", "level", "none"])
def test_a_clips_features_do_not_depend_on_its_batch_mates(clips, centering):
    front_end = LogMel(FeatureConfig(centering=centering))
    batch = [clips[0], clips[1][:4000] / 1000, clips[2][8000:8170]]
    together = front_end.normalize(*front_end.extract(batch))
    for row, clip in zip(together, batch, strict=True):
        [alone] = front_end.normalize(*front_end.extract([clip]))
        torch.testing.assert_close(row[: len(alone)], alone, atol=1e-4, rtol=0)
        assert not row[len(alone) :].any()


def test_a_quiet_copy_has_the_same_features(clips):
    front_end = LogMel(FeatureConfig())
    loud, quiet = front_end.normalize(*front_end.extract([clips[0], clips[0] / 10]))
    torch.testing.assert_close(loud, quiet, atol=1e-2, rtol=0)


def test_fitted_statistics_standardize_the_corpus(clips):
    front_end = LogMel(FeatureConfig(centering="none"))
    spectrograms = [front_end.extract([clip]) for clip in clips]
    front_end.fit([log_mel[0] for log_mel, _ in spectrograms])
    frames = torch.cat([front_end.normalize(*spectrogram)[0] for spectrogram in spectrograms])
    torch.testing.assert_close(frames.mean(0), torch.zeros(80), atol=1e-3, rtol=0)
    torch.testing.assert_close(frames.std(0), torch.ones(80), atol=1e-3, rtol=0)
