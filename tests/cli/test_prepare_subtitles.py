import json
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from asr.audio import read_audio
from asr.cli.main import main
from asr.corpus.manifest import read_manifest

RATE = 16_000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("show").mkdir()


def prepare(*options, source="show"):
    return CliRunner().invoke(main, ["prepare", source, "--output", "m.jsonl", *options])


def rows(name="m.jsonl"):
    return [json.loads(line) for line in Path(name).read_text("utf-8").splitlines()]


def write_srt(name, cues):
    def clock(seconds):
        return f"00:{seconds // 60:02.0f}:{seconds % 60:06.3f}"

    blocks = (f"1\n{clock(start)} --> {clock(end)}\n{text}\n\n" for start, end, text in cues)
    Path("show", name).write_text("".join(blocks), "utf-8")


def record(name, clips, samples, seed, count):
    """Write samples with pauses and one long break, and give each one's speech and text."""
    random = np.random.default_rng(seed)
    parts, cues = [np.zeros(RATE)], []
    for number, index in enumerate(random.integers(len(clips), size=count)):
        loud = np.flatnonzero(np.abs(clips[index]) > 0.02)
        start = sum(map(len, parts)) / RATE
        parts.append(clips[index][loud[0] : loud[-1]])
        cues.append((start, start + len(parts[-1]) / RATE, samples[index].text))
        pause = random.uniform(0.4, 3) + (20 if number + 1 == count // 2 else 0)
        parts.append(np.zeros(int(pause * RATE)))
    soundfile.write(f"show/{name}", np.concatenate(parts), RATE)
    return cues


def write_quiet(name):
    soundfile.write(f"show/{name}", np.zeros(3 * RATE), RATE)


def write_video(name, tracks):
    """`tracks` gives the codec and the one cue of each language."""
    with av.open(f"show/{name}", "w") as video:
        sound = video.add_stream("flac", rate=RATE, layout="mono")
        streams = [video.add_mux_stream(codec) for codec, _ in tracks.values()]
        for language, stream in zip(tracks, streams, strict=True):
            stream.metadata["language"] = language
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4 * RATE), np.int16), layout="mono")
        frame.sample_rate, frame.pts = RATE, RATE // 2  # The sound starts half a second late.
        video.mux([*sound.encode(frame), *sound.encode(None)])
        for stream, (_, text) in zip(streams, tracks.values(), strict=True):
            packet = av.Packet(text.encode())
            packet.stream, packet.time_base = stream, Fraction(1, 1000)
            packet.pts, packet.dts, packet.duration = 1500, 1500, 2000
            video.mux(packet)


def test_late_drifting_jumping_and_marked_up_subtitles_become_clean_rows(clips, samples):
    said = record("e1.wav", clips, samples, seed=0, count=40)
    cues = [
        (*(1.02 * (time - 20 * (n >= 20)) + 2 for time in (start, end)), f"- <i>{text}</i>")
        for n, (start, end, text) in enumerate(said)
    ]
    last = cues[-1][1]
    write_srt("e1.srt", [(0, 1, "[music]"), *cues, (last + 30, last + 32, "Never said.")])
    result = prepare("--task", "translate")

    assert result.exit_code == 0
    assert [row["translation"] for row in rows()] == [text for *_, text in said]
    times = [
        (row["offset"], start, end, row["offset"] + row["duration"])
        for row, (start, end, _) in zip(rows(), said, strict=True)
    ]
    assert np.all(np.diff(np.ravel(times)) > -0.002)
    assert [(row["translation"], row["reason"]) for row in rows("m.set-aside.jsonl")] == [
        ("[music]", "no spoken text"),
        ("Never said.", "matches no speech"),
    ]


@pytest.mark.slow
def test_a_wrong_or_unreadable_episode_is_named_and_stops_no_other(clips, samples):
    write_srt("good.srt", record("good.wav", clips, samples, seed=1, count=8))
    write_srt("wrong.srt", record("wrong.wav", clips, samples, seed=2, count=120))
    record("wrong.wav", clips, samples, seed=3, count=110)
    write_srt("broken.srt", [(0, 1, "Hello.")])
    Path("show/broken.wav").write_text("not audio")
    result = prepare()
    assert result.exit_code == 1
    assert "wrong.wav: its subtitles do not follow its speech" in result.stderr
    assert "broken.wav: not an audio" in result.stderr
    assert [row["id"] for row in rows()] == [f"good-000{number}" for number in range(1, 9)]


