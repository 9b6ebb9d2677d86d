import json

import pytest

from asr import AsrError, score_files


@pytest.fixture
def read(tmp_path):
    def read(reference, hypothesis, suffixes=("", ""), file_format=None):
        paths = tmp_path / f"ref{suffixes[0]}", tmp_path / f"hyp{suffixes[1]}"
        for path, content in zip(paths, (reference, hypothesis), strict=True):
            if isinstance(content, list):
                content = "\n".join(map(json.dumps, content))
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        scorecard = score_files(*paths, format=file_format, metrics="wer")
        texts = zip(scorecard.references, scorecard.hypotheses, strict=True)
        return [(reference.strip(), hypothesis.strip()) for reference, hypothesis in texts]

    return read


TRN, TIMED, MANIFESTS = (".trn", ".trn"), (".stm", ".ctm"), (".jsonl", ".jsonl")


def test_plain_lines_keep_blanks_and_end_only_at_newlines(read):
    assert read("\ufeffa\r\n\r\nb\u2028c\r\n", "x\ny\nz") == [
        ("a", "x"),
        ("", "y"),
        ("b\u2028c", "z"),
    ]


def test_a_terminals_colours_are_not_words(read):
    assert read("a b\n", "\x1b[38;5;71ma\x1b[0m b\n") == [("a b", "a b")]


def test_rows_match_by_id_and_a_missing_hypothesis_is_reported(read, caplog):
    pairs = read("u1 a\nu2\tb\nu3 c\nu4\n", "u3 z\n\nu4 w\nu1 x\n", file_format="kaldi")
    assert pairs == [("a", "x"), ("b", ""), ("c", "z"), ("", "w")]
    assert "counted as deletions: u2" in caplog.text


def test_two_formats_match_by_id(read):
    pairs = read(";; note\na (s-1)\nb (s-2)\n", "s-2 y\ns-1 x\n", (".trn", ""), "kaldi")
    assert pairs == [("a", "x"), ("b", "y")]


def test_manifests_without_ids_match_by_recording(read):
    rows = [{"audio_filepath": "a.wav", "offset": n, "text": f"t{n}"} for n in range(2)]
    predicted = [{**row, "pred_text": f"p{row['offset']}"} for row in reversed(rows)]
    assert read(rows, predicted, MANIFESTS) == [("t0", "p0"), ("t1", "p1")]


def test_the_channels_of_one_recording_are_told_apart(read):
    rows = [{"audio_filepath": "a.wav", "channel": n, "text": f"t{n}"} for n in range(2)]
    assert read(rows, rows[::-1], MANIFESTS) == [("t0", "t0"), ("t1", "t1")]


def test_a_relative_path_matches_the_absolute_one(read, tmp_path):
    rows = [{"audio_filepath": name, "text": name} for name in "ab"]
    predicted = [{"audio_filepath": str(tmp_path / name), "pred_text": name} for name in "ba"]
    assert read(rows, predicted, MANIFESTS) == [("a", "a"), ("b", "b")]


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [
        ("u1 a\nu2 b\n", "u2 y\nu1 x\n"),
        ("19-198-0001\ta\n19-198-0002\tb\n", "19-198-0001 x\n19-198-0002 y\n\n"),
        ("a (s-1)\nb (s-2)\n", "y (s-2)\nx (s-1)\n"),
    ],
)
def test_ids_are_not_scored_as_words(read, reference, hypothesis):
    assert read(reference, hypothesis) == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize(
    "text",
    ["one a\ntwo b\n", "5 men\n10 women\n", "w1 w2\nw3 w4\n", "B52 flew\nit fell\n", "u1\nu2"],
)
def test_words_are_not_taken_for_ids(read, text):
    assert read(text, text) == [(line, line) for line in text.splitlines()]


@pytest.mark.parametrize("ends", [("\n", ""), ("", "\n"), ("\n", "\n \r\n"), ("\r\n\r\n", "")])
def test_blank_lines_at_the_end_change_nothing(read, ends):
    assert read("a\nb\n" + ends[0], "x\ny\n" + ends[1]) == [("a", "x"), ("b", "y")]


