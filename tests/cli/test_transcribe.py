import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace

import av
import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

import asr
from asr.cli.main import main
from asr.formats import FORMATS
from asr.transcription.recognizer import Recognizer
from asr.transcription.transcript import Segment, Span, Transcript, Update

NO_MODEL = ["--model", "nowhere"]  # With this, a run succeeds only if it loads no model.


@pytest.fixture
def run(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, **keywords):
        model = [] if "--model" in arguments else ["--model", tiny_model]
        words = ["transcribe", *model, *arguments]
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **keywords)

    return invoke


@pytest.fixture
def record(clips, tmp_path):
    """Saves a sample under a name."""

    def save(name, number=0):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / name, clips[number], 16_000)
        return name

    return save


@pytest.fixture(scope="module")
def texts(tiny_model, clips):
    lines = [f"{each.text}\n" for each in asr.load(tiny_model).transcribe_all(clips[:3])]
    assert len(set(lines)) == 3
    return lines


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in files}


def test_bad_files_are_named_and_the_others_are_done(run, record, texts, tmp_path):
    (tmp_path / "notes.wav").write_text("no audio here")
    (tmp_path / "empty.wav").touch()
    (tmp_path / "bare").mkdir()
    soundfile.write("nan.wav", np.full(16_000, np.nan), 16_000, "FLOAT")
    with av.open("mute.mp4", "w") as video:
        stream = video.add_stream("mpeg4", rate=1, width=16, height=16)
        video.mux([*stream.encode(av.VideoFrame(16, 16, "yuv420p")), *stream.encode()])
    causes = {
        "notes.wav": "not an audio",
        "empty.wav": "empty",
        "nan.wav": "NaN",
        "mute.mp4": "no audio track",
        "absent.wav": "No such file",
        "bare": "no audio or video files",
    }
    inputs = [record("one.wav", 0), *causes, record("two.wav", 1)]
    printed, written = run(*inputs), run(*inputs, "--output-dir", "out")
    assert printed.stdout == texts[0] + texts[1]
    assert contents(tmp_path / "out") == {"one.txt": texts[0], "two.txt": texts[1]}
    for result in (printed, written):
        messages = dict(line.split(": ", 2)[1:] for line in result.stderr.splitlines())
        assert (result.exit_code, messages.keys()) == (1, causes.keys())
        assert all(causes[name] in message for name, message in messages.items())


