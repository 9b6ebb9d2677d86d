import tracemalloc

import numpy as np
import pytest

from asr.audio import SAMPLE_RATE, Clip, measure_duration, read_audio, stated_duration, stream_audio
from asr.audio.clock import Clock, Piece
from asr.errors import AudioError

PICTURE = "-f lavfi -i color=s=32x32:r=25:d=50"


def assert_heard(samples, part, seconds, tolerance=0.03):
    """`part` is in `samples` at this time. An encoder's delay is within the default tolerance."""
    start, margin = round(seconds * SAMPLE_RATE), SAMPLE_RATE // 5
    around = np.pad(samples[: start + len(part) + margin], (margin, 0))[start:]
    size = len(around) + len(part)
    likeness = np.fft.irfft(np.fft.rfft(around, size) * np.fft.rfft(part, size).conj(), size)
    assert likeness.max() > 0.7 * np.dot(part, part) > 0
    assert abs(likeness.argmax() - margin) / SAMPLE_RATE <= tolerance


def between(samples, start, end):
    return samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]


def assert_clips_agree(path, whole, offsets):
    for offset in offsets:
        clip, expected = read_audio(Clip(path, offset, 2)), between(whole, offset, offset + 2)
        assert len(clip) == pytest.approx(len(expected), abs=2)
        if expected.any():
            assert_heard(expected, clip, 0, tolerance=0.005)
        else:
            assert np.abs(clip).max() < 0.001


def with_gap(ffmpeg, name, codec, seconds):
    """The speech, with no packets for some time after its sixth second."""
    jump = f"asetnsamples=320,asetpts=PTS+gte(T\\,6)*{seconds}/TB"
    return ffmpeg(f"-i speech.wav -af {jump} -c:a {codec} {name}")


def joined(*paths):
    path = paths[0].with_stem("joined")
    path.write_bytes(b"".join(part.read_bytes() for part in paths))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "delay"),
    [
        ("a.mkv", "aac", 5),
        ("a.mp4", "aac", 5),
        ("a.ts", "aac", 5),
        ("a.mov", "pcm_s16le", 0.035),
        ("a.mkv", "flac", 35),
        ("a.ts", "aac", 35),
        ("a.mpg", "mp2", 35),
    ],
)
def test_sound_that_starts_after_the_picture_keeps_its_time(ffmpeg, speech, name, codec, delay):
    path = ffmpeg(f"{PICTURE} -itsoffset {delay} -i speech.wav -c:v mpeg2video -c:a {codec} {name}")
    whole = read_audio(path)
    assert_heard(whole, speech[: 8 * SAMPLE_RATE], delay, tolerance=0.003)
    assert measure_duration(path) == pytest.approx(delay + 12, abs=0.1)
    assert_clips_agree(path, whole, [0, max(0, delay - 1), delay + 0.3, delay + 7])


@pytest.mark.parametrize("name", ["a.mka", "a.ts"])
def test_a_file_whose_timestamps_all_start_late_starts_at_zero(ffmpeg, speech, name):
    path = ffmpeg(f"-i speech.wav -output_ts_offset 500 -c:a mp2 {name}")
    whole = read_audio(path)
    assert_heard(whole, between(speech, 0, 4), 0, tolerance=0.04)
    assert stated_duration(path) == pytest.approx(12, abs=0.5)
    assert_clips_agree(path, whole, [3, 8])


@pytest.mark.parametrize(
    ("name", "codec", "gap"),
    [
        ("a.webm", "libopus", 60),
        ("a.webm", "libopus", 660),
        ("a.opus", "libopus", 1),
        ("a.opus", "libopus", 660),
        ("a.ogg", "libvorbis", 660),
        ("a.oga", "flac", 60),
        ("a.m4a", "aac", 60),
        ("a.ts", "libopus", 660),
    ],
)
def test_a_gap_is_silence_and_each_word_stays_on_its_side(ffmpeg, speech, name, codec, gap):
    path = with_gap(ffmpeg, name, codec, gap)
    whole = read_audio(path)
    assert_heard(whole, between(speech, 4.5, 5.8), 4.5)
    assert_heard(whole, between(speech, 6.5, 11.5), 6.5 + gap)
    assert not between(whole, 6.4, 5.9 + gap).any()
    assert measure_duration(path) == pytest.approx(12 + gap, abs=0.1)
    assert_clips_agree(path, whole, [1, 5, 6 + gap / 2, 5 + gap, 9.5 + gap])


