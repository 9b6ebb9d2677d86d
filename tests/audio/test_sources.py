import io
import os
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
import torch

from asr.audio import SAMPLE_RATE, Clip, open_source, read_audio, stated_duration
from asr.errors import AudioError


def integers(samples, bits=16):
    return (samples.astype(float) * 2 ** (bits - 1)).round().astype(f"int{bits}")


def at_44100(samples):
    return soxr.resample(samples, SAMPLE_RATE, 44_100)


def encoded(samples, container="FLAC"):
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, format=container)
    return file


def decoder(samples):
    decoded = SimpleNamespace(data=torch.from_numpy(at_44100(samples))[None], sample_rate=44_100)
    return SimpleNamespace(get_all_samples=lambda: decoded)


FORMS = {
    "float64": lambda samples: samples.astype(float),
    "int16": integers,
    "int32": lambda samples: integers(samples, 32),
    "int16 in int32": lambda samples: integers(samples).astype(np.int32),
    "uint16": lambda samples: (integers(samples).astype(int) + 2**15).astype(np.uint16),
    "floats at int16 scale": lambda samples: samples * 2**15,
    "list": lambda samples: samples.tolist(),
    "list of integers": lambda samples: integers(samples).tolist(),
    "channels last": lambda samples: np.stack([samples, samples], 1),
    "channels first": lambda samples: np.stack([samples, -samples]),
    "batch of one": lambda samples: samples[None, None],
    "tensor": lambda samples: torch.from_numpy(samples)[None].requires_grad_(),
    "bfloat16": lambda samples: torch.from_numpy(samples).bfloat16(),
    "samples and rate": lambda samples: (at_44100(samples), 44_100),
    "rate and samples": lambda samples: (44_100, integers(at_44100(samples))),
    "bytes": lambda samples: encoded(samples).getvalue(),
    "bytes for FFmpeg": lambda samples: encoded(samples, "AIFF").getvalue(),
    "file object just written": encoded,
    "dict": lambda samples: {"array": at_44100(samples), "sampling_rate": 44_100, "path": "gone"},
    "dict of bytes": lambda samples: {"bytes": encoded(samples).getvalue(), "path": "gone"},
    "decoder": decoder,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_recording_is_the_same_sound_each_time_it_is_read(speech, form):
    recording = open_source(FORMS[form](speech))
    for copy in (recording, recording, pickle.loads(pickle.dumps(recording))):
        samples = read_audio(copy)
        assert samples.dtype == np.float32
        assert np.linalg.norm(samples - speech) < 0.03 * np.linalg.norm(speech)
    assert stated_duration(recording) == pytest.approx(12)


def test_samples_at_another_rate_are_resampled(speech):
    samples = read_audio(open_source(at_44100(speech), sample_rate=44_100))
    assert np.linalg.norm(samples - speech) < 0.03 * np.linalg.norm(speech)


def test_floats_are_left_exactly_as_they_are_even_if_they_clip(speech):
    loud = speech * (1.5 / np.abs(speech).max())
    assert np.array_equal(read_audio(loud), loud)


def test_a_pipe_can_be_read_twice(speech):
    reader, writer = os.pipe()
    os.write(writer, encoded(speech[:1000], "WAV").getvalue())
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        recording = open_source(pipe)
    assert len(read_audio(recording)) == len(read_audio(recording)) == 1000


def test_an_open_file_on_disk_is_not_held_in_memory(samples):
    with samples[0].clip.path.open("rb") as file:
        assert open_source(file).content == samples[0].clip.path.absolute()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "NoneType is not audio"),
        (["a.wav", "b.wav"], "list is not audio"),
        ([[0.0, 0.0], [0.0]], "list is not audio"),
        ({"text": "hello"}, "needs 'array'"),
        (io.StringIO("hello"), "open as text"),
        (b"", "empty"),
        ({"bytes": b"hello" * 99, "path": "a.mp3"}, "a.mp3: not an audio"),
        ((np.zeros(9), 1), "1 Hz is outside the limits"),
        ({"array": np.zeros(9), "sampling_rate": "fast"}, "number of hertz"),
    ],
)
def test_what_is_not_audio_is_refused_with_the_cause(source, cause):
    with pytest.raises(AudioError, match=cause):
        read_audio(source)


@pytest.mark.parametrize("span", [(-1, 1), (0, -1), (float("nan"), 1), (0, 10**400)])
def test_an_impossible_offset_or_duration_is_refused(samples, span):
    with pytest.raises(AudioError, match="must be from 0 to"):
        read_audio(Clip(samples[0].clip.path, *span))


def test_an_unreadable_file_has_no_stated_duration(tmp_path):
    assert stated_duration(tmp_path / "absent.wav") is None


@pytest.mark.parametrize(("subtype", "scale"), [("FLOAT", 1), ("FLOAT", 2**15), ("DOUBLE", 2**31)])
def test_a_file_of_floats_is_read_at_one_scale_in_every_clip(clips, tmp_path, subtype, scale):
    samples = np.concatenate([np.full(SAMPLE_RATE, 1e-4, np.float32), clips[0]])
    soundfile.write(path := tmp_path / "a.wav", samples * scale, SAMPLE_RATE, subtype)
    np.testing.assert_allclose(read_audio(path), samples, atol=1e-7)
    np.testing.assert_allclose(read_audio(Clip(path, 0, 0.5)), 1e-4, atol=1e-7)