def test_a_damaged_file_gives_its_text_and_is_never_taken_for_finished(run, clips, tmp_path):
    pause = np.zeros(16_000, np.float32)
    soundfile.write("talk.flac", np.concatenate([x for c in clips[:4] for x in (c, pause)]), 16_000)
    whole = (tmp_path / "talk.flac").read_bytes()
    (tmp_path / "talk.flac").write_bytes(whole[: len(whole) // 2])
    for _ in range(2):
        result = run("talk.flac", "--output-dir", "out")
        assert result.exit_code == 1
        assert "talk.flac: damaged or cut off after" in result.stderr
    part = contents(tmp_path / "out")["talk.txt"]
    assert part.strip()

    shutil.copytree("out", "edited")
    (tmp_path / "edited/talk.txt").write_text("corrected")
    (tmp_path / "talk.flac").write_bytes(whole)
    assert run("talk.flac", "--output-dir", "out").exit_code == 0
    assert len(contents(tmp_path / "out")["talk.txt"]) > len(part)
    assert run("talk.flac", "--output-dir", "edited").exit_code == 1
    assert contents(tmp_path / "edited") == {"talk.txt": "corrected"}


def test_no_output_is_overwritten_unless_asked(run, record, texts, tmp_path):
    (tmp_path / "one.srt").write_text("corrected by hand")
    arguments = [record("one.wav"), "--output-format", "srt,txt", "--output-dir", "."]
    assert "one.srt is already there" in run(*arguments).stderr
    assert (tmp_path / "one.srt").read_text() == "corrected by hand"
    assert (tmp_path / "one.txt").read_text() == texts[0]
    assert run(*arguments, "--overwrite").exit_code == 0
    assert "-->" in (tmp_path / "one.srt").read_text()


@pytest.mark.parametrize("together", [True, False])
def test_namesakes_each_get_a_file_and_keep_it(run, record, texts, tmp_path, together):
    inputs = [record(name, n) for n, name in enumerate(["a/talk.wav", "b/Talk.wav", "a/talk.flac"])]
    for group in [inputs] if together else [[each] for each in inputs]:
        result = run(*group, "--output-dir", "out")
        assert result.exit_code == 0
    assert "talk-a-flac.txt" in result.stderr
    expected = dict(zip(["talk.txt", "Talk-b-wav.txt", "talk-a-flac.txt"], texts, strict=True))
    assert contents(tmp_path / "out") == expected
    assert run(*inputs[::-1], "--output-dir", "out", *NO_MODEL).exit_code == 0
    assert run(*inputs[:0:-1], "--output-dir", "out", "--overwrite").exit_code == 0
    assert contents(tmp_path / "out") == expected


def test_a_folder_is_mirrored_without_hidden_or_other_files(run, record, texts, tmp_path):
    for number, name in enumerate(["in/one.WAV", "in/deep/er/one.flac", "in/-v1.2 會議.wav"]):
        record(name, number)
    record("in/.hidden.wav"), record("in/.cache/two.wav")
    (tmp_path / "in/notes.txt").write_text("no audio here")
    result = run("in", "in/one.WAV", "--output-dir", "out")
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr == "in: passed over 1 of 4 files as not audio or video (1 .txt)\n"
    names = ["one.txt", "deep/er/one.txt", "-v1.2 會議.txt"]
    assert contents(tmp_path / "out") == dict(zip(names, texts, strict=True))


def test_an_interrupted_job_is_finished_by_the_same_command(run, record, tmp_path):
    for number in range(3):
        record(f"in/{number}.wav", number)
    arguments = ["in", "--output-format", "txt", "--output-format", "srt", "--output-dir"]
    assert run(*arguments, "whole").exit_code == 0

    flushes = iter([True] * 3)

    def die_at_the_fourth_file(_):
        if not next(flushes, False):
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", die_at_the_fourth_file)
        assert run(*arguments, "out").exit_code != 0
    whole, out = contents(tmp_path / "whole"), tmp_path / "out"
    assert contents(out) == {name: whole[name] for name in ("0.txt", "0.srt", "1.txt")}

    (out / ".1.srt.99.partial").write_text("left by a kill")
    (out / "1.txt").write_text("corrected")
    result = run(*arguments, "out")
    assert result.exit_code == 0
    assert "Skipped 1 of 3" in result.stderr
    assert contents(out) == whole | {"1.txt": "corrected"}
    assert not list(out.glob("*.partial"))

    shutil.move("in", "moved")
    assert run("moved", *arguments[1:], "out", *NO_MODEL).exit_code == 0


def test_a_file_for_other_audio_or_another_task_is_not_taken_for_finished(run, record, texts):
    arguments = [record("one.wav", 0), "--output-dir", "."]
    assert run(*arguments).exit_code == 0
    translated = run(*arguments, "--task", "translate")
    record("one.wav", 1)
    for result, cause in [(translated, "another job"), (run(*arguments), "changed")]:
        assert result.exit_code == 1
        assert cause in result.stderr


def test_a_rerun_says_which_files_came_from_another_model_or_language(run, record, tiny_model):
    arguments = [record("one.wav"), "--output-dir", "out", "--language", "en"]
    assert run(*arguments).exit_code == 0
    assert "Warning" not in run(*arguments[:-1], "English", "--threads", "1").stderr
    result = run(*arguments, *NO_MODEL, "--no-vad")
    assert result.exit_code == 0
    assert (
        f"1 of the files kept in out came from `--model {tiny_model} --language en`, "
        "not `--model nowhere --language en --no-vad`"
    ) in result.stderr


def test_several_formats_go_to_the_current_folder_as_in_whisper(run, record, texts, tmp_path):
    result = run(record("one.wav"), "--output_format", "all")
    assert (result.exit_code, result.stdout) == (0, "")
    assert (tmp_path / "one.txt").read_text() == texts[0]
    assert "-->" in (tmp_path / "one.srt").read_text()


def test_all_formats_are_written_at_once(run, record, tmp_path):
    assert run(record("one.wav"), "--output_format", "all", "--output_dir", "out").exit_code == 0
    written = contents(tmp_path / "out")
    assert written.keys() == {f"one.{each.extension}" for each in FORMATS.values()}
    assert len(written["one.ctm"].splitlines()) == len(written["one.txt"].split())
    assert 'RELATIVE_MEDIA_URL="../one.wav"' in written["one.eaf"]


@pytest.mark.parametrize(
    ("flags", "has_words"),
    [
        ([], False),
        (["--word-timestamps"], True),
        (["--word_timestamps", "True"], True),
        (["--word_timestamps", "False"], False),
        (["--word_timestamps=true", "--initial_prompt", ""], True),
    ],
)
def test_whispers_spellings_work(run, record, texts, flags, has_words):
    written = json.loads(run(*flags, record("one.wav"), "--output_format", "json").stdout)
    assert written["text"] == texts[0].strip()
    assert ("words" in written["segments"][0]) == has_words


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-f", "docx"], "no format is called 'docx'"),
        (["-f", ","], "no format is called ''"),
        (["-o", "one.wav/out"], "cannot be written: Not a directory"),
        ([], "nowhere: no such model"),
    ],
)
def test_a_mistake_is_found_before_any_decoding(run, record, flags, cause):
    result = run(record("one.wav"), *flags, *NO_MODEL)
    assert result.exit_code != 0
    assert cause in result.stderr


