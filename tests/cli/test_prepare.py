import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

import asr
from asr.audio import read_audio
from asr.cli.main import main

ROWS = "audio,speaker,text\n" + "".join(f"{n}.wav,s{n % 3},caf\u00e9\n" for n in range(6))


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(7):
        soundfile.write(f"{number}.wav", np.full(12_000, 0.1), 8_000)
    Path("t.csv").write_text(ROWS, "utf-8")


def prepare(*options, source="t.csv", output="m.jsonl"):
    return CliRunner().invoke(main, ["prepare", source, "--output", output, *options])


def rows(name="m.jsonl"):
    return [json.loads(line) for line in Path(name).read_text("utf-8").splitlines()]


def test_a_table_becomes_a_manifest_and_a_summary():
    Path("t.csv").write_text(ROWS + "6.wav,s0, cafe\u0301\u00a0 \u200b\n", "utf-8")
    result = prepare("--language", "nan")
    assert result.exit_code == 0
    assert rows()[6] == {
        "audio_filepath": "6.wav",
        "duration": 1.5,
        "text": "caf\u00e9 \u200b",
        "speaker": "s0",
        "language": "nan",
    }
    for expected in ("7 utterances", "3 speakers", "1-2 s         7", "6 characters"):
        assert expected in result.stdout
    assert "U+200B ZERO WIDTH SPACE, first at t.csv:8" in result.stdout


def test_a_bad_row_is_listed_and_left_out_and_the_exit_status_says_so():
    Path("t.csv").write_text(ROWS + "absent.wav,s0,x\n", "utf-8")
    result = prepare()
    assert (result.exit_code, len(rows())) == (1, 6)
    assert "missing audio: 1\n    t.csv:8: " in result.stderr


def test_a_largely_bad_corpus_leaves_no_manifest():
    Path("t.csv").write_text(ROWS.replace(".wav", "x.wav"), "utf-8")
    assert "6 of 6 rows" in prepare().stderr
    assert not Path("m.jsonl").exists()


def test_a_split_by_speaker_writes_three_manifests_that_share_no_one():
    assert "also in training" not in prepare("--split-by", "speaker").stderr
    parts = [rows(name) for name in ("m.jsonl", "m.valid.jsonl", "m.test.jsonl")]
    speakers = [speaker for part in parts for speaker in {row["speaker"] for row in part}]
    assert sorted(speakers) == ["s0", "s1", "s2"]


def test_a_split_by_recording_reports_the_speakers_that_it_shares():
    assert "speakers are also in training" in prepare("--split-by", "recording").stderr


def test_a_test_set_is_compared_with_training_and_keeps_what_cannot_be_trained_on():
    prepare()
    Path("u.csv").write_text(f"audio,text\n0.wav,{'x' * 99}\n6.wav,\n")
    result = prepare("--held-out-from", "m.jsonl", source="u.csv", output="test.jsonl")
    assert (result.exit_code, len(rows("test.jsonl"))) == (0, 2)
    assert "1 of 2 held-out recordings are also in training" in result.stderr


def test_the_only_text_of_a_translation_corpus_is_its_translation():
    assert prepare("--task", "translate").exit_code == 0
    assert rows()[0]["translation"] == "caf\u00e9"
    assert "text" not in rows()[0]


def test_different_texts_are_never_all_paired_with_the_same_audio():
    Path("t.csv").write_text("audio,when,text\n0.wav,0 to 1,x\n0.wav,1 to 1.5,y\n")
    assert "2 rows with different texts and the same audio" in prepare().stderr
    assert not Path("m.jsonl").exists()


def test_training_and_test_folders_in_one_manifest_are_pointed_out():
    for number, part in enumerate(["train-clean", "test-clean"]):
        Path("c", part).mkdir(parents=True)
        Path(f"{number}.wav").rename(Path("c", part, "a.wav")).with_suffix(".txt").write_text("x")
    assert "mixes the parts test-clean, train-clean" in prepare(source="c").stderr


@pytest.mark.parametrize("options", [["--encoding", "klingon"], ["--column", "txt=a"]])
def test_a_wrong_option_is_a_usage_error(options):
    assert prepare(*options).exit_code == 2
    assert Path("t.csv").read_text("utf-8") == ROWS


