import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import parselmouth
import pympi
import pytest
import soundfile
from click.testing import CliRunner
from parselmouth.praat import call

import asr
from asr.alignment import corpus
from asr.audio import SAMPLE_RATE
from asr.batch import corpus_aligning
from asr.cli.main import main
from asr.corpus.annotations import read_annotations

UNREAD = "Nobody ever spoke this aloud."
STEP_SECONDS = 5


@pytest.fixture
def run(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        words = ["align", *arguments, "--model", tiny_model]
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result.stderr

    return invoke


@pytest.fixture
def rows(samples, clips, tmp_path):
    """Those of talk.wav, in which a sample starts every five seconds, from the first second."""
    sound = np.zeros((6, STEP_SECONDS * SAMPLE_RATE))
    for part, clip in zip(sound, clips, strict=False):
        part[SAMPLE_RATE : SAMPLE_RATE + len(clip)] = clip
    soundfile.write(tmp_path / "talk.wav", sound.flatten(), SAMPLE_RATE)
    return [
        {"audio_filepath": "talk.wav", "offset": STEP_SECONDS * n + 1}
        | {"duration": sample.duration, "text": sample.text, "id": f"row.{n}"}
        for n, sample in enumerate(samples[:6])
    ]


def saved(rows, name="talk.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def ranked():
    with Path("out/worst-first.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def assert_timed(words, letters, rows, origin=0):
    """Both are (start, end, text), in seconds."""
    for row in rows:
        start = row["offset"] - origin
        end = start + row["duration"] + 1e-6
        own = [word for word in words if start <= word[0] < word[1] <= end]
        assert [text for _, _, text in own] == row["text"].split()
        assert own[-1][1] - own[0][0] > row["duration"] / 2
    for start, end, text in words:
        inside = "".join(each[2] for each in letters if start <= each[0] < each[1] <= end)
        assert inside == "".join(filter(str.isalnum, text))


def tier(path, name):
    [found] = read_annotations(Path(path)).choose([name])
    return [(each.start, each.end, each.text) for each in found.filled]


def test_a_row_with_an_id_gets_its_own_files_with_times_in_the_recording(run, rows):
    run(saved(rows), "-o", "out", "-f", "json,textgrid,eaf")
    for row in rows:
        [segment] = json.loads(Path(f"out/{row['id']}.json").read_bytes())["segments"]
        words = [(w["start"], w["end"], w["word"].strip()) for w in segment["words"]]
        letters = [
            (e["start"], e["end"], e["letter"]) for w in segment["words"] for e in w["letters"]
        ]
        assert_timed(words, letters, [row])
        for path in (f"out/{row['id']}.TextGrid", f"out/{row['id']}.eaf"):
            assert (tier(path, "words"), tier(path, "letters")) == (words, letters)
            assert tier(path, "fit")[0][2] == f"{segment['fit']:.2f} matched"


def test_rows_without_ids_share_their_recordings_file(run, rows):
    rows = [row | {"id": None, "speaker": "AB"[n % 2]} for n, row in enumerate(rows)]
    run(saved(rows[::-1]), "-o", "out", "-f", "textgrid")
    path = "out/talk.TextGrid"
    assert_timed(tier(path, "words@B"), tier(path, "letters@B"), rows[1::2])


def test_no_id_leads_out_of_the_folder_or_onto_another_rows_file(run, rows):
    names = ["../up", "/top", "a/b", "c:d", "c?d", "A/B"]
    run(saved([row | {"id": name} for row, name in zip(rows, names, strict=True)]), "-o", "out")
    texts = [json.loads(path.read_bytes())["text"] for path in Path("out").rglob("*.json")]
    assert sorted(texts) == sorted(row["text"] for row in rows)
    assert Path("out/a/b.json").exists()


def test_a_folder_of_recordings_and_texts_needs_no_manifest(run, samples):
    for folder in ("in/audio", "in/text"):
        Path(folder).mkdir(parents=True)
    for sample in samples[:3]:
        shutil.copy(sample.audio_filepath, "in/audio")
        Path(f"in/text/{sample.id}.words").write_text(sample.text)
    run("in", "-o", "out")
    for sample in samples[:3]:
        assert json.loads(Path(f"out/{sample.id}.json").read_bytes())["text"] == sample.text


def test_a_wrong_row_is_aligned_flagged_and_listed_first(run, rows):
    rows[3]["text"] = UNREAD
    messages = run(saved(rows), "-o", "out")
    assert "talk.jsonl:4: differs" in messages
    first, *others = ranked()
    assert (first["output"], first["match"], first["text"]) == ("row.3", "differs", UNREAD)
    assert [line["match"] for line in others] == ["matched"] * 5
    assert json.loads(Path("out/row.3.json").read_bytes())["text"] == UNREAD


def test_bad_rows_are_named_and_stop_no_others(run, rows):
    rows[0]["audio_filepath"], rows[1]["text"], rows[2]["text"] = "gone.wav", "", "much " * 200
    messages = run(saved(rows), "-o", "out", status=1)
    for line, cause in [(1, "gone.wav"), (2, "the text has no words"), (3, "nobody says")]:
        assert any(f"talk.jsonl:{line}: " in m and cause in m for m in messages.splitlines())
    assert sorted(line["output"] for line in ranked()) == ["row.3", "row.4", "row.5"]


def test_a_resumed_run_equals_a_whole_one_and_skips_finished_shards(run, rows, monkeypatch):
    counts, align_rows = [], corpus.align_rows
    monkeypatch.setattr(corpus_aligning, "SHARD_SECONDS", 6.5)
    monkeypatch.setattr(
        corpus,
        "align_rows",
        lambda m, rows, **o: counts.append(len(rows)) or align_rows(m, rows, **o),
    )
    run(saved(rows), "-o", "out")
    lost, listed = Path("out/row.5.json"), ranked()
    whole = lost.read_bytes()
    lost.unlink()
    run("talk.jsonl", "-o", "out")
    assert "Skipped 6 of 6" in run("talk.jsonl", "-o", "out")
    assert (lost.read_bytes(), ranked()) == (whole, listed)
    assert counts == [counts[0], 6 - counts[0], 6 - counts[0]]


def test_edited_outputs_are_kept_and_a_changed_row_is_not_taken_for_finished(run, rows):
    run(saved(rows), "-o", "out")
    for name in ("row.0.json", "worst-first.tsv"):
        Path("out", name).write_text("mine")
    rows[1]["text"] = UNREAD
    assert "row.1.json was made before this input changed" in run(
        saved(rows), "-o", "out", status=1
    )
    assert Path("out/row.0.json").read_text() == Path("out/worst-first.tsv").read_text() == "mine"
    run("talk.jsonl", "-o", "out", "--overwrite")
    assert ranked()[0]["text"] == UNREAD


@pytest.mark.parametrize("origin", [0, 0.5])
def test_an_elan_copy_has_word_and_letter_tiers_and_everything_else(run, rows, origin):
    document = pympi.Eaf()
    document.add_linked_file("talk.wav", "./talk.wav", time_origin=int(1000 * origin))
    document.add_linguistic_type("text", "Symbolic_Association", timealignable=False)
    for owner, own in (("Ann", rows[:3]), ("Bo", rows[3:])):
        document.add_tier(f"ref@{owner}", part=owner)
        document.add_tier(f"tx@{owner}", "text", f"ref@{owner}", part=owner)
        for row in own:
            start = round(1000 * (row["offset"] - origin))
            document.add_annotation(
                f"ref@{owner}", start, start + round(1000 * row["duration"]), "r"
            )
            document.add_ref_annotation(f"tx@{owner}", f"ref@{owner}", start + 1, row["text"])
    document.to_file("talk.eaf")
    assert "choose a tier with --tier" in run("talk.eaf", "-o", "out", status=1)
    run("talk.eaf", "--tier", "tx@*", "-o", "out")

    copy, original = pympi.Eaf("out/talk.eaf"), pympi.Eaf("talk.eaf")
    assert all(copy.tiers[name][:3] == each[:3] for name, each in original.tiers.items())
    assert original.timeslots.items() < copy.timeslots.items()
    parents = [copy.tiers[name][2]["PARENT_REF"] for name in ("words@Bo", "letters@Bo")]
    assert parents == ["ref@Bo", "words@Bo"]
    slots = ElementTree.parse("out/talk.eaf").iter("TIME_SLOT")
    assert (np.diff([int(slot.get("TIME_VALUE")) for slot in slots]) >= 0).all()
    words, letters = (
        [(a / 1000, b / 1000, text) for a, b, text in copy.get_annotation_data_for_tier(name)]
        for name in ("words@Bo", "letters@Bo")
    )
    assert_timed(words, letters, rows[3:], origin)


@pytest.mark.parametrize("form", ["text file", "short text file"])
def test_praat_reads_a_textgrid_copy_whose_own_tiers_keep_their_names(run, rows, form):
    grid = call("Create TextGrid", 0, 30, "said words bell", "bell")
    for number, row in enumerate(rows, start=1):
        call(grid, "Insert boundary", 1, row["offset"] + 1e-4)
        call(grid, "Insert boundary", 1, row["offset"] + row["duration"])
        call(grid, "Set interval text", 1, 2 * number, row["text"])
    call(grid, "Set interval text", 1, 1, "[noise]")
    call(grid, f"Save as {form}", str(Path("talk.TextGrid").resolve()))
    for _ in range(2):  # The second run does not take the first one's copy for an input.
        run(".", "-o", "out")
    copy = parselmouth.read(path := str(Path("out/talk.TextGrid").resolve()))
    names = [call(copy, "Get tier name", number) for number in range(1, 7)]
    assert names == ["said", "words", "bell", "aligned-words", "aligned-letters", "aligned-fit"]
    assert tier(path, "said") == tier("talk.TextGrid", "said")
    assert_timed(tier(path, "aligned-words"), tier(path, "aligned-letters"), rows)
    assert not Path("out/out").exists()


def test_a_models_own_draft_needs_no_tier_named(run, rows, tiny_model):
    asr.transcribe_files(tiny_model, "talk.wav", "drafts", formats="eaf")
    [result] = asr.align_corpus(tiny_model, "drafts", "out")
    said = " ".join(text for _, _, text in tier("drafts/talk.eaf", "segments"))
    assert " ".join(text for _, _, text in tier(result.written[0], "aligned-words")) == said


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["talk.jsonl"], "give --output-dir"),
        (["talk.wav"], "give one recording and its text"),
        (["talk.eaf", "-f", "srt", "-o", "out"], "omit --output-format"),
        (["talk.wav", "talk.txt", "--tier", "tx"], "--tier is for a corpus"),
    ],
)
def test_a_mistaken_command_says_what_to_change(run, arguments, cause):
    assert cause in run(*arguments, status=2)