def test_standard_input_takes_a_wav_without_a_length_and_an_mp4(
    run, record, clips, texts, tmp_path
):
    wav = bytearray((tmp_path / record("one.wav")).read_bytes())
    wav[4:8] = wav[40:44] = b"\xff" * 4
    with av.open("one.mp4", "w") as container:
        stream = container.add_stream("alac", rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(clips[0][None], "fltp", "mono")
        frame.sample_rate = 16_000
        container.mux([*stream.encode(frame), *stream.encode()])
    assert run("-", input=bytes(wav)).stdout == texts[0]
    assert run("-", "-o", "out", input=(tmp_path / "one.mp4").read_bytes()).exit_code == 0
    assert contents(tmp_path / "out") == {"stdin.txt": texts[0]}
    assert run("-", input=b"words").stderr.startswith("Error: standard input: not an audio")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_named_pipe_is_read(run, record, texts, tmp_path):
    os.mkfifo("pipe")
    audio = (tmp_path / record("one.flac")).read_bytes()
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[audio], daemon=True).start()
    assert run("pipe").stdout == texts[0]


def test_text_is_printed_as_it_is_decoded_and_missing_speech_with_its_times(
    run, record, monkeypatch
):
    segments = tuple(Segment(40 * n, 40 * n + 35, f"Part {n}.", "en") for n in range(3))
    transcript = Transcript(segments, "en", 4000, missing=(Span(3601.5, 3605),))
    printed = []

    def stream(*_, **__):
        for update in [
            Update(0, 80, segments[:2]),
            Update(0, 4000, segments[2:], transcript),
            Update(1, 1, transcript=replace(transcript, segments=(), missing=())),
        ]:
            yield update
            printed.append(sys.stdout.buffer.getvalue().decode())

    monkeypatch.setattr(Recognizer, "stream", stream)
    result = run(record("one.wav"), record("two.wav"))
    assert printed == ["Part 0.\nPart 1.", "Part 0.\nPart 1.\nPart 2.\n"]
    assert result.stdout == printed[-1] + "\n"
    assert result.stderr == (
        "Warning: one.wav: no text for the speech from 01:00:01.500 to 01:00:05.000\n"
    )


