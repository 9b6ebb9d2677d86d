"""Other programs read what we write."""

import csv
import io
import json
import re
import shutil
import subprocess
from dataclasses import replace

import av
import parselmouth
import pympi
import pytest
from parselmouth.praat import call

import asr
from asr.formats import FORMATS
from asr.transcription.transcript import (
    CHANNEL_SPEAKERS,
    Alternative,
    Segment,
    Span,
    Transcript,
    Word,
)

MARKUP = [
    "a --> b",
    "<i>x</i> if a<b and c>d",
    "3 < 5 > 4 <3",
    "AT&T &amp; &lt;",
    r"{\an8}up {x} C:\New",
    "00:00:01,000 --> 00:00:02,000",
    "12",
    "one\n\ntwo\r\nthree\0",
]


@pytest.fixture
def transcript(spoken):
    segments = (
        spoken('She said "stop", & left.', 0.5, 2.5, transcript="ɔbve á <dzwá>"),
        spoken("我們回家。", 3600, 3602),
    )
    return Transcript(segments, "en", 3605.25, missing=(Span(10, 12.5),))


def saved(transcript, name, folder, /, **links):
    path = folder / f"talk.{FORMATS[name].extension}"
    path.write_text(asr.render(transcript, name, **links), encoding="utf-8")
    return path


def read_subtitles(path):
    with av.open(path) as container:
        return [
            (packet.pts, packet.pts + packet.duration, subtitle.dialogue.decode())
            for packet in container.demux()
            if packet.size
            for subtitle in packet.decode()
        ]


def read_with_praat(path):
    grid = parselmouth.read(str(path))
    return {
        call(grid, "Get tier name", tier): [
            tuple(
                call(grid, f"Get {part} of interval", tier, number)
                for part in ("start time", "end time", "label")
            )
            for number in range(1, call(grid, "Get number of intervals", tier) + 1)
        ]
        for tier in range(1, call(grid, "Get number of tiers") + 1)
    }


@pytest.mark.parametrize("name", ["srt", "vtt"])
def test_ffmpegs_libraries_read_subtitles(transcript, name, tmp_path):
    assert read_subtitles(saved(transcript, name, tmp_path)) == [
        (500, 2500, 'She said "stop", & left.'),
        (3_600_000, 3_602_000, "我們回家。"),
    ]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
