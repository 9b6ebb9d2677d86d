import json

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from asr.audio import SAMPLE_RATE
from asr.cli.main import main

UNREAD = "Nobody ever spoke this particular sentence aloud."


@pytest.fixture
def run(tiny_model, clips, tmp_path):
    """Aligns lines with a recording of the first five samples."""
    pause = np.zeros(SAMPLE_RATE)
    audio, text = tmp_path / "talk.wav", tmp_path / "talk.txt"
    soundfile.write(audio, np.concatenate([np.r_[clip, pause] for clip in clips[:5]]), SAMPLE_RATE)

    def run(lines, *flags, encoding="utf-8-sig", model=tiny_model):
        text.write_text("\n".join(lines), encoding=encoding, newline="\r\n")
        arguments = ["align", audio, text, "--model", model, *flags]
        return CliRunner().invoke(main, list(map(str, arguments)))

    return run


def test_lines_that_do_not_match_are_flagged_and_get_no_subtitle(run, samples, tmp_path):
    lines = [samples[0].text, "", UNREAD, *(sample.text for sample in samples[1:4])]
    result = run(lines, "--output-format", "json,srt", "--output-dir", tmp_path / "out")
    assert result.exit_code == 0
    assert f'talk.txt:3: not spoken: "{UNREAD}"' in result.stderr
    assert "talk.txt: lacks the speech from 00:00:12" in result.stderr
    written = json.loads((tmp_path / "out" / "talk.json").read_bytes())
    words = [word["word"].strip() for segment in written["segments"] for word in segment["words"]]
    assert words == " ".join(lines).split()
    assert [s["line"] for s in written["segments"] if s["match"] == "skipped"] == [3]
    assert len(written["added"]) == 1
    subtitles = (tmp_path / "out" / "talk.srt").read_text()
    assert samples[0].text in subtitles
    assert "Nobody" not in subtitles


def test_another_recordings_text_is_an_error_that_names_both_files(run):
    result = run([UNREAD], model="tiny")  # One that is sure of what it hears
    assert (result.exit_code, result.stdout) == (1, "")
    assert all(part in result.stderr for part in ("talk.wav", "talk.txt", "does not match"))


def test_a_legacy_encoding_is_refused_until_it_is_named(run, samples):
    lines = [f"“{sample.text}”" for sample in samples[:5]]
    assert "talk.txt: not UTF-8" in run(lines, encoding="cp1252").stderr
    result = run(lines, "--encoding", "cp1252", encoding="cp1252")
    assert json.loads(result.stdout)["text"] == " ".join(lines)


def test_output_from_an_earlier_draft_is_not_taken_for_finished(run, samples, tmp_path):
    lines = [sample.text for sample in samples[:5]]
    assert run(lines[:4], "--output-dir", tmp_path).exit_code == 0
    assert run(lines, "--output-dir", tmp_path).exit_code == 1
    assert run(lines, "--output-dir", tmp_path, "--overwrite").exit_code == 0
    assert json.loads((tmp_path / "talk.json").read_bytes())["text"] == " ".join(lines)


def test_the_text_is_never_replaced_by_its_own_output(run, samples, tmp_path):
    result = run([samples[0].text], "-f", "txt", "--output-dir", tmp_path, "--overwrite")
    assert result.exit_code == 1
    assert (tmp_path / "talk.txt").read_text(encoding="utf-8-sig") == samples[0].text


@pytest.mark.parametrize(
    "start", ['File type = "ooTextFile"', '<?xml version="1.0"?>', '{"audio_filepath": "a.wav"}']
)
def test_annotations_are_never_read_as_plain_text(run, samples, start):
    result = run([start, *(sample.text for sample in samples[:5])])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "talk.txt: is not plain text" in result.stderr


def test_subtitles_are_aligned_without_their_numbers_and_times(tiny_model, samples, tmp_path):
    (text := tmp_path / "a.srt").write_text(
        f"1\n00:00:09,000 --> 00:00:11,000\n{samples[0].text}\n"
    )
    arguments = ["align", samples[0].audio_filepath, text, "--model", tiny_model]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert json.loads(result.stdout)["text"] == samples[0].text