def test_prepare_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "asr", "prepare", ".", "--output", "m"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " soundfile\n" in imports
    assert " torch\n" not in imports


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("source", "output", "options"),
    [
        ("t.csv", "t.csv", []),
        ("t.csv", "link.jsonl", []),
        ("t.csv", "0.wav", []),
        ("hf", "hf/metadata.jsonl", []),
        ("kaldi", "kaldi/text", []),
        ("t.csv", "x.jsonl", ["--held-out-from", "x.jsonl"]),
        ("x.test.jsonl", "x.jsonl", ["--split-by", "recording"]),
        ("x.set-aside.jsonl", "x.jsonl", []),
    ],
)
def test_an_input_is_never_replaced_however_it_was_found(source, output, options):
    for name in ("x.jsonl", "x.test.jsonl", "x.set-aside.jsonl"):
        prepare(output=name)
    Path("link.jsonl").symlink_to("t.csv")
    Path("hf").mkdir(), Path("kaldi").mkdir()
    Path("hf/metadata.jsonl").write_text('{"file_name": "../0.wav", "text": "x"}')
    Path("kaldi/wav.scp").write_text("u 0.wav"), Path("kaldi/text").write_text("u x")
    before = contents()
    assert "is an input" in prepare("--overwrite", *options, source=source, output=output).stderr
    assert contents() == before


def test_a_corrected_manifest_is_kept_but_an_untouched_one_is_made_again():
    prepare()
    assert prepare("--language", "fr").exit_code == 0
    corrected = Path("m.jsonl").read_text("utf-8").replace("caf", "th")
    Path("m.jsonl").write_text(corrected, "utf-8")
    assert "has been edited" in prepare().stderr
    assert Path("m.jsonl").read_text("utf-8") == corrected
    assert prepare("--overwrite").exit_code == 0
    assert rows()[0]["text"] == "caf\u00e9"


def test_manifests_from_before_the_output_index_are_replaced_only_by_the_same_rows():
    prepare("--split-by", "speaker")
    Path(".asr-outputs").unlink()
    before = contents()
    assert prepare("--split-by", "recording").exit_code == 1
    assert "m.valid.jsonl: holds rows that would now be in m.jsonl" in prepare().stderr
    assert contents() == before
    assert prepare("--split-by", "speaker").exit_code == 0


def test_preparing_again_without_a_split_leaves_no_stale_parts():
    prepare("--split-by", "speaker")
    assert prepare().exit_code == 0
    assert [path.name for path in Path().glob("*.jsonl")] == ["m.jsonl"]


def test_a_stale_part_that_was_edited_goes_only_when_asked():
    prepare("--split-by", "speaker")
    with Path("m.test.jsonl").open("a") as file:
        file.write("\n")
    before = contents()
    assert (prepare().exit_code, contents()) == (1, before)
    assert prepare("--overwrite").exit_code == 0
    assert [path.name for path in Path().glob("*.jsonl")] == ["m.jsonl"]


def test_a_test_set_that_was_prepared_by_itself_is_not_taken_for_a_stale_part():
    prepare(output="m.test.jsonl")
    assert "also in training" in prepare("--overwrite").stderr
    assert len(rows("m.test.jsonl")) == 6


def test_a_manifest_on_standard_output_has_nothing_else_in_it():
    command = [sys.executable, "-m", "asr", "prepare", "t.csv", "--output", "/dev/stdout"]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    assert [json.loads(line)["audio_filepath"] for line in lines] == [
        str(Path(f"{number}.wav").resolve()) for number in range(6)
    ]


@pytest.mark.parametrize("source", ["t.csv", "t.jsonl"])
def test_tags_are_dropped_and_a_row_of_only_tags_is_set_aside(source):
    texts = {"0.wav": "and <UNSURE>so</UNSURE>", "1.wav": "<INAUDIBLE/>"}
    Path("t.csv").write_text("audio,text\n" + "".join(f"{a},{t}\n" for a, t in texts.items()))
    lines = (json.dumps({"audio_filepath": audio, "text": text}) for audio, text in texts.items())
    Path("t.jsonl").write_text("\n".join(lines))
    assert prepare(source=source).exit_code == 0
    assert [row["text"] for row in rows()] == ["and so"]
    assert [row["text"] for row in rows("m.set-aside.jsonl")] == ["<INAUDIBLE/>"]


def test_each_row_of_a_call_gets_its_own_channels_samples():
    soundfile.write("call.wav", np.full((16_000, 2), [0.25, 0.5]), 16_000)
    Path("t.csv").write_text("audio,text,channel\ncall.wav,x,1\ncall.wav,y,2\n")
    corpus = asr.prepare("t.csv", "m.jsonl")
    assert [read_audio(row.clip).mean() for row in corpus.utterances] == [0.25, 0.5]
    assert [row["channel"] for row in rows()] == [0, 1]


