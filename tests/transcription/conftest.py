import shutil
import subprocess

import numpy as np
import pytest

import asr
from asr.audio import read_audio


@pytest.fixture(scope="session")
def tiny():
    return asr.load("tiny")


@pytest.fixture(scope="session", params=["whisper", "characters"])
def either(request, tiny):
    return tiny if request.param == "whisper" else asr.load(request.getfixturevalue("tiny_model"))


@pytest.fixture(scope="session")
def join():
    """Makes one recording of parts, and gives the start and end of each."""

    def make(parts, pause_seconds=1.0):
        pause = np.zeros(int(16000 * pause_seconds), np.float32)
        ends = np.cumsum([len(part) + len(pause) for part in parts]) / 16000 - pause_seconds
        spans = [(end - len(part) / 16000, end) for end, part in zip(ends, parts, strict=True)]
        return np.concatenate([piece for part in parts for piece in (part, pause)]), spans

    return make


@pytest.fixture(scope="session")
def sounds():
    """A minute each of sounds that are not speech."""
    random, time = np.random.default_rng(0), np.arange(60 * 16000) / 16000
    roots = np.repeat(130 * 2 ** (random.integers(24, size=120) / 12), 8000)
    chords = sum(np.sin(2 * np.pi * roots * ratio * time) for ratio in (1, 1.26, 1.5, 2, 2.52, 3))
    sounds = {
        "silence": 0 * time,
        "noise": random.normal(0, 0.05, len(time)),
        "hum": sum(np.sin(2 * np.pi * 50 * n * time) / n for n in range(1, 9)) / 10,
        "tones": np.sin(2 * np.pi * 700 * time) * (time % 0.6 < 0.3) / 3,
        "chord": sum(np.sin(2 * np.pi * hz * time) for hz in (262, 330, 392)) / 10,
        "music": chords * np.exp(-4 * (time % 0.5)) / 20,
    }
    return {name: sound.astype(np.float32) for name, sound in sounds.items()}


@pytest.fixture(scope="session")
def say(tmp_path_factory):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    path = tmp_path_factory.mktemp("said") / "said.wav"

    def speak(text, voice):
        subprocess.run(["espeak-ng", "-v", voice, "-s", "145", "-w", path, text], check=True)
        return read_audio(path)

    return speak
