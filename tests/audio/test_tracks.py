import logging

import numpy as np
import pytest

from asr.audio import Clip, is_media, measure_duration, open_source, read_audio
from asr.errors import AudioError

SILENCE = "-f lavfi -t 3 -i anullsrc=r=16000:cl=mono"


@pytest.fixture
def film(ffmpeg):
    """Tracks of 2, 4 and 6 seconds, in English, German and Chinese. German is the default."""
    inputs = " ".join(f"-t {seconds} -i speech.wav" for seconds in (2, 4, 6))
    languages = " ".join(
        f"-map {index} -metadata:s:a:{index} language={code}"
        for index, code in enumerate(["eng", "ger", "zho"])
    )
    return ffmpeg(f"{inputs} {languages} -disposition:a:0 0 -disposition:a:1 default -c flac a.mka")


def test_the_default_track_is_read_and_the_others_are_listed_once(film, caplog):
    with caplog.at_level(logging.INFO, "asr"):
        recording = open_source(open_source(film))
        assert measure_duration(recording) == measure_duration(film) == 4
    (message,) = caplog.messages
    assert "track 2 (ger); it also has 1 (eng), 3 (zho)" in message


def test_a_track_is_chosen_by_its_number_or_any_code_of_its_language(film, caplog):
    for names, seconds in [([1, "1", "en", "EN-us"], 2), (["de", "deu"], 4), (["zh-TW", "chi"], 6)]:
        for name in names:
            assert measure_duration(open_source(film, track=name)) == seconds
    assert len(read_audio(Clip(film, 4.5, 1, track=3))) == 16_000
    assert not caplog.messages


@pytest.mark.parametrize("track", [0, 4, "fr", ""])
def test_a_track_that_is_not_there_is_refused_with_a_list(film, track):
    with pytest.raises(AudioError, match=r"a.mka: has no audio track .*1 \(eng\), 2 \(ger\), 3"):
        read_audio(Clip(film, track=track))


def test_a_wav_has_one_track(ffmpeg, tmp_path):
    assert len(read_audio(Clip(tmp_path / "speech.wav", track=1)))
    with pytest.raises(AudioError, match="no audio track 2"):
        read_audio(Clip(tmp_path / "speech.wav", track=2))


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts"])
def test_a_silent_track_gives_way_to_one_with_sound_unless_it_is_asked_for(ffmpeg, name):
    path = ffmpeg(f"{SILENCE} -t 3 -i speech.wav -map 0 -map 1 {name}")
    assert np.abs(read_audio(path)).max() > 0.05
    assert np.abs(read_audio(Clip(path, 0.5, 2))).max() > 0.05
    assert np.abs(read_audio(Clip(path, track=1))).max() < 0.001


def test_a_default_track_that_only_starts_in_silence_is_kept(ffmpeg):
    path = ffmpeg("-i speech.wav -map 0 -map 0 -filter:a:0 adelay=30s -c flac a.mka")
    assert measure_duration(path) == 42


@pytest.mark.parametrize(
    "arguments",
    ["a.m4b", "a.m2ts", "-ar 48000 a.ac3", "-ar 8000 a.gsm", "-f webm a.weba", "-f wav take.001"],
)
def test_whatever_can_be_read_by_name_is_media(ffmpeg, arguments):
    path = ffmpeg(f"-t 2 -i speech.wav {arguments}")
    assert is_media(path)
    assert measure_duration(path) == pytest.approx(2, abs=0.1)


def test_pictures_documents_and_playlists_are_not_media_whatever_they_are_called(ffmpeg, tmp_path):
    contents = {
        "a.png": ffmpeg("-f lavfi -i color=s=32x32 -frames:v 1 picture.png").read_bytes(),
        "a.pdf": b"%PDF-1.4\n" + np.random.default_rng(0).bytes(50_000),
        "a.srt": b"1\n00:00:01,000 --> 00:00:02,000\nHello\n",
        "a.m3u8": b"#EXTM3U\n#EXT-X-TARGETDURATION:12\n#EXTINF:12,\nspeech.wav\n#EXT-X-ENDLIST\n",
        "a.txt": b"These are words.\n" * 100,
        "a.csv": b"",
    }
    for name, content in contents.items():
        for path in (tmp_path / name, tmp_path / "a", tmp_path / "a.cleaned"):
            path.write_bytes(content)
            assert not is_media(path), name


def test_a_damaged_recording_is_media_so_that_it_gets_reported(tmp_path):
    (tmp_path / "a.MP3").touch()
    assert is_media(tmp_path / "a.MP3")
