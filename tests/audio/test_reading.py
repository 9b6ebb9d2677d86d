import os
import struct
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from asr.audio import SAMPLE_RATE, Clip, measure_duration, read_audio, stated_duration, stream_audio
from asr.errors import AudioError

CODECS = {
    "mp3": "libmp3lame",
    "m4a": "aac",
    "opus": "libopus",
    "webm": "libopus",
    "mp4": "aac",
    "ts": "mp2",
}


def sweep(seconds, rate=SAMPLE_RATE):
    """A rising tone. No two parts are alike, so a shift of even one sample shows."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (300 + 50 * time) * time)).astype(np.float32)


def write(path, seconds, rate=48_000, options=None):
    samples = sweep(seconds, rate)
    if (extension := path.suffix[1:]) not in CODECS:
        soundfile.write(path, samples, rate)
        return path
    with av.open(str(path), "w", options=options) as container:
        video = add_video(container) if extension == "mp4" else []
        stream = container.add_stream(CODECS[extension], rate=rate, layout="mono")
        stream.codec_context.bit_rate = 192_000  # PyAV 19.2 cannot flush some MP3s of 128 kb/s.
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*video, *stream.encode(frame), *stream.encode(None)])
    return path


def add_video(container):
    stream = container.add_stream("mpeg4", rate=1, width=16, height=16)
    frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
    return [*stream.encode(frame), *stream.encode(None)]


def assert_same_sound(samples, expected, tolerance=0.1):
    """A lossy codec may pad or trim the end, and is least exact at the edges."""
    assert -0.005 < (len(samples) - len(expected)) / SAMPLE_RATE < 0.05
    middle = slice(100, len(expected) - 100)
    error = np.linalg.norm(samples[middle] - expected[middle]) / np.linalg.norm(expected[middle])
    assert error < tolerance


def read_until_error(path):
    blocks = []
    with pytest.raises(AudioError, match=path.name) as error:
        blocks.extend(stream_audio(path))
    return np.concatenate(blocks), str(error.value)


@pytest.fixture(autouse=True)
def libraries_print_nothing(capfd):
    yield
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("container", "subtype", "rate", "channels"),
    [
        ("WAV", "PCM_U8", 8_000, 1),
        ("WAV", "ULAW", 8_000, 1),
        ("WAV", "PCM_16", 16_000, 1),
        ("WAV", "PCM_24", 96_000, 2),
        ("WAVEX", "FLOAT", 44_100, 6),
        ("RF64", "PCM_16", 48_000, 2),
        ("AIFF", "PCM_16", 22_050, 2),
        ("FLAC", "PCM_24", 44_100, 2),
        ("OGG", "VORBIS", 44_100, 2),
        ("NIST", "PCM_16", 16_000, 1),
        ("MP3", "MPEG_LAYER_III", 44_100, 2),
    ],
)
def test_any_format_rate_and_channel_count_is_the_same_sound(
    tmp_path, container, subtype, rate, channels
):
    path = tmp_path / "-錄 音: 1.wav"
    soundfile.write(
        path, np.tile(sweep(1, rate)[:, None], channels), rate, subtype, None, container
    )
    assert_same_sound(read_audio(path), sweep(1))
    assert measure_duration(path) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("extension", ["mp3", "m4a", "opus", "webm", "mp4"])
def test_a_compressed_file_is_the_same_sound_whatever_it_is_called(tmp_path, extension):
    path = write(tmp_path / f"a.{extension}", 1).rename(tmp_path / "a.wav")
    assert_same_sound(read_audio(path), sweep(1))


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_from_a_pipe_is_read_to_its_end(tmp_path, size):
    path = write(tmp_path / "a.wav", 1)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = struct.pack("<I", size)
    path.write_bytes(data)
    assert_same_sound(read_audio(path), sweep(1))


@pytest.mark.parametrize(("right", "gain"), [(-1, 1), (0, 0.5)])
def test_an_inverted_or_silent_channel_does_not_cancel_the_other(tmp_path, right, gain):
    soundfile.write(tmp_path / "a.wav", np.outer(sweep(1), [1, right]), SAMPLE_RATE)
    assert_same_sound(read_audio(tmp_path / "a.wav"), gain * sweep(1), 0.001)


def test_quiet_sound_is_kept(tmp_path):
    soundfile.write(tmp_path / "a.wav", sweep(1) / 100, SAMPLE_RATE)
    assert_same_sound(read_audio(tmp_path / "a.wav"), sweep(1) / 100, 0.01)


@pytest.mark.parametrize("count", [0, 1, 159, 400])
@pytest.mark.parametrize("rate", [16_000, 48_000])
def test_a_few_samples_or_none_are_not_an_error(tmp_path, count, rate):
    soundfile.write(tmp_path / "a.wav", np.zeros(count * rate // SAMPLE_RATE), rate)
    assert len(read_audio(tmp_path / "a.wav")) == count


def test_each_unreadable_file_is_named_with_its_cause(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.mp3").write_text("These are words, not sound.\n" * 50)
    (tmp_path / "text.txt").write_text("These are words, not sound.\n" * 50)
    soundfile.write(tmp_path / "nan.wav", np.full(100, np.nan), 44_100, "FLOAT")
    with av.open(str(tmp_path / "silent.mp4"), "w") as container:
        container.mux(add_video(container))
    causes = {
        "absent.wav": "No such file",
        "empty.wav": "empty",
        "text.mp3": "not an audio or video file",
        "text.txt": "no audio",
        "nan.wav": "NaN",
        "silent.mp4": "no audio track",
    }
    for name, cause in causes.items():
        with pytest.raises(AudioError, match=f"{name}: .*{cause}"):
            read_audio(tmp_path / name)


@pytest.mark.parametrize("extension", ["wav", "flac", "ogg", "opus", "mp3", "m4a", "ts"])
def test_a_clip_is_that_part_of_the_whole(tmp_path, extension):
    path = write(tmp_path / f"a.{extension}", 6)
    whole = read_audio(path)
    for offset in (0, 0.25, 0.52, 3.1, 5):
        start = round(offset * SAMPLE_RATE)
        clip = read_audio(Clip(path, offset, 1))
        assert_same_sound(clip, whole[start : start + SAMPLE_RATE], 0.02)


def test_a_clip_of_webm_is_right_to_the_millisecond_of_its_timestamps(tmp_path):
    clip = read_audio(Clip(write(tmp_path / "a.webm", 4), 2, 1))
    likeness = np.correlate(sweep(4)[2 * SAMPLE_RATE - 100 : 3 * SAMPLE_RATE + 100], clip)
    assert abs(likeness.argmax() - 100) <= SAMPLE_RATE / 1000


def test_a_gap_in_the_timestamps_is_silence_so_that_later_times_hold(tmp_path):
    whole, gapped = write(tmp_path / "a.webm", 4), tmp_path / "b.webm"
    with av.open(str(whole)) as source, av.open(str(gapped), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size and not 1 < packet.pts * packet.time_base < 2.5:
                packet.stream = stream
                copy.mux(packet)
    samples = read_audio(gapped)
    assert len(samples) / SAMPLE_RATE == pytest.approx(4, abs=0.02)
    assert np.abs(samples[20_000:36_000]).max() < 0.001 < samples[44_000:].std()


@pytest.mark.parametrize("extension", ["wav", "mp3"])
@pytest.mark.parametrize("span", [(1, 3), (5, 1), (5, None)])
def test_a_clip_past_the_end_is_an_error(tmp_path, extension, span):
    with pytest.raises(AudioError, match="ends before"):
        read_audio(Clip(write(tmp_path / f"a.{extension}", 2), *span))


@pytest.mark.parametrize("extension", ["wav", "flac", "mp3", "ogg", "opus", "m4a", "webm"])
def test_a_cut_off_file_gives_what_is_left_and_says_where_it_ends(tmp_path, extension):
    options = {"movflags": "faststart"} if extension == "m4a" else None
    path = write(tmp_path / f"a.{extension}", 8, options=options)
    os.truncate(path, path.stat().st_size * 2 // 3)
    samples, message = read_until_error(path)
    seconds = len(samples) / SAMPLE_RATE
    assert 3 < seconds < 6.5
    assert f"after {seconds:.1f} s" in message
    assert_same_sound(samples, sweep(seconds))


@pytest.mark.parametrize("extension", ["flac", "mp3", "opus", "m4a"])
@pytest.mark.parametrize("filler", ["zeros", "noise"])
def test_damage_in_the_middle_is_an_error_that_says_where(tmp_path, extension, filler):
    path = write(tmp_path / f"a.{extension}", 8)
    data = bytearray(path.read_bytes())
    start, size = len(data) // 2, len(data) // 10
    data[start : start + size] = (
        np.random.default_rng(0).bytes(size) if filler == "noise" else bytes(size)
    )
    path.write_bytes(data)
    samples, message = read_until_error(path)
    assert 2.5 < float(message.split("after ")[1].split()[0]) < 5
    assert_same_sound(samples[: 2 * SAMPLE_RATE], sweep(2))


@pytest.mark.parametrize("extension", ["mp3", "flac"])
def test_a_tag_after_the_audio_is_not_damage(tmp_path, extension):
    path = write(tmp_path / f"a.{extension}", 2)
    path.write_bytes(path.read_bytes() + b"TAG" + b"A title".ljust(125, b"\0"))
    assert_same_sound(read_audio(path), sweep(2))


def test_an_mp3_whose_length_can_only_be_guessed_is_not_taken_for_cut_off(tmp_path):
    # Silence takes few bits, so a length guessed from the first frames is far too long.
    samples = np.concatenate(
        [np.zeros(48_000), np.random.default_rng(0).uniform(-0.5, 0.5, 96_000)]
    )
    path = tmp_path / "a.mp3"
    soundfile.write(path, samples, 48_000, bitrate_mode="VARIABLE", compression_level=0.2)
    path.write_bytes(path.read_bytes().replace(b"Xing", bytes(4), 1))
    assert len(read_audio(path)) / SAMPLE_RATE == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_an_mp3_that_states_no_length_is_cut_off_if_it_ends_inside_a_frame(tmp_path, rate):
    path = write(tmp_path / "a.mp3", 2, rate, {"write_xing": "0"})
    read_audio(path)
    os.truncate(path, path.stat().st_size - 100)
    assert "cut off" in read_until_error(path)[1]


@pytest.mark.parametrize(("extension", "rate"), [("mp3", 44_100), ("opus", 48_000)])
def test_files_joined_end_to_end_are_read_through(tmp_path, extension, rate):
    first = write(tmp_path / f"a.{extension}", 1)
    second = write(tmp_path / f"b.{extension}", 2, rate)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    assert len(read_audio(first)) / SAMPLE_RATE == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize("extension", ["wav", "mp3"])
def test_a_long_recording_comes_in_short_blocks(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    soundfile.write(path, sweep(25, 8_000), 8_000)  # At this rate, PyAV 19 writes an MP3 late.
    blocks = list(stream_audio(path))
    assert max(map(len, blocks)) < 11 * SAMPLE_RATE
    assert_same_sound(np.concatenate(blocks), sweep(25))


@pytest.mark.parametrize("samples", [np.zeros((80, 300)), np.zeros(9, complex), np.full(9, np.inf)])
def test_an_array_that_is_not_sound_is_refused(samples):
    with pytest.raises(AudioError):
        read_audio(samples)


@pytest.mark.skipif("ASR_CORPORA" not in os.environ, reason="ASR_CORPORA is not set")
def test_real_mp3_files_are_not_taken_for_damaged():
    paths = sorted(Path(os.environ["ASR_CORPORA"], "common-voice").rglob("*.mp3"))[::10]
    assert paths
    assert all(len(read_audio(path)) for path in paths)


def test_a_tag_that_is_not_utf8_does_not_stop_a_file_from_being_read(tmp_path):
    path = tmp_path / "old.mka"
    with av.open(path, "w", format="matroska", options={"write_crc32": "0"}) as container:
        container.metadata["title"] = "cafe au lait"
        stream = container.add_stream("pcm_f32le", rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 16_000), np.float32), "flt", "mono")
        frame.sample_rate = 16_000
        container.mux([*stream.encode(frame), *stream.encode()])
    path.write_bytes(path.read_bytes().replace(b"cafe au", "café au".encode("latin-1")))
    assert len(read_audio(path)) == 16_000


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF, 3_072_000])
def test_a_wav_of_over_4_gib_is_read_to_its_end(tmp_path, size):
    """The file is sparse. The last size is what is left of the real one in 32 bits."""
    path, rate = tmp_path / "a.wav", 192_000
    soundfile.write(path, np.zeros((0, 8)), rate, "PCM_16")
    with path.open("r+b") as file:
        file.seek(40)
        file.write(struct.pack("<I", size))
        file.seek(44 + 1500 * rate * 16)
        file.write(np.repeat(sweep(2, rate) * 2**15, 8).astype("<i2").tobytes())
    assert_same_sound(read_audio(Clip(path, 1500)), sweep(2))
    assert stated_duration(path) == pytest.approx(1502, abs=0.01)


def test_a_wav_whose_recorder_crashed_is_read_past_its_stated_size(tmp_path):
    path = write(tmp_path / "a.wav", 3)
    data = bytearray(path.read_bytes())
    data[40:44] = struct.pack("<I", 48_000)
    path.write_bytes(data)
    assert_same_sound(read_audio(path), sweep(3))
    assert measure_duration(path) == 3


def test_a_large_chunk_after_a_wavs_samples_is_not_sound(tmp_path):
    path = write(tmp_path / "a.wav", 1)
    path.write_bytes(path.read_bytes() + b"id3 " + struct.pack("<I", 90_000) + b"x" * 90_000)
    assert_same_sound(read_audio(path), sweep(1))


@pytest.mark.parametrize("name", ["a.mp3", "-write_xing 0 a.mp3", "a.aac", "a.ac3", "a.ts"])
def test_padding_after_the_last_frame_is_not_damage(ffmpeg, name):
    whole = ffmpeg(f"-t 2 -i speech.wav -ar 48000 {name}").read_bytes()
    count = len(read_audio(whole))
    for padding in (b"\0", b"\n", bytes(5000), b"<html></html>" * 40):
        assert len(read_audio(whole + padding)) == pytest.approx(count, abs=512)


@pytest.mark.parametrize("name", ["a.aac", "a.ac3"])
def test_bare_frames_that_end_inside_one_are_cut_off(ffmpeg, name):
    path = ffmpeg(f"-t 3 -i speech.wav -ar 48000 {name}")
    os.truncate(path, path.stat().st_size // 2 + 77)
    assert "cut off" in read_until_error(path)[1]


@pytest.mark.parametrize("codec", ["gsm_ms -ar 8000", "g722", "g726 -ar 8000", "adpcm_ima_wav"])
def test_a_telephone_wav_is_measured_and_cut_like_any_other(ffmpeg, codec):
    path = ffmpeg(f"-i speech.wav -c:a {codec} a.wav")
    assert measure_duration(path) == pytest.approx(12, abs=0.15)
    expected = read_audio(path)[9 * SAMPLE_RATE : 11 * SAMPLE_RATE]
    assert_same_sound(read_audio(Clip(path, 9, 2)), expected)


@pytest.mark.parametrize("container", ["WAV", "AIFF", "AU"])
@pytest.mark.parametrize("rate", [1, 10_000_000])
def test_an_absurd_sample_rate_is_refused_with_the_limit(tmp_path, container, rate):
    soundfile.write(tmp_path / "a.wav", np.zeros(100_000), rate, format=container)
    for read in (read_audio, measure_duration):
        with pytest.raises(AudioError, match=f"a.wav: .* {rate} Hz .* 1,000 to 768,000 Hz"):
            read(tmp_path / "a.wav")
