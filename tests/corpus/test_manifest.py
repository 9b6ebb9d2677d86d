import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from asr.corpus.manifest import Utterance, from_rows, read_manifest, write_manifest


def test_a_manifest_reads_back_the_same_after_moving_with_its_audio(tmp_path):
    row = Utterance(
        str(tmp_path / "old/a.wav"), "台\u2028語", "007", 1.5, 2.0, "ann", "nan", "null"
    )
    write_manifest(tmp_path / "old/m.jsonl", [row])
    moved = (tmp_path / "old").rename(tmp_path / "new")
    expected = replace(row, audio_filepath=str(moved / "a.wav"), origin=f"{moved / 'm.jsonl'}:1")
    assert read_manifest(moved / "m.jsonl") == ([expected], [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"audio_filepath": "a.wav"', "not JSON"),
        ("[]", "not a JSON object"),
        ('{"text": "x"}', "audio_filepath"),
        ('{"audio_filepath": "a.wav", "text": ["x"]}', "text must be a string"),
        ('{"audio_filepath": "a.wav", "duration": NaN}', "duration must be"),
        ('{"audio_filepath": "a.wav", "offset": -1}', "offset must be"),
    ],
)
def test_a_bad_row_is_named_by_line_and_the_others_are_read(tmp_path, line, reason):
    path = tmp_path / "m.jsonl"
    path.write_bytes(
        f'\ufeff\r\n{line}\r\n{{"audio_filepath": "b.wav", "text": 7, "offset": "2.5"}}'.encode()
    )
    [row], [problem] = read_manifest(path)
    assert (row.text, row.offset) == ("7", 2.5)
    assert problem.origin == f"{path}:2"
    assert reason in problem.detail


def read_one(folder, line):
    (folder / "m.jsonl").write_text(line if isinstance(line, str) else json.dumps(line))
    utterances, problems = read_manifest(folder / "m.jsonl")
    return (utterances + problems)[0]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("[" * 200_000 + "]" * 200_000, "nested too deeply"),
        ("9" * 400, "limit of 3,600,000 seconds"),
        ('"' + "9" * 400 + '"', "limit of 3,600,000 seconds"),
        ("9" * 9000, "too many digits"),
    ],
    ids=["nested", "huge", "huge string", "enormous"],
)
def test_an_absurd_value_is_a_bad_row_with_a_short_message(tmp_path, value, reason):
    problem = read_one(tmp_path, f'{{"audio_filepath": "a.wav", "duration": {value}}}')
    assert reason in problem.detail
    assert len(problem.detail) < 150


@pytest.mark.parametrize(
    ("keys", "channel"),
    [
        ({}, None),
        ({"channel": 0}, 0),
        ({"channel": "1"}, 1),
        ({"channel": "B"}, 1),
        ({"channel": "left"}, 0),
        ({"channel_selector": 2}, 2),
        ({"channel_selector": "average"}, None),
    ],
)
def test_a_channel_reaches_the_clip_and_survives_writing(tmp_path, keys, channel):
    write_manifest(tmp_path / "n.jsonl", [read_one(tmp_path, {"audio_filepath": "a.wav", **keys})])
    [row], _ = read_manifest(tmp_path / "n.jsonl")
    assert row.clip.channel == channel


@pytest.mark.parametrize("channel", [-1, 0.5, True, [0, 1]])
def test_a_channel_that_could_be_any_is_a_bad_row(tmp_path, channel):
    problem = read_one(tmp_path, {"audio_filepath": "a.wav", "channel": channel})
    assert "channel must be" in problem.detail


def test_nemos_lang_and_paths_from_the_working_folder_are_honoured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("wav/a.wav", "both/a.wav", "lists/both/a.wav"):
        Path(name).parent.mkdir(parents=True)
        Path(name).touch()
    row = read_one(tmp_path / "lists", {"audio_filepath": "wav/a.wav", "lang": "de"})
    assert (row.clip.path, row.language) == (tmp_path / "wav/a.wav", "de")
    row = read_one(tmp_path / "lists", {"audio_filepath": "both/a.wav"})
    assert row.clip.path == tmp_path / "lists/both/a.wav"


def test_rows_in_memory_are_checked_like_those_of_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = [
        {"audio_filepath": Path("a.wav"), "duration": np.float32(1.5), "speaker": np.nan},
        Utterance("b.wav", "so <INAUDIBLE/>", channel=np.int64(1)),
        Utterance("c.wav", offset=-1),
        "d.wav",
    ]
    utterances, problems = from_rows(iter(given))
    assert utterances == [
        Utterance(str(tmp_path / "a.wav"), duration=1.5, origin="row 1"),
        Utterance(str(tmp_path / "b.wav"), "so", channel=1, origin="row 2"),
    ]
    assert [problem.origin for problem in problems] == ["row 3", "row 4"]


def test_a_video_sites_channel_is_no_audio_channel():
    rows = [{"audio_filepath": name, "channel": "Cooking TV"} for name in ("a", "a")]
    rows.append({"audio_filepath": "b", "channel": 4815162})
    utterances, _ = from_rows(rows)
    assert [row.channel for row in utterances] == [None] * 3


def test_two_channel_names_for_one_recording_are_not_mixed_in_silence():
    sides = ["agent", "caller", "agent"]
    _, problems = from_rows({"audio_filepath": "a.wav", "channel": side} for side in sides)
    assert [problem.origin for problem in problems] == ["row 2", "row 3"]