def test_neither_help_nor_a_finished_job_imports_anything_heavy(run, record):
    assert run(record("one.wav"), "-o", "out").exit_code == 0
    check = (
        "import sys; from asr.cli.main import main\n"
        "try: main(['transcribe', 'one.wav', '-o', 'out'])\n"
        "finally: assert not {'torch', 'numpy', 'av', 'rich'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_folder_takes_what_works_by_name_and_counts_the_rest(run, record, texts, tmp_path):
    for number, name in enumerate(["book.m4b", "voice.weba", "no-extension"]):
        (tmp_path / record("in/x.flac", number)).rename(tmp_path / "in" / name)
    for name in ("a.pdf", "b.PDF", "README"):
        (tmp_path / "in" / name).write_text("no audio here")
    result = run("in", "-o", "out")
    assert result.exit_code == 0
    assert "passed over 3 of 6 files as not audio or video (2 .pdf, 1 with no" in result.stderr
    assert sorted(contents(tmp_path / "out").values()) == sorted(texts)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_an_output_that_is_a_link_or_a_pipe_is_written_through(run, record, texts, tmp_path):
    out, read = tmp_path / "out", []
    out.mkdir()
    (out / "one.txt").symlink_to("../shared.txt")
    os.mkfifo(out / "two.txt")
    reader = threading.Thread(
        target=lambda: read.append((out / "two.txt").read_text()), daemon=True
    )
    reader.start()
    assert run(record("one.wav", 0), record("two.wav", 1), "-o", "out").exit_code == 0
    reader.join(5)
    assert [(tmp_path / "shared.txt").read_text(), *read] == texts[:2]
    assert (out / "one.txt").is_symlink() and (out / "two.txt").is_fifo()
    assert "Skipped 1 of 1" in run("one.wav", "-o", "out", *NO_MODEL).stderr


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_output_replaces_another_input(run, record, tmp_path, link):
    link(record("two.wav"), "one.txt")
    before = (tmp_path / "two.wav").read_bytes()
    result = run(record("one.wav", 1), "two.wav", "-o", ".", "--overwrite")
    assert result.exit_code == 1
    assert "one.txt: is an input" in result.stderr
    assert (tmp_path / "two.wav").read_bytes() == before


def test_a_full_disk_is_found_before_any_decoding(run, record, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    result = run(record("one.wav"), "-o", "out", *NO_MODEL)
    assert result.stderr == "Error: out/one.txt: cannot be written: No space left on device\n"


def test_speaker_turns_go_only_to_their_own_recording_even_on_a_second_run(
    run, record, texts, tmp_path
):
    (tmp_path / "one.rttm").write_text("SPEAKER one 1 0 9 <NA> <NA> Ann <NA> <NA>\n")
    arguments = [record("one.wav", 0), record("two.wav", 1), "--speakers", "one.rttm", "-o", "out"]
    for _ in range(2):
        assert "one.rttm has no turns for two" in run(*arguments).stderr
        assert contents(tmp_path / "out") == {"one.txt": f"Ann: {texts[0]}"}


def test_a_track_is_chosen_by_its_number_or_its_language(run, clips, texts):
    with av.open("film.mkv", "w") as container:
        streams = [container.add_stream("pcm_s16le", 16_000, layout="mono") for _ in range(2)]
        for stream, language in zip(streams, ["eng", "ger"], strict=True):
            stream.metadata["language"] = language
        for stream, clip in zip(streams, clips, strict=False):
            frame = av.AudioFrame.from_ndarray(clip[None], "fltp", "mono")
            frame.sample_rate, frame.pts = 16_000, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    for track in ("2", "de", "German"):
        assert run("film.mkv", "--audio-track", track, "--precision", "float32").stdout == texts[1]
