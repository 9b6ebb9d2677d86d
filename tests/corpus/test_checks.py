import os

import av
import numpy as np
import pytest
import soundfile

from asr.audio import read_audio
from asr.corpus import checks, lengths
from asr.corpus.checks import check, report_overlap, report_problems
from asr.corpus.manifest import Problem, Utterance
from asr.errors import AsrError


def record(path, seconds):
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, seconds * 16_000), 16_000)
    return str(path)


@pytest.mark.parametrize("decode", [False, True])
def test_each_bad_row_is_found_with_its_cause_and_the_rest_get_durations(tmp_path, decode):
    good = record(tmp_path / "a.wav", 2)
    (tmp_path / "text.wav").write_text("not audio")
    bad = [
        (Utterance(str(tmp_path / "absent.wav"), "x", duration=1), "missing audio"),
        (Utterance(str(tmp_path / "text.wav"), "x", duration=1), "unreadable audio"),
        (Utterance(good, " \n"), "empty text"),
        (Utterance(good, "x", id="a"), "duplicate id"),
        (Utterance(good, "x", duration=0.01), "too little audio"),
        (Utterance(good, "ab" * 51), "more characters than CTC frames"),
        (Utterance(good, "x", offset=1, duration=2), "past the end of the audio"),
        (Utterance(good, "x", offset=3), "past the end of the audio"),
    ]
    rows = [
        Utterance(good, "x", id="a"),
        Utterance(good, "x", offset=0.5),
        Utterance(good, "x", offset=1, duration=1.1),
        Utterance(record(tmp_path / "b.mp3", 3), "x"),
    ]
    usable, problems = check(rows + [row for row, _ in bad], decode=decode)
    assert [row.duration for row in usable] == [2, 1.5, 1, 3]
    assert [problem.cause for problem in problems] == [cause for _, cause in bad]


@pytest.mark.parametrize(
    ("text", "fits"),
    [("abcde", True), ("abcdef", False), ("three", False), (" ab  e\u0301d ", True)],
)
def test_a_fifth_of_a_second_holds_five_characters_less_one_for_each_double(tmp_path, text, fits):
    row = Utterance(record(tmp_path / "a.wav", 1), text, duration=0.2)
    assert bool(check([row], ctc_outputs=1)[0]) == fits
    assert check([row], ctc_outputs=2)[0]


def test_the_target_decides_which_text_is_needed(tmp_path):
    rows = [Utterance(record(tmp_path / "a.wav", 1), translation="oui")]
    usable = [len(check(rows, target=target)[0]) for target in ("text", "translation", None)]
    assert usable == [0, 1, 1]


@pytest.mark.parametrize(("name", "decode"), [("a.flac", True), ("a.wav", False)])
def test_the_rows_before_a_break_in_their_recording_are_kept(tmp_path, name, decode):
    path = record(tmp_path / name, 8)
    os.truncate(path, (tmp_path / name).stat().st_size // 2)
    rows = [Utterance(path, "x", offset=offset, duration=2) for offset in (0, 3, 6)]
    usable, problems = check(rows, decode=decode)
    assert usable == rows[:1]
    assert [problem.cause for problem in problems] == ["unreadable audio"] * 2


def test_a_corpus_too_large_to_open_is_still_checked_for_missing_files(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "MAX_HEADERS", 1)
    (tmp_path / "unopened.wav").touch()
    rows = [Utterance(str(tmp_path / name), "x", duration=1) for name in ("unopened.wav", "absent")]
    usable, [problem] = check(rows)
    assert (usable, problem.cause) == (rows[:1], "missing audio")


def test_worker_processes_give_each_row_its_own_length(tmp_path, monkeypatch):
    monkeypatch.setattr(lengths, "MIN_FILES_FOR_PROCESSES", 1)
    rows = [Utterance(record(tmp_path / f"{seconds}.wav", seconds), "x") for seconds in (3, 1, 2)]
    assert [row.duration for row in check(rows, decode=True)[0]] == [3, 1, 2]


def test_problems_are_counted_by_cause_and_only_the_first_are_listed(caplog):
    problems = [Problem(f"m:{line}", "missing audio", "gone") for line in range(1, 501)]
    report_problems([*problems, Problem("m:900", "empty text", "blank")], 10_000, "m")
    for expected in ("501 of 10,000", "missing audio: 500", "m:1: gone", "m:900: blank"):
        assert expected in caplog.text
    assert len(caplog.messages) < 20


@pytest.mark.parametrize(("bad", "total"), [(5, 10), (1, 1), (0, 0)])
def test_a_corpus_that_is_empty_or_largely_bad_is_refused(bad, total):
    with pytest.raises(AsrError, match=r"^m: "):
        report_problems([Problem("m:1", "cause", "detail")] * bad, total, "m")


def test_only_what_is_on_both_sides_is_reported_as_overlap(caplog):
    train = [Utterance("/c/a.wav", speaker="ann"), Utterance("/c/b.wav")]
    report_overlap(train, [Utterance("/c/z.wav", speaker="bo"), Utterance("/c/y.wav")])
    assert caplog.messages == []
    report_overlap(train, [Utterance("/c/x/../b.wav", speaker="ann")])
    assert "b.wav" in caplog.messages[0]
    assert "ann" in caplog.messages[1]


@pytest.mark.parametrize("decode", [False, True])
def test_a_padded_mp3_and_telephone_codecs_are_whole_rows(tmp_path, decode):
    with open(record(tmp_path / "a.mp3", 2), "ab") as file:  # noqa: PTH123
        file.write(b"\0")
    soundfile.write(tmp_path / "gsm.wav", np.full(16_000, 0.1), 8000, "GSM610")
    with av.open(tmp_path / "g722.wav", "w") as file:
        stream = file.add_stream("g722", rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.ones((1, 32_000), np.int16), layout="mono")
        frame.sample_rate = 16_000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    paths = [str(tmp_path / name) for name in ("a.mp3", "gsm.wav", "g722.wav")]
    rows = [Utterance(path, "x", offset=0.5, duration=n) for path in paths for n in (None, 1.5)]
    usable, problems = check(rows, decode=decode)
    assert problems == []
    assert [len(read_audio(row.clip)) for row in usable] == pytest.approx([24_000] * 6, abs=800)
