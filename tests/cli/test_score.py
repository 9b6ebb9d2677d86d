import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from asr.cli.main import main


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def score(files, flags=""):
        for name, content in files.items():
            Path(name).write_text(content, "utf-8")
        return CliRunner().invoke(main, ["score", *list(files)[:2], *flags.split()])

    return score


def test_json_has_a_key_for_each_metric(score):
    flags = "--json --metric wer --metric chrf --alignments"
    result = score({"ref": "A b c.\nd\n", "hyp": "a x\nd e\n"}, flags)
    scores = json.loads(result.stdout)
    assert result.exit_code == 0 and list(scores) == ["wer", "chrf"]
    expected = {"rate": 0.75, "hits": 2, "substitutions": 1, "deletions": 1, "insertions": 1}
    assert scores["wer"].items() >= {**expected, "normalizer": "basic"}.items()
    assert 0 < scores["chrf"]["score"] < 100


def test_the_summary_gives_its_conditions_and_a_paired_test(score):
    files = {
        "ref.trn": "a b (ann-1)\nc d (bo-1)\n",
        "hyp.trn": "a b (ann-1)\nc x (bo-1)\n",
        "old.trn": "x x (bo-1)\na x (ann-1)\n",
    }
    assert score(files, "--metric wer --baseline old.trn").stdout.splitlines() == [
        "WER   25.00%  [0.00%, 50.00%]  1 / 4 words: 1 sub, 0 del, 0 ins",
        "     -50.00% [-50.00%, -50.00%] from the baseline's 75.00%, p = 0.001",
        "2 utterances, normalizer basic, unit costs, 95% intervals over 2 speakers",
    ]


def test_alignments_line_up_with_wide_characters(score):
    result = score({"ref": "我用 go 寫\n", "hyp": "用 java 寫了\n"}, "--metric mer --alignments")
    assert result.stdout.splitlines()[1:4] == [
        "REF  我 用 go   寫 **",
        "HYP  ** 用 java 寫 了",
        "     D     S       I ",
    ]


def test_wer_on_unspaced_text_points_to_cer(score):
    assert "use CER" in score({"ref": "今天很好\n", "hyp": "今天不好\n"}).stderr
    assert not score({"ref": "a day in 台北 with old friends\n", "hyp": "a\n"}).stderr


def test_bad_manifest_rows_are_named_and_the_rest_is_scored(score):
    rows = '{"text": "a", "pred_text": "a"}\n{oops\n{"text": "b"}\n{"pred_text": "c"}\n'
    result = score({"rows.jsonl": rows}, "--json")
    assert result.exit_code == 1
    assert sorted(line.split(":")[1] for line in result.stderr.splitlines()) == ["2", "3", "4"]
    assert json.loads(result.stdout)["wer"].items() >= {"hits": 1, "deletions": 1}.items()


def test_a_translation_is_scored_against_its_own_field(score):
    rows = json.dumps({"text": "x", "translation": "a b c d", "pred_text": "a b c d"})
    scores = json.loads(score({"rows.jsonl": rows}, "--task translate --json").stdout)
    assert [round(scores[metric]["score"]) for metric in ("chrf", "bleu")] == [100, 100]


@pytest.mark.parametrize(
    ("files", "message"), [({"ref": "a"}, "name their file"), ({"r": "", "h": ""}, "no reference")]
)
def test_nothing_to_score_is_an_error(score, files, message):
    result = score(files)
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize("target", ["ref", "hyp", "old", "link"])
def test_a_report_never_replaces_an_input(score, target):
    files = {"ref": "a\nb\n", "hyp": "a\nc\n", "old": "a\nd\n"}
    Path("link").symlink_to("ref")
    result = score(files, f"--baseline old --report {target} --overwrite")
    assert result.exit_code == 1 and "is an input" in result.stderr and not result.stdout
    assert {name: Path(name).read_text() for name in files} == files


def test_a_report_never_replaces_a_recording_of_the_manifest(score):
    Path("a.wav").write_text("sound")
    row = json.dumps({"audio_filepath": "a.wav", "text": "a", "pred_text": "b"})
    assert "is an input" in score({"rows.jsonl": row}, "--report a.wav --overwrite").stderr
    assert Path("a.wav").read_text() == "sound"


def test_a_report_is_written_again_unless_it_was_edited(score):
    files, report = {"ref": "a\n", "hyp": "b\n"}, Path("report.html")
    assert [score(files, "--report report.html").exit_code for _ in range(2)] == [0, 0]
    report.write_text("my notes")
    assert "edited" in score(files, "--report report.html").stderr
    assert report.read_text() == "my notes"
    assert score(files, "--report report.html --overwrite").exit_code == 0
    assert "Worst utterances" in report.read_text("utf-8")


def test_a_report_is_written_through_a_symlink_and_a_pipe(score):
    Path("link.html").symlink_to("real.html")
    assert score({"ref": "a\n", "hyp": "b\n"}, "--report link.html").exit_code == 0
    assert Path("link.html").is_symlink() and "Worst" in Path("real.html").read_text("utf-8")
    command = [sys.executable, "-m", "asr", "score", "ref", "hyp", "--report", "/dev/stdout"]
    assert b"</html>" in subprocess.run(command, capture_output=True, check=True).stdout


def test_a_line_past_the_limit_is_refused(score):
    result = score({"ref": "a " * 5_000_001, "hyp": "a"})
    assert result.exit_code == 1 and "ref:1" in result.stderr and "10,000,000" in result.stderr


def test_a_small_file_is_scored_without_importing_torch(tmp_path):
    file = tmp_path / "rows.jsonl"
    file.write_text('{"text": "a", "pred_text": "b"}')
    command = [sys.executable, "-X", "importtime", "-m", "asr", "score", file]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "rapidfuzz" in imports and " torch" not in imports
