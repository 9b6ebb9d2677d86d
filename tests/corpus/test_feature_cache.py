import os
import shutil
import time
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
import torch

from asr.corpus import feature_cache
from asr.corpus.feature_cache import FeatureCache, shared_recordings
from asr.features import FeatureConfig, LogMel

LOG_MEL = LogMel(FeatureConfig())


@pytest.fixture
def row(samples, tmp_path):
    path = shutil.copy(samples[0].audio_filepath, tmp_path / "clip.flac")
    return replace(samples[0], audio_filepath=str(path), duration=None)


def test_cached_frames_are_those_of_transcription_and_need_no_decoding(
    row, clips, tmp_path, monkeypatch
):
    cache = FeatureCache(tmp_path / "cache", LOG_MEL)
    cache.load([row])
    monkeypatch.delattr("asr.corpus.feature_cache.read_audio")
    expected = LogMel(FeatureConfig()).extract(clips[:1])[0][0]
    torch.testing.assert_close(cache.load([row])[0].float(), expected, atol=0.004, rtol=0)


def test_the_cache_notices_other_audio_settings_and_cuts(row, samples, clips, tmp_path):
    cache = FeatureCache(tmp_path / "cache", LOG_MEL)
    cache.load([row])
    assert (
        FeatureCache(tmp_path / "cache", LogMel(FeatureConfig(mels=40))).load([row])[0].shape[1]
        == 40
    )
    assert len(cache.load([replace(row, offset=0.5, duration=1.0)])[0]) == 100
    shutil.copy(samples[2].audio_filepath, row.audio_filepath)
    assert len(cache.load([row])[0]) == len(clips[2]) // 160


def test_a_torn_entry_is_made_again(row, tmp_path):
    cache = FeatureCache(tmp_path / "cache", LOG_MEL)
    [whole] = cache.load([row])
    [entry] = (tmp_path / "cache").rglob("*.f16")
    entry.write_bytes(entry.read_bytes()[:500])
    assert torch.equal(cache.load([row])[0], whole)


def test_the_rows_of_a_long_recording_are_cached_in_one_pass(row, clips, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "episode.wav", np.concatenate(clips), 16000)
    episode = replace(row, audio_filepath=str(tmp_path / "episode.wav"))
    spans = [(21.5, 2.0), (0.0, 1.25), (3.0, 15.0), (4.01, 0.5)]
    rows = [replace(episode, offset=offset, duration=duration) for offset, duration in spans]
    expected = FeatureCache(tmp_path / "one by one", LOG_MEL).load(rows)

    passes = Mock(wraps=feature_cache.stream_audio)
    monkeypatch.setattr(feature_cache, "stream_audio", passes)
    monkeypatch.delattr(feature_cache, "read_audio")
    cache = FeatureCache(tmp_path / "cache", LOG_MEL)
    for _ in range(2):
        cache.fill(shared_recordings([*rows, row]))
    assert passes.call_count == 1
    torch.testing.assert_close(cache.load(rows), expected, atol=0, rtol=0)


def test_each_channel_has_its_own_frames(row, clips, tmp_path):
    left, right = clips[0][:24000], clips[1][:24000]
    soundfile.write(tmp_path / "call.wav", np.stack([left, right], axis=1), 16000)
    call = replace(row, audio_filepath=str(tmp_path / "call.wav"), duration=0.5)
    rows = [replace(call, channel=side, offset=offset) for side in (0, 1) for offset in (0.5, 1.0)]
    cache = FeatureCache(tmp_path / "cache", LOG_MEL)
    cache.fill(shared_recordings(rows))
    parts = [side[start:][:8000] for side in (left, right) for start in (8000, 16000)]
    expected = cache.front_end.extract(parts)[0]
    torch.testing.assert_close(torch.stack(cache.load(rows)).float(), expected, atol=0.01, rtol=0)


def test_other_sound_of_the_same_size_and_time_is_noticed(row, clips, tmp_path):
    soundfile.write(path := tmp_path / "clip.wav", clips[0], 16000)
    row, status = replace(row, audio_filepath=str(path)), path.stat()
    cache = FeatureCache(tmp_path / "cache", LOG_MEL)
    [before] = cache.load([row])
    time.sleep(0.02)  # A file system's clock moves in ticks.
    soundfile.write(path, clips[0] / 2, 16000)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not torch.equal(cache.load([row])[0], before)
