import base64
import json
import os
import re

from click.testing import CliRunner

from asr.audio import SAMPLE_RATE, read_audio
from asr.cli.main import main


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_bad_rows_are_named_and_the_output_can_be_scored_again(tiny_model, samples, tmp_path):
    good = [
        {"audio_filepath": os.path.relpath(s.audio_filepath, tmp_path), "text": s.text, "note": 1}
        for s in samples[:2]
    ]
    good[1]["text"] += " unspoken"
    rows = [good[0], {"audio_filepath": "absent.wav", "text": "three lost words"}, good[1]]
    manifest, output = tmp_path / "test.jsonl", tmp_path / "out"
    manifest.write_text("\n".join(map(json.dumps, rows)))

    result = run("evaluate", manifest, "--model", tiny_model, "--output", output, "--json")
    assert result.exit_code == 1
    assert "test.jsonl:2" in result.stderr and "absent.wav" in result.stderr
    scores = json.loads(result.stdout)
    assert scores["wer"]["deletions"] >= 4 and scores["wer"]["hits"] > 0

    written = list(map(json.loads, (output / "hypotheses.jsonl").read_text().splitlines()))
    assert [row["text"] for row in written] == [row["text"] for row in rows]
    assert [bool(row["pred_text"]) for row in written] == [True, False, True]
    assert (output / written[0]["audio_filepath"]).samefile(samples[0].audio_filepath)
    assert written[0]["note"] == 1
    assert json.loads(run("score", output / "hypotheses.jsonl", "--json").stdout) == scores

    audio = re.search(r'audio/mpeg;base64,([^"]+)', (output / "report.html").read_text("utf-8"))
    (tmp_path / "clip.mp3").write_bytes(base64.b64decode(audio[1]))
    assert len(read_audio(tmp_path / "clip.mp3")) > SAMPLE_RATE / 2


def test_a_folder_is_kept_from_another_search_until_overwrite(tiny_model, manifest, tmp_path):
    command = "evaluate", manifest, "--model", tiny_model, "--output", tmp_path
    assert run(*command, "--beam-size", 1).exit_code == 0
    assert "another job" in run(*command, "--beam-size", 2).stderr
    assert run(*command, "--beam-size", 2, "--overwrite").exit_code == 0


def test_a_manifest_without_references_is_refused_before_the_model_loads(tmp_path):
    manifest = tmp_path / "test.jsonl"
    manifest.write_text('{"audio_filepath": "a.wav", "text": "a"}')
    result = run("evaluate", manifest, "--model", tmp_path / "absent", "--task", "translate")
    assert result.exit_code == 1
    assert "no row has both audio_filepath and translation" in result.stderr