def test_no_retime_keeps_the_times_and_episodes_are_split_whole():
    for number in range(3):
        write_quiet(f"e{number}.wav")
        write_srt(f"e{number}.srt", [(0.25, 1, "one"), (1.5, 2.75, "two")])
    assert prepare("--no-retime", "--split-by", "episode").exit_code == 0
    parts = [rows(f"m{part}.jsonl") for part in ("", ".valid", ".test")]
    assert [len({row["audio_filepath"] for row in part}) for part in parts] == [1, 1, 1]
    assert [(row["offset"], row["duration"]) for row in parts[0]] == [(0.25, 0.75), (1.5, 1.25)]


@pytest.mark.parametrize("source", ["show", "show/S1.E1.wav"])
def test_files_in_several_languages_need_a_choice(source):
    write_quiet("S1.E1.wav")
    write_srt("S1.E1.en.srt", [(1, 2, "Hello")])
    write_srt("S1.E1.zh-TW.srt", [(1, 2, "你好")])
    write_srt("S1.E1.zh-TW.forced.srt", [(1, 2, "郵局")])
    assert "name one of 'en', 'zh-TW' with --subtitles" in prepare(source=source).stderr
    assert prepare("--no-retime", "--subtitles", "zh", source=source).exit_code == 0
    assert [row["text"] for row in rows()] == ["你好"]


def test_an_embedded_track_is_chosen_by_language():
    write_video("e1.mkv", {"eng": ("subrip", "Hello"), "chi": ("subrip", "<i>你\n好</i>")})
    assert "'1 eng', '2 chi'" in prepare().stderr
    assert prepare("--no-retime", "--subtitles", "chi").exit_code == 0
    assert [(row["offset"], row["duration"], row["text"]) for row in rows()] == [(1, 2, "你好")]


@pytest.mark.parametrize("tracks", [{"eng": ("hdmv_pgs_subtitle", "pixels")}, {}])
def test_subtitles_that_are_pictures_point_to_ocr(tracks):
    write_video("e1.mkv", tracks)
    result = prepare()
    assert result.exit_code == 1
    assert "OCR" in result.stderr


def test_two_languages_in_one_ass_file_need_a_choice_of_style():
    write_quiet("e1.wav")
    events = [
        f"Dialogue: 0,0:00:0{second}.00,0:00:0{second}.90,{style},,0,0,0,,{text}{second}"
        for style, text in [("CN", "好"), ("EN", "good")]
        for second in range(3)
    ]
    Path("show/e1.ass").write_text("\n".join(["[V4+ Styles]", "[Events]", *events]), "utf-8")
    assert "--tier, from 'CN', 'EN'" in prepare("--no-retime").stderr
    assert prepare("--no-retime", "--tier", "cn").exit_code == 0
    assert [row["text"] for row in rows()] == ["好0", "好1", "好2"]


def test_a_model_sets_aside_the_rows_with_the_text_of_others(tiny_model, samples):
    texts = [sample.text for sample in samples]
    texts[2] = texts[7]
    lines = (
        json.dumps({"id": sample.id, "audio_filepath": sample.audio_filepath, "text": text}) + "\n"
        for sample, text in zip(samples, texts, strict=True)
    )
    Path("in.jsonl").write_text("".join(lines))
    assert prepare("--model", str(tiny_model), source="in.jsonl").exit_code == 0
    assert [row["id"] for row in rows("m.set-aside.jsonl")] == [samples[2].id]