@pytest.mark.parametrize("name", ["srt", "vtt"])
def test_the_ffmpeg_program_converts_subtitles(transcript, name, tmp_path):
    command = ["ffmpeg", "-v", "warning", "-i", saved(transcript, name, tmp_path), "-f", "srt", "-"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert (result.stdout, result.stderr) == (asr.render(transcript, "srt"), "")


@pytest.mark.parametrize("name", ["srt", "vtt"])
def test_markup_stays_text(spoken, name, tmp_path):
    segments = tuple(spoken(text, 5 * n, 5 * n + 3) for n, text in enumerate(MARKUP))
    read = read_subtitles(saved(Transcript(segments, "en", 60), name, tmp_path))
    as_seen = str.maketrans("❴❵", "{}", "\N{WORD JOINER}")
    assert [text.translate(as_seen) for _, _, text in read] == [*MARKUP[:-1], "one two three"]
    assert read[0][2] == "a --> b"


@pytest.mark.skipif(not shutil.which("sctk"), reason="sclite is not installed")
def test_sclite_reads_ctm(transcript, tmp_path):
    ctm = saved(transcript, "ctm", tmp_path, media="calls/my talk.wav")
    stm = tmp_path / "talk.stm"
    reference = "my_talk 1 ann 0 3 she said stop & went\nmy_talk 1 ann 3599 3603 我 們 回 家\n"
    stm.write_text(reference, encoding="utf-8")
    command = ["sctk", "sclite", "-r", stm, "stm", "-h", ctm, "ctm", "-o", "rsum", "stdout"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, words, correct, substituted, deleted, inserted = re.findall(
        r"\d+", re.search(r"\| Sum .*", report)[0]
    )[:6]
    assert (words, correct, substituted, deleted, inserted) == ("9", "8", "1", "0", "0")


def test_ctm_makes_up_no_times():
    with pytest.raises(asr.AsrError, match="word_timestamps"):
        asr.render(Transcript((Segment(0, 1, "hello", "en"),), "en", 1), "ctm")


def test_praat_reads_a_textgrid(transcript, tmp_path):
    tiers = read_with_praat(saved(transcript, "textgrid", tmp_path))
    assert list(tiers) == ["segments", "words", "transcript"]
    assert tiers["segments"] == [
        (0, 0.5, ""),
        (0.5, 2.5, 'She said "stop", & left.'),
        (2.5, 3600, ""),
        (3600, 3602, "我們回家。"),
        (3602, 3605.25, ""),
    ]
    assert tiers["words"][-2] == (3601.5, 3602, "家。")
    assert tiers["transcript"][1] == (0.5, 2.5, "ɔbve á <dzwá>")


def test_pympi_reads_elan(transcript, tmp_path):
    media = tmp_path / "sound" / "my talk.wav"
    eaf = pympi.Eaf(str(saved(transcript, "eaf", tmp_path, media=media, folder=tmp_path)))
    assert eaf.get_annotation_data_for_tier("segments") == [
        (500, 2500, 'She said "stop", & left.'),
        (3_600_000, 3_602_000, "我們回家。"),
    ]
    assert eaf.get_annotation_data_for_tier("words")[-1] == (3_601_500, 3_602_000, "家。")
    assert eaf.get_annotation_data_for_tier("transcript")[0][:3] == (500, 2500, "ɔbve á <dzwá>")
    [link] = eaf.media_descriptors
    assert link["RELATIVE_MEDIA_URL"] == "./sound/my talk.wav"
    assert (link["MEDIA_URL"], link["MIME_TYPE"]) == (f"file://{media}", "audio/x-wav")


def test_words_that_take_no_time_keep_their_place_on_a_tier(tmp_path):
    words = tuple(Word(f" {letter}", 2, 2, 1) for letter in "abc")
    transcript = Transcript((Segment(2, 2, "a b c", "en", words),), "en", 2)
    assert read_with_praat(saved(transcript, "textgrid", tmp_path))["words"] == [
        (0, 1.997, ""),
        (1.997, 1.998, "a"),
        (1.998, 1.999, "b"),
        (1.999, 2, "c"),
    ]


def test_an_empty_transcript_makes_sound_files(tmp_path):
    paths = {name: saved(Transcript((), None, 0), name, tmp_path) for name in FORMATS}
    assert read_with_praat(paths["textgrid"]) == {"segments": [(0, 0.001, "")]}
    assert pympi.Eaf(str(paths["eaf"])).get_annotation_data_for_tier("segments") == []
    assert read_subtitles(paths["vtt"]) == []
    assert json.loads(paths["json"].read_text())["segments"] == []


def test_json_has_whispers_shape(transcript):
    written = json.loads(asr.render(transcript, "json"))
    assert (written["text"], written["language"]) == (transcript.text, "en")
    assert (written["duration"], written["missing"]) == (3605.25, [{"start": 10, "end": 12.5}])
    first, second = written["segments"]
    assert first["transcript"] == "ɔbve á <dzwá>"
    assert list(second) == ["id", "start", "end", "text", "language", "words"]
    assert second["words"][0] == {"word": "我", "start": 3600, "end": 3600.5, "probability": 0.9}


def test_no_cell_of_a_tsv_is_a_formula_or_runs_into_the_next():
    texts = ["=1+1", "- yes", '"Stop, he said', "a\tb\nc"]
    segments = tuple(Segment(n, n + 0.5, text, "en") for n, text in enumerate(texts))
    table = io.StringIO(asr.render(Transcript(segments, "en", 4), "tsv"))
    assert list(csv.reader(table, "excel-tab")) == [
        ["start", "end", "text"],
        ["0", "500", "'=1+1"],
        ["1000", "1500", "'- yes"],
        ["2000", "2500", '"Stop, he said'],
        ["3000", "3500", "a b c"],
    ]


def test_text_is_one_line_for_a_clip_and_paragraphs_for_a_lecture():
    segments = tuple(Segment(5 * n, 5 * n + 4, f"S{n}.", "en") for n in range(20))
    assert asr.render(Transcript(segments[:6], "en", 30), "txt") == "S0. S1. S2. S3. S4. S5.\n"
    lecture = Transcript(segments, "en", 100)
    paragraphs = asr.render(lecture, "txt").splitlines()
    assert (len(paragraphs), " ".join(paragraphs)) == (3, lecture.text)


@pytest.mark.parametrize("name", FORMATS)
def test_a_line_that_was_not_read_gets_no_time(transcript, spoken, name):
    skipped = spoken("unread", 3602, 3602, match="skipped")
    text = asr.render(replace(transcript, segments=(*transcript.segments, skipped)), name)
    assert ("unread" in text) == (name in ("txt", "json"))


def test_an_unknown_format_is_refused_with_the_known_ones(transcript):
    with pytest.raises(asr.AsrError, match=r"'docx'.*srt"):
        asr.render(transcript, "docx")


@pytest.fixture
def call_of_two(spoken):
    """Bo speaks over Ann, and then nobody knows who speaks."""
    segments = (
        spoken("So we left early.", 0, 4, speaker="Ann Lee"),
        spoken("You did?", 1.5, 2.5, speaker="=Bo<b>"),
        spoken("Yes.", 4, 4.5, speaker="Ann Lee"),
        spoken("Hush.", 4.6, 5),
    )
    return Transcript(segments, "en", 5)


def test_text_and_tables_name_each_speaker(call_of_two):
    assert asr.render(call_of_two, "txt").splitlines() == [
        "Ann Lee: So we left early.",
        "=Bo<b>: You did?",
        "Ann Lee: Yes.",
        "Hush.",
    ]
    segments = json.loads(asr.render(call_of_two, "json"))["segments"]
    assert [each.get("speaker") for each in segments] == ["Ann Lee", "=Bo<b>", "Ann Lee", None]
    rows = csv.DictReader(io.StringIO(asr.render(call_of_two, "tsv")), dialect="excel-tab")
    assert [row["speaker"] for row in rows] == ["Ann Lee", "'=Bo<b>", "Ann Lee", ""]


def test_subtitles_name_each_speaker_and_overlap_only_where_the_speech_does(call_of_two, tmp_path):
    assert read_subtitles(saved(call_of_two, "srt", tmp_path)) == [
        (0, 4000, "Ann Lee: So we left early."),
        (1500, 2500, "=Bo<\N{WORD JOINER}b>: You did?"),
        (4000, 4600, "Ann Lee: Yes."),
        (4600, 5000, "Hush."),
    ]
    vtt = saved(call_of_two, "vtt", tmp_path)
    assert [text for *_, text in read_subtitles(vtt)] == [s.text for s in call_of_two.segments]
    assert re.findall("<v (.*?)>", vtt.read_text()) == ["Ann Lee", "=Bo&lt;b&gt;", "Ann Lee"]


def test_each_speaker_has_tiers_with_their_true_times(call_of_two, tmp_path):
    grid = read_with_praat(saved(call_of_two, "textgrid", tmp_path))
    eaf = pympi.Eaf(str(saved(call_of_two, "eaf", tmp_path)))
    names = [kind + who for who in ("@Ann Lee", "@=Bo<b>", "") for kind in ("segments", "words")]
    assert list(grid) == list(eaf.get_tier_names()) == names
    assert grid["segments@=Bo<b>"] == [(0, 1.5, ""), (1.5, 2.5, "You did?"), (2.5, 5, "")]
    assert eaf.get_annotation_data_for_tier("words@Ann Lee")[1] == (1000, 2000, "we")
    assert eaf.get_parameters_for_tier("words@Ann Lee")["PARTICIPANT"] == "Ann Lee"
    assert list(eaf.timeslots.values()) == sorted(eaf.timeslots.values())


@pytest.mark.skipif(not shutil.which("sctk"), reason="sclite is not installed")
def test_nists_validator_takes_a_ctm_with_speakers(call_of_two, tmp_path):
    named = [
        replace(s, speaker=s.speaker and s.speaker.strip("=<b>")) for s in call_of_two.segments
    ]
    ctm = saved(replace(call_of_two, segments=tuple(named)), "ctm", tmp_path)
    subprocess.run(["sctk", "ctmValidator", "-i", ctm], check=True)
    assert [line.split()[4::3] for line in ctm.read_text().splitlines()[1:4]] == [
        ["we", "Ann_Lee"],
        ["You", "Bo"],
        ["left", "Ann_Lee"],
    ]


@pytest.mark.skipif(not shutil.which("sctk"), reason="sclite is not installed")
def test_sclite_scores_each_side_of_a_call_on_its_own_channel(spoken, tmp_path):
    turns = [("so we left", 0, 3), ("you did", 1, 2), ("yes", 3, 4)]
    segments = (spoken(*turn, speaker=CHANNEL_SPEAKERS[n % 2]) for n, turn in enumerate(turns))
    ctm = saved(Transcript(tuple(segments), "en", 4), "ctm", tmp_path, media="call.wav")
    (stm := tmp_path / "call.stm").write_text("call 1 a 0 4 so we left yes\ncall 2 b 0 4 you did\n")
    command = ["sctk", "sclite", "-r", stm, "stm", "-h", ctm, "ctm", "-o", "rsum", "stdout"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.findall(r"\d+", re.search(r"\| Sum .*", report)[0])[1:6] == ["6", "6", "0", "0", "0"]


def test_json_has_a_segments_confidence_and_n_best_list():
    best = (Alternative("a bee", -0.25), Alternative("abbey", -1.5))
    segment = Segment(0, 1, "a bee", "en", confidence=0.87654, alternatives=best)
    [written] = json.loads(asr.render(Transcript((segment,), "en", 1), "json"))["segments"]
    assert (written["confidence"], written["alternatives"][1]) == (
        0.8765,
        {"text": "abbey", "score": -1.5},
    )
