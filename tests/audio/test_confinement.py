import shutil

import pytest

from asr.audio import read_audio
from asr.errors import AudioError

SEGMENT = "#EXTM3U\n#EXT-X-TARGETDURATION:3600\n#EXTINF:2,\nother.flac\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("script.wav", "ffconcat version 1.0\nfile other.flac\n"),
        ("list.m3u8", SEGMENT + "#EXT-X-ENDLIST\n"),
        ("live.m3u8", SEGMENT),
    ],
)
def test_a_file_that_names_another_does_not_open_it(tmp_path, samples, name, text):
    shutil.copy(samples[0].audio_filepath, tmp_path / "other.flac")
    (tmp_path / name).write_text(text)
    with pytest.raises(AudioError, match=f"{name}: not an audio or video file"):
        read_audio(tmp_path / name)
