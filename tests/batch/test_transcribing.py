import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asr
from asr.batch import output_folder
from asr.transcription.transcript import Segment, Transcript, Update

NO_MODEL = "nowhere"  # With this, a call succeeds only if it loads no model.


class Parrot:
    """Writes each file's name, so that these tests need not decode."""

    folder = None

    def __init__(self, meanwhile=lambda: None):
        self.meanwhile = meanwhile

    def stream(self, paths, **_):
        for index, path in enumerate(paths):
            self.meanwhile()
            yield Update(
                index, 1, transcript=Transcript((Segment(0, 1, str(path), "en"),), "en", 1)
            )


@pytest.fixture(autouse=True)
def talk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    soundfile.write("in/talk.wav", np.random.default_rng(0).uniform(-1, 1, 60 * 16_000), 16_000)
    return Path("in/talk.wav")


def mute(path):
    """Silences 0.6 s, and leaves the file's size and modification time as they were."""
    before = path.stat()
    with path.open("rb+") as file:
        file.seek(40_000)
        file.write(bytes(19_200))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_each_input_has_a_result_and_a_failure_stops_no_other(tiny_model, samples, caplog):
    model, reports = asr.load(tiny_model), []
    inputs = [samples[0].clip.path, "absent.wav", samples[1].clip.path]
    results = asr.transcribe_files(
        model, inputs, "out", formats=["txt", "srt"], progress=reports.append
    )
    assert [result.input for result in results] == list(map(str, inputs))
    assert [bool(result.error) for result in results] == [False, True, False]
    assert "absent.wav: No such file" in caplog.text
    assert results[2].written == [Path("out/sample-02.txt"), Path("out/sample-02.srt")]
    assert results[2].written[0].read_text() == model.transcribe(inputs[2]).text + "\n"
    assert (reports[0].done, reports[-1].done, reports[-1].total) == (0, 2, 2)

    [again] = asr.transcribe_files(NO_MODEL, inputs[2], "out", formats="txt,srt")
    assert (again.written, again.kept, again.error) == ([], results[2].written, None)


def test_a_short_muted_stretch_is_noticed(talk):
    asr.transcribe_files(Parrot(), "in", "out")
    mute(talk)
    [result] = asr.transcribe_files(NO_MODEL, "in", "out")
    assert "before this input changed" in str(result.error)


def test_a_namesake_that_differs_in_a_short_stretch_gets_its_own_file():
    asr.transcribe_files(Parrot(), "in", "out")
    mute(Path(shutil.copytree("in", "edit"), "talk.wav"))
    [result] = asr.transcribe_files(Parrot(), "edit", "out", overwrite=True)
    assert result.written == [Path("out/talk-edit-wav.txt")]


def test_a_recording_that_changed_while_it_was_decoded_is_done_again(talk):
    asr.transcribe_files(Parrot(lambda: mute(talk)), "in", "out")
    assert asr.transcribe_files(Parrot(), "in", "out")[0].written
    assert asr.transcribe_files(NO_MODEL, "in", "out")[0].kept


def test_a_finished_recording_is_read_whole_only_once_after_a_copy(monkeypatch):
    asr.transcribe_files(Parrot(), "in", "out")
    shutil.copytree("in", "copy")
    read, digest = [], output_folder.digest
    monkeypatch.setattr(output_folder, "digest", lambda path: read.append(path) or digest(path))
    for folder in ("in", "copy", "copy"):
        assert asr.transcribe_files(NO_MODEL, folder, "out")[0].kept
    assert read == [Path("copy/talk.wav")]


def test_another_track_or_other_speaker_turns_are_not_passed_off_as_finished(caplog):
    Path("turns.rttm").write_text("SPEAKER talk 1 0 9 <NA> <NA> Ann <NA> <NA>\n")
    asr.transcribe_files(Parrot(), "in", "out", speakers="turns.rttm")
    Path("turns.rttm").write_text("SPEAKER talk 1 0 9 <NA> <NA> Bo <NA> <NA>\n")
    asr.transcribe_files(Parrot(), "in", "out", speakers="turns.rttm")
    assert "1 of the files kept in out came from" in caplog.text
    assert "another job" in str(asr.transcribe_files(NO_MODEL, "in", "out", audio_track=2)[0].error)


def test_a_folder_from_the_first_release_is_resumed(talk):
    talk.write_bytes(bytes(range(256)) * 1000)
    Path("out").mkdir()
    Path("out/talk.txt").write_text("corrected")
    Path("out/.asr-outputs").write_text(
        '\n{"file": "talk.txt", '
        '"origin": {"path": "/old/talk.wav", "fingerprint": "5391118777d6cadebe3e8ccc"}, '
        '"job": {"purpose": "transcribe", "flags": "--model tiny"}, "incomplete": null}'
    )
    [result] = asr.transcribe_files(Parrot(), "in", "out", formats="txt,tsv")
    assert (result.kept, result.written) == ([Path("out/talk.txt")], [Path("out/talk.tsv")])
    assert Path("out/talk.txt").read_text() == "corrected"

    Path("other").mkdir()
    Path("other/talk.wav").write_bytes(b"another recording")
    Path("out/talk.tsv").unlink()
    [result] = asr.transcribe_files(Parrot(), "other", "out", overwrite=True)
    assert result.written == [Path("out/talk-other-wav.txt")]