def test_a_long_gap_costs_no_memory(ffmpeg):
    path = with_gap(ffmpeg, "a.webm", "libopus", 660)
    tracemalloc.start()
    count = sum(map(len, stream_audio(path)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count > 660 * SAMPLE_RATE
    assert peak < 3_000_000


@pytest.mark.parametrize(
    "change",
    [
        "-c:a mp2 -output_ts_offset 6 -mpegts_start_pid 512",
        "-c:a ac3 -output_ts_offset 6 -mpegts_start_pid 512 -mpegts_pmt_start_pid 4400",
        "-c:a mp2 -mpegts_start_pid 512",
        "-c:a mp2",
        "-c:a mp2 -output_ts_offset 40000",
    ],
    ids=["pid", "pid, codec and table", "pid and clock", "clock set back", "clock set ahead"],
)
def test_a_broadcast_is_followed_through_a_change(ffmpeg, speech, change):
    path = joined(
        ffmpeg("-i speech.wav -t 6 -ar 48000 -c:a mp2 a.ts"),
        ffmpeg(f"-ss 6 -i speech.wav -ar 48000 {change} b.ts"),
    )
    whole = read_audio(path)
    assert len(whole) / SAMPLE_RATE == pytest.approx(12, abs=0.1)
    assert_heard(whole, between(speech, 1, 5), 1)
    assert_heard(whole, between(speech, 7, 11), 7)
    assert_clips_agree(path, whole, [2, 5, 9])


def test_a_broadcast_is_followed_to_another_pid_and_back(ffmpeg, speech):
    part = "-ss {0} -i speech.wav -t 4 -ar 48000 -output_ts_offset {0} -mpegts_start_pid {1} {0}.ts"
    path = joined(*(ffmpeg(part.format(*place)) for place in [(0, 256), (4, 512), (8, 256)]))
    whole = read_audio(path)
    for start in (0.5, 4.5, 8.5):
        assert_heard(whole, between(speech, start, start + 3), start)
    assert_clips_agree(path, whole, [3, 5, 9])


def test_a_track_that_ends_early_is_not_continued_by_the_one_beside_it(ffmpeg):
    path = ffmpeg("-t 4 -i speech.wav -i speech.wav -map 0 -map 1 a.ts")
    assert measure_duration(path) == pytest.approx(4, abs=0.1)


def test_a_broadcast_with_overwritten_packets_is_damaged(ffmpeg):
    path = ffmpeg("-i speech.wav -c:a aac a.ts")
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 20_000] = bytes(20_000)
    path.write_bytes(content)
    with pytest.raises(AudioError, match=r"damaged or cut off after [56]\."):
        read_audio(path)


def test_a_clip_of_ogg_files_joined_end_to_end_is_that_part_of_the_whole(ffmpeg):
    path = joined(ffmpeg("-i speech.wav -t 6 a.opus"), ffmpeg("-ss 6 -i speech.wav b.opus"))
    assert_clips_agree(path, read_audio(path), [2, 8])


def placed(timestamps):
    pieces = (Piece(timestamp, 0.02, None) for timestamp in timestamps)
    return np.array([start for start, _ in Clock(0, 3600).place(pieces)])


def test_jitter_and_a_corrupt_timestamp_do_not_break_up_the_sound():
    even = np.arange(1000) * 0.02
    stamped = even + np.random.default_rng(0).uniform(-0.06, 0.06, 1000)
    stamped[500:510] += 2000
    np.testing.assert_allclose(placed(stamped)[:-5], even[:-5], atol=1e-9)


@pytest.mark.parametrize("speed", [0.998, 1.002])
def test_a_sound_card_that_drifts_stays_on_the_clock(speed):
    stamped = np.arange(30_000) * 0.02 * speed
    assert np.abs(placed(stamped) - stamped).max() < 0.05


def test_timestamps_that_run_at_half_speed_do_not_cost_half_the_sound():
    assert placed(np.arange(5000) * 0.01)[-1] > 98