def test_a_manifest_that_counts_channels_from_one_is_refused_whole():
    soundfile.write("call.wav", np.zeros((16_000, 2)), 16_000)
    lines = (json.dumps({"audio_filepath": "call.wav", "text": "x", "channel": n}) for n in (1, 2))
    Path("t.jsonl").write_text("\n".join(lines))
    assert "no such channel: 2" in prepare(source="t.jsonl").stderr


def test_python_gets_the_rows_the_paths_and_the_problems(capsys):
    Path("t.csv").write_text(ROWS + "absent.wav,s0,x\n", "utf-8")
    corpus = asr.prepare("t.csv", "m.jsonl", split_by="speaker", language="fr")
    paths = [corpus.manifest, corpus.valid_manifest, corpus.test_manifest]
    assert [len(rows(path)) for path in paths] == [len(corpus.parts[path]) for path in paths]
    assert [row.language for row in corpus.utterances] == ["fr"] * 6
    assert [(problem.origin, problem.cause) for problem in corpus.problems] == [
        ("t.csv:8", "missing audio")
    ]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "options",
    [{"task": "x"}, {"split_by": "x"}, {"columns": {"x": "a"}}, {"encoding": "x"}],
    ids=str,
)
def test_python_refuses_a_wrong_option_by_name(options):
    with pytest.raises(asr.AsrError, match=r"\bx\b"):
        asr.prepare("t.csv", "m.jsonl", **options)


def test_two_unicode_spellings_of_a_name_are_one_speaker():
    Path("t.csv").write_text("audio,speaker,text\n0,Zo\u00e9 A,x\n1,Zoe\u0301\u00a0A,y\n", "utf-8")
    assert "1 speaker" in prepare().stdout


def test_several_sources_become_one_manifest_with_distinct_ids_and_no_speech_twice():
    for name, numbers in (("a", (0, 1, 2)), ("b", (3, 4, 2))):
        lines = (f"{place},{n}.wav,{name}{n}\n" for place, n in enumerate(numbers))
        Path(f"{name}.csv").write_text("id,audio,text\n" + "".join(lines))
    assert prepare("b.csv", "--threads", "1", source="a.csv").exit_code == 0
    named = [(row["id"], row["text"]) for row in rows()]
    assert named == [("a/0", "a0"), ("a/1", "a1"), ("a/2", "a2"), ("b/0", "b3"), ("b/1", "b4")]
    assert [row["text"] for row in rows("m.set-aside.jsonl")] == ["b2"]
    assert "given twice" in prepare("./t.csv").stderr


def test_a_small_source_that_is_all_bad_stops_the_run_and_points_to_its_audio():
    Path("u.csv").write_text("audio,text\nlost.wav,a\n")
    result = prepare("u.csv")
    assert "u.csv: 1 of 1 rows" in result.stderr
    assert "--audio-dir" in result.stderr
    assert not Path("m.jsonl").exists()


def test_cleaning_rules_reach_only_the_target_and_pass_to_later_sources_and_test_sets():
    Path("a.csv").write_text('audio,text,translation\n0.wav,"Wa=la, ch",Chat.\n1.wav,...,Non\n')
    flags = ["--lowercase", "--strip-punctuation", "--replace", "=", "", "--replace", "ch", "č"]
    assert prepare(*flags, source="a.csv").exit_code == 0
    assert [(row["text"], row["translation"]) for row in rows()] == [("wala č", "Chat.")]
    Path("b.csv").write_text("audio,text\n2.wav,Cha!\n")
    assert prepare("m.jsonl", source="b.csv", output="n.jsonl").exit_code == 0
    assert [row["text"] for row in rows("n.jsonl")] == ["ča", "wala č"]
    assert prepare("--held-out-from", "m.jsonl", source="b.csv", output="o.jsonl").exit_code == 0
    assert [row["text"] for row in rows("o.jsonl")] == ["ča"]
    clash = prepare("--replace", "ch", "k", source="m.jsonl", output="p.jsonl")
    assert "m.jsonl:1" in clash.stderr


@pytest.mark.parametrize("name", ["t.csv", "t.txt", "t.xlsx", "."])
def test_a_corpus_that_is_given_as_a_manifest_points_to_prepare(name):
    Path("t.txt").write_text(ROWS, "utf-8")
    Path("t.xlsx").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(asr.AsrError, match=f"asr prepare {name} --output"):
        asr.train(name, "run")