def test_a_kaldi_file_matches_a_manifest_by_id(read):
    rows = [{"id": "u1", "text": "a"}, {"id": "u2", "text": "b"}]
    assert read(rows, "u2 y\nu1 x\n", (".jsonl", "")) == [("a", "x"), ("b", "y")]


def test_a_blank_last_line_is_an_utterance_if_the_other_file_has_one(read):
    assert read("a\nb\n", "x\n\n\n") == [("a", "x"), ("b", "")]
    assert read("a\n\n", "x\ny\n") == [("a", "x"), ("", "y")]
    assert read("\n", "\n") == [("", "")]
    assert read([{"text": "a"}], "x\n\n", (".jsonl", "")) == [("a", "x")]


def test_timed_words_go_to_their_segments_unless_ignored(read):
    stm = "f 1 s 2 3 ignore_time_segment_in_scoring\nf 1 s 0 2 <o> a b\nf 1 s 4 5 c\ng 1 s 0 1 d\n"
    ctm = "f 1 9 1 z\nf 1 0 1 x 0.9\nf 1 2 0.5 noise\nf 1 3.2 0.2 y\n"
    assert read(stm, ctm, TIMED) == [("a b", "x"), ("c", "y z"), ("d", "")]


@pytest.mark.parametrize(
    ("reference", "hypothesis", "suffixes", "message"),
    [
        ("a\nb\n", "a\n", ("", ""), "2 references but 1 hypotheses"),
        ("u1 a\nu2 b\n", "a\nb\n", ("", ""), "ref has an id on each line"),
        ("é".encode("cp1252"), "a", ("", ""), "not UTF-8"),
        ("a".encode("utf-16-le"), "a", ("", ""), "not UTF-8"),
        ("a (u)\nb (u)\n", "a (u)\n", TRN, "ref.trn:2: the id u is already used"),
        ("a (u)\n", "a (u)\nb (v)\n", TRN, "hyp.trn:2: no reference has the id v"),
        ("a\n", "a (u)\n", TRN, "ref.trn:1: a trn line ends with its id"),
        ("{ a / b } (u)\n", "a (u)\n", TRN, "ref.trn:1: sclite's alternatives, as in '{ a / b }'"),
        ("a (uh) b (u)\n", "a (u)\n", TRN, "optional words"),
        ("a @ (u)\n", "a (u)\n", TRN, "null words"),
        ("a;noun (u)\n", "a (u)\n", TRN, "word tags"),
        ("f 1 s 0 1 a\n", "f 1 * * <ALT_BEGIN>\n", TIMED, "hyp.ctm:1: sclite's alternatives"),
        ("f 1 s 0 1,5 a\n", "", TIMED, "ref.stm:1: expected"),
        ("f 1 s 2 1 a\n", "", TIMED, "before it starts"),
        ("f 1 s 0 1 a\n", "g 1 0 1 a\n", TIMED, "no segment of file and channel g 1"),
        ("f 1 s 0 1 a\n", "a\n", (".stm", ""), "timed files go together"),
        ("1\n00:01 --> 00:02\na\n", "a\n", (".srt", ""), ".srt files are not scored"),
        (
            [{"text": "a", "audio_filepath": name} for name in "ab"],
            [{"text": "a", "audio_filepath": name} for name in "bc"],
            MANIFESTS,
            "b stands against a",
        ),
        ([{"text": "a"}], [{"output": "a"}], MANIFESTS, "with pred_text or text"),
        (
            [{"text": "a", "id": "u"}, {"text": "b"}],
            [{"text": "a", "id": "v"}, {"text": "b"}],
            MANIFESTS,
            "v stands against u",
        ),
    ],
)
def test_what_cannot_be_matched_is_refused(read, reference, hypothesis, suffixes, message):
    with pytest.raises(AsrError, match=message):
        read(reference, hypothesis, suffixes)