def gapless_lines(clips):
    """Record speech with its pauses cut out, and give lines of seven words that each last 2.1 s."""
    speech = np.concatenate(clips)
    frames = speech[: len(speech) // 800 * 800].reshape(-1, 800)
    speech = frames[frames.std(axis=1) > 0.01].ravel()
    count = int(len(speech) / RATE / 2.1)
    soundfile.write("show/talk.wav", speech[: round(count * 2.1 * RATE)], RATE)
    return [(round(2.1 * n, 3), [f"w{n}{letter}" for letter in "abcdefg"]) for n in range(count)]


def write_rolling_vtt(lines):
    """As a video site does: each line with its words' times, then alone for 10 ms, then above."""

    def clock(seconds):
        return f"00:{seconds // 60:02.0f}:{seconds % 60:06.3f}"

    blocks, above = ["WEBVTT\nKind: captions\nLanguage: en"], " "
    for start, (first, *rest) in lines:
        timed = "".join(f"<{clock(start + 0.3 * n)}><c> {w}</c>" for n, w in enumerate(rest, 1))
        times = [clock(start + seconds) for seconds in (0, 2.09, 2.1)]
        blocks.append(f"{times[0]} --> {times[1]} align:start position:0%\n{above}\n{first}{timed}")
        above = " ".join([first, *rest])
        blocks.append(f"{times[1]} --> {times[2]} align:start position:0%\n{above}\n ")
    Path("show/talk.en.vtt").write_text("\n\n".join(blocks) + "\n")


def write_staggered_srt(lines):
    write_srt("talk.srt", [(start, start + 4.2, " ".join(words)) for start, words in lines])


def write_gapless_srt(lines):
    write_srt("talk.srt", [(start, start + 2.1, " ".join(words)) for start, words in lines])


@pytest.mark.parametrize("write", [write_rolling_vtt, write_staggered_srt, write_gapless_srt])
def test_automatic_captions_over_gapless_speech_keep_their_unshared_words(clips, write):
    write(lines := gapless_lines(clips))
    assert prepare().exit_code == 0
    assert [(row.get("offset", 0), row["text"]) for row in rows()] == [
        (start, " ".join(words)) for start, words in lines
    ]
    assert [row["duration"] for row in rows()] == pytest.approx([2.1] * len(lines), abs=0.011)


@pytest.mark.parametrize("late_seconds", [0.8, 1.5])
def test_late_automatic_captions_are_not_taken_as_timed(clips, late_seconds):
    write_rolling_vtt([(start + late_seconds, words) for start, words in gapless_lines(clips)])
    assert "taken as timed" not in prepare().stderr


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")
@pytest.mark.parametrize(
    ("video", "text", "options", "track"),
    [
        ("e.mkv", "inside", [], 1),
        ("e.mkv", "inside", ["--audio-track", "eng"], 0),
        ("e.mp4", "inside", ["--no-retime", "--audio-track", "1"], 0),
        ("e.ts", "srt", [], 0),
        ("e.mkv", "eaf", [], 1),
    ],
)
def test_rows_of_a_dubbed_video_whose_sound_starts_late_are_on_the_players_clock(
    clips, samples, video, text, options, track
):
    """The tracks hold different speech from 5 s on. Only MPEG-TS cannot flag the second."""
    seconds = [len(clip) / RATE for clip in clips[:2]]
    write_srt("e.srt", [(5, 5 + seconds[track], "Hello")])
    inputs = ["-f", "lavfi", "-i", "color=size=16x16:rate=5:duration=16"]
    for sample in samples[:2]:
        inputs += ["-itsoffset", "5", "-i", sample.audio_filepath]
    streams = "-map 0 -map 1 -map 2 -c:v mpeg2video -r 25 -c:a aac -metadata:s:a:0 language=eng"
    streams += " -disposition:a:0 0 -disposition:a:1 default"
    if text == "inside":
        inputs += ["-i", "show/e.srt"]
        streams += " -map 3 -c:s " + ("mov_text" if video == "e.mp4" else "srt")
    subprocess.run(
        ["ffmpeg", "-v", "error", *inputs, *streams.split(), f"show/{video}"], check=True
    )
    if text != "srt":
        Path("show/e.srt").unlink()
    if text == "eaf":
        document = pytest.importorskip("pympi").Eaf()
        document.add_linked_file(video, mimetype="video/*", time_origin=2000)
        document.add_annotation("default", 3000, 3000 + int(1000 * seconds[track]), "Hello")
        document.to_file("show/e.eaf")

    assert prepare(*options).exit_code == 0
    [row], _ = read_manifest(Path("m.jsonl"))
    found, said = read_audio(row.clip), clips[track]
    size = len(found) + len(said)
    fits = np.fft.irfft(np.fft.rfft(found, size) * np.fft.rfft(said, size).conj(), size)
    lag = (fits.argmax() + len(said)) % size - len(said)
    assert fits.max() > 0.9 * (said @ said)
    assert row.offset + lag / RATE == pytest.approx(5, abs=0.1)
