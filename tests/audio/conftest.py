import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from asr.audio import SAMPLE_RATE


@pytest.fixture(scope="session")
def speech(clips):
    """Twelve seconds of real speech."""
    return np.resize(np.concatenate(clips), 12 * SAMPLE_RATE)


@pytest.fixture
def ffmpeg(tmp_path, speech):
    """Runs the program where `speech.wav` is, and returns the file that it made."""
    if not shutil.which("ffmpeg"):
        pytest.skip("the ffmpeg program is not installed")
    soundfile.write(tmp_path / "speech.wav", speech, SAMPLE_RATE)

    def run(arguments):
        command = ["ffmpeg", "-v", "fatal", "-nostdin", "-y", *arguments.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return tmp_path / command[-1]

    return run
