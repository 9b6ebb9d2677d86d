import numpy as np
import pytest
import soundfile

from asr.audio import (
    SAMPLE_RATE,
    Clip,
    channels,
    open_source,
    read_audio,
    speaker_channels,
    stream_audio,
)
from asr.errors import AudioError


@pytest.fixture(scope="module")
def voices(speech):
    """(2, samples): one speaks for the first 7 s of 12, and the other for the last 7."""
    seconds = np.arange(len(speech)) / SAMPLE_RATE
    return np.stack([speech * (seconds < 7), speech[::-1] * (seconds > 5)]).astype(np.float32)


def hiss(shape, level=1e-4):
    return np.random.default_rng(0).normal(0, level, shape)


def in_a_room(voices):
    """Each microphone is nearer to one voice, and has its own reverberation of both."""
    rng, size = np.random.default_rng(0), voices.shape[1]
    responses = rng.normal(0, 0.02, (2, 2, 6000)) * np.logspace(0, -3, 6000)
    responses[..., 0], responses[..., 40] = np.eye(2), 0.5 * (1 - np.eye(2))
    return np.fft.irfft((np.fft.rfft(responses, size) * np.fft.rfft(voices)).sum(1), size)


CALLS = {
    "clean": lambda voices: voices,
    "one is faint": lambda voices: voices * [[1], [0.1]],
    "crosstalk": lambda voices: voices + 0.1 * voices[::-1],
    "echo": lambda voices: voices + 0.1 * np.pad(voices[::-1], ((0, 0), (4000, 0)))[:, :-4000],
    "late echo": lambda voices: (
        voices + 0.1 * np.pad(voices[::-1], ((0, 0), (11_000, 0)))[:, :-11_000]
    ),
}
ORDINARY = {
    "the same twice": lambda voices: voices.sum(0) * np.ones((2, 1)),
    "inverted": lambda voices: voices.sum(0) * [[1], [-1]],
    "one silent": lambda voices: voices.sum(0) * [[1], [0]],
    "one a faint copy": lambda voices: voices.sum(0) * [[0.05], [1]],
    "panned": lambda voices: voices + 0.4 * voices[::-1],
    "one in the centre": lambda voices: np.stack([voices[0], voices.sum(0)]),
    "spaced microphones": in_a_room,
    "5.1": lambda voices: np.pad(voices, ((0, 4), (0, 0))),
    "mono": lambda voices: voices.sum(0),
    "silence": np.zeros_like,
}


@pytest.mark.parametrize("kind", CALLS)
def test_each_side_of_a_call_has_its_own_speaker_and_not_the_other(voices, kind):
    call = CALLS[kind](voices) + hiss(voices.shape)
    sides = speaker_channels(call)
    assert [side.channel for side in sides] == [0, 1]
    seconds = np.arange(voices.shape[1]) / SAMPLE_RATE
    for side, channel, own, other in [
        (sides[0], call[0], seconds < 7, seconds > (8 if kind == "late echo" else 7.5)),
        (sides[1], call[1], seconds > 5, seconds < 4.5),
    ]:
        samples = read_audio(side)
        assert np.linalg.norm(samples[own]) > 0.99 * np.linalg.norm(channel[own])
        assert samples[other].std() < 0.01 * speech_level(voices)


def speech_level(voices):
    return voices.sum(0).std()


@pytest.mark.parametrize("kind", ORDINARY)
def test_anything_but_a_call_is_one_source(voices, kind):
    sound = ORDINARY[kind](voices)
    sound = sound + hiss(sound.shape)
    (source,) = speaker_channels(sound)
    assert source is sound


@pytest.mark.parametrize("arguments", ["-ar 8000 -c:a pcm_mulaw a.wav", "a.mp3", "a.m4a", "a.opus"])
def test_a_call_is_known_through_a_lossy_codec(ffmpeg, tmp_path, voices, arguments):
    soundfile.write(tmp_path / "call.wav", CALLS["crosstalk"](voices).T, SAMPLE_RATE)
    assert len(speaker_channels(ffmpeg(f"-i call.wav {arguments}"))) == 2


@pytest.mark.parametrize("name", ["a.wav", "a.aiff"])
def test_a_call_is_known_though_one_side_is_silent_for_minutes(tmp_path, speech, name):
    call = np.zeros((20, len(speech), 2), np.float32)
    call[:18, :, 0], call[18:, :, 1] = speech, speech
    soundfile.write(tmp_path / name, call.reshape(-1, 2), SAMPLE_RATE)
    assert len(speaker_channels(tmp_path / name)) == 2


def test_little_is_heard_of_long_stereo_and_nothing_of_mono(tmp_path, speech, monkeypatch):
    heard, add = [], channels.StereoImage.add
    monkeypatch.setattr(
        channels.StereoImage,
        "add",
        lambda image, block, rate: heard.append(len(block) / rate) or add(image, block, rate),
    )
    sound = np.tile(speech, 30)
    assert len(speaker_channels(sound)) == 1
    assert not heard
    assert len(speaker_channels(np.stack([sound, sound]))) == 1
    assert 0 < sum(heard) < 60


@pytest.mark.parametrize("name", ["a.wav", "a.aiff"])
def test_a_chosen_channel_is_read_alone_and_as_it_is(tmp_path, voices, name):
    path, call = tmp_path / name, CALLS["crosstalk"](voices)
    soundfile.write(path, call.T, SAMPLE_RATE)
    for channel in (0, 1):
        clip = Clip(path, 3, 6, channel)
        np.testing.assert_allclose(read_audio(clip), call[channel, 48_000:144_000], atol=1e-4)
        assert speaker_channels(clip) == [clip]
    for channel in (-1, 2):
        with pytest.raises(AudioError, match=f"{name}: has no channel {channel}.* 0 to 1"):
            read_audio(Clip(path, channel=channel))


def test_both_sides_of_a_cut_off_call_give_all_that_is_left(tmp_path, voices):
    soundfile.write(tmp_path / "a.wav", CALLS["crosstalk"](voices).T, SAMPLE_RATE)
    recording = open_source((tmp_path / "a.wav").read_bytes()[: -2 * 4 * SAMPLE_RATE])
    for side in speaker_channels(recording):
        blocks = []
        with pytest.raises(AudioError, match=r"cut off after 10\.0 s"):
            blocks.extend(stream_audio(side))
        assert side.channel is not None
        assert sum(map(len, blocks)) == 10 * SAMPLE_RATE
