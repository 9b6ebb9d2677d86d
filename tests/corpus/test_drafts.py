"""Machine text is edited here with pympi and with Praat itself, and then read back."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import parselmouth
import pympi
import pytest
import soundfile
from click.testing import CliRunner
from parselmouth.praat import call

import asr
from asr import Segment, Transcript, Word
from asr.cli.main import main

SAID = [(1, 3, "wa ŋá la", 0.9), (3, 5, 'mɔ́ "si" \\sw', 0.4), (6, 8, "=bo di", 0.65)]
TEXTS = ["wa ŋá la", 'mɔ́ "si" \\sw', "=bo di"]


@pytest.fixture(autouse=True)
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", np.full(80_000, 0.1), 8_000)


def transcript(said=SAID, **fields):
    segments = (
        Segment(start, end, text, None, (Word(text, start, end, p),), confidence=p, **fields)
        for start, end, text, p in said
    )
    return Transcript(tuple(segments), None, 10)


def write(path, result=None):
    text = asr.render(result or transcript(), Path(path).suffix, media="a.wav")
    Path(path).write_text(text, "utf-8")


class Elan:
    path = "a.eaf"

    def __init__(self):
        self.eaf = pympi.Eaf(self.path)

    def label(self, tier, seconds, text):
        aligned, referring, *_ = self.eaf.tiers[tier]
        for name, (start, end, _, rest) in aligned.items():
            if self.eaf.timeslots[start] < 1000 * seconds < self.eaf.timeslots[end]:
                aligned[name] = start, end, text, rest
        for name, (parent, _, *rest) in referring.items():
            start, end, *_ = self.eaf.tiers[self.eaf.annotations[parent]][0][parent]
            if self.eaf.timeslots[start] < 1000 * seconds < self.eaf.timeslots[end]:
                referring[name] = parent, text, *rest

    def move(self, old, new):
        for slot, value in self.eaf.timeslots.items():
            self.eaf.timeslots[slot] = round(1000 * new) if value == 1000 * old else value

    def split_last(self, left, right):
        self.move(8, 7)
        self.label("segments", 6.5, left)
        self.eaf.add_annotation("segments", 7000, 8000, right)

    def merge_first_two(self):
        for tier in ("status", "confidence"):
            labels = self.eaf.tiers[tier][1]
            first, second, _ = labels
            self.label(tier, 2, f"{labels[first][1]} {labels.pop(second)[1]}")
        del self.eaf.tiers["segments"][0][list(self.eaf.tiers["segments"][0])[1]]
        self.eaf.remove_tier("words", clean=False)
        self.move(3, 5)
        self.label("segments", 2, " ".join(TEXTS[:2]))

    def rename(self, old, new):
        self.eaf.rename_tier(old, new)

    def save(self):
        Path(self.path).unlink()
        self.eaf.to_file(self.path)


class Praat:
    path = "a.TextGrid"

    def __init__(self):
        self.grid = parselmouth.read(self.path)
        count = call(self.grid, "Get number of tiers")
        self.tiers = {call(self.grid, "Get tier name", n): n for n in range(1, count + 1)}

    def label(self, tier, seconds, text):
        number = call(self.grid, "Get interval at time", self.tiers[tier], seconds)
        call(self.grid, "Set interval text", self.tiers[tier], number, text)

    def move(self, old, new):
        """On the tier of the text alone, as a drag does."""
        number = call(self.grid, "Get interval at time", 1, old + 0.01)
        texts = [call(self.grid, "Get label of interval", 1, n) for n in (number - 1, number)]
        call(self.grid, "Remove boundary at time", 1, old)
        call(self.grid, "Insert boundary", 1, new)
        for seconds, text in zip((new - 0.01, new + 0.01), texts, strict=True):
            self.label("segments", seconds, text)

    def split_last(self, left, right):
        call(self.grid, "Insert boundary", 1, 7)
        self.label("segments", 6.5, left)
        self.label("segments", 7.5, right)

    def merge_first_two(self):
        call(self.grid, "Remove boundary at time", 1, 3)

    def rename(self, old, new):
        call(self.grid, "Set tier name", self.tiers[old], new)

    def save(self):
        call(self.grid, "Convert to Unicode")
        self.grid.save_as_short_text_file(self.path)


@pytest.fixture(params=[Elan, Praat])
def editor(request):
    write(request.param.path)
    return request.param()


def checked(editor):
    editor.save()
    return [segment.text for segment in asr.review(".").checked]


def test_a_file_that_is_only_saved_again_has_nothing_checked(editor):
    assert checked(editor) == []
    listed = [(each.confidence, each.start, each.end) for each in asr.review(".").segments]
    assert listed == [(0.4, 3, 5), (0.65, 6, 8), (0.9, 1, 3)]
    with pytest.raises(asr.AsrError, match=r"nobody has checked.*--keep-unchecked"):
        asr.prepare(".", "m.jsonl")
    assert len(asr.prepare(".", "m.jsonl", keep_unchecked=True).utterances) == 3


def test_only_corrected_and_confirmed_segments_are_trained_on(editor):
    editor.label("segments", 2, "waŋá la")
    editor.label("status", 7, " OK")
    editor.save()
    corpus = asr.prepare(".", "m.jsonl")
    assert [(row.offset, row.text) for row in corpus.utterances] == [(1, "waŋá la"), (6, "=bo di")]
    [row] = map(json.loads, corpus.unchecked_manifest.read_text().splitlines())
    assert (row["offset"], row["duration"], "text" in row) == (3, 2, False)
    assert [each.start for each in asr.review(".").segments] == [3]
    assert len(asr.prepare(editor.path, "n.jsonl", tiers="seg*").utterances) == 2


def test_a_note_as_the_status_holds_a_segment_back(editor):
    editor.label("segments", 2, "waŋá la")
    editor.label("status", 2, "not ok, ask Ann")
    assert checked(editor) == []


def test_moved_boundaries_are_no_correction(editor):
    editor.move(3, 3.4)
    editor.move(6, 5.5)
    assert checked(editor) == []
    assert [each.confidence for each in asr.review(".").segments] == [0.4, 0.65, 0.9]


def test_a_status_does_not_pass_to_a_neighbour_whose_boundary_was_moved(editor):
    editor.move(3, 3.4)
    editor.label("status", 4, "ok")
    assert [text[:2] for text in checked(editor)] == ["mɔ"]


@pytest.mark.parametrize(
    ("halves", "expected"),
    [
        (("=bo", "di"), []),
        (("=b", "o di"), []),
        (("=bo di", "=bo di"), []),
        (("=bo", "dii"), ["=bo", "dii"]),
    ],
)
def test_a_split_is_a_correction_only_if_the_words_change(editor, halves, expected):
    editor.split_last(*halves)
    assert checked(editor) == expected


def test_a_merger_is_a_correction_only_if_the_words_change(editor):
    editor.merge_first_two()
    assert checked(editor) == []
    assert [each.confidence for each in asr.review(".").segments] == [0.4, 0.65]
    editor.label("segments", 2, "wa ŋá la mɔ́")
    assert checked(editor) == ["wa ŋá la mɔ́"]


def test_a_renamed_tier_is_still_known_for_a_models(editor):
    editor.label("segments", 2, "waŋá la")
    editor.rename("segments", "tx")
    assert checked(editor) == ["waŋá la"]


def test_a_copy_of_the_models_tier_is_checked_only_where_it_differs():
    write("a.eaf")
    editor = Elan()
    editor.eaf.add_tier("tx")
    for start, end, text, _ in SAID:
        editor.eaf.add_annotation("tx", 1000 * start, 1000 * end, text.replace("di", "ndi"))
    editor.save()
    assert [row.text for row in asr.prepare(".", "m.jsonl", tiers="tx").utterances] == ["=bo ndi"]


def test_a_repeated_word_is_checked_one_segment_at_a_time(editor):
    write(editor.path, transcript([(n, n + 1, "mama", 0.5) for n in (1, 2, 3)]))
    editor = type(editor)()
    editor.label("status", 2.5, "ok")
    editor.save()
    assert [each.start for each in asr.review(".").checked] == [2]


def test_of_two_formats_the_one_that_was_corrected_is_read():
    write("a.eaf"), write("a.TextGrid")
    praat, elan = Praat(), Elan()
    praat.label("segments", 2, "one")
    assert checked(praat) == ["one"]
    assert [row.text for row in asr.prepare(".", "m.jsonl").utterances] == ["one"]
    elan.label("segments", 2, "two")
    elan.save()
    assert "was corrected too" in asr.review(".").problems[0].detail


def test_each_speaker_has_a_status_of_their_own():
    ann, bo = (transcript(SAID[:1], speaker=name).segments for name in ("Ann", "Bo"))
    write("a.eaf", Transcript(ann + bo, None, 10))
    editor = Elan()
    editor.label("status@Bo", 2, "ok")
    editor.save()
    assert [row.speaker for row in asr.prepare(".", "m.jsonl").utterances] == ["Bo"]


def test_a_translation_is_read_as_one_and_apart_from_its_unchecked_transcript(editor):
    write(editor.path, replace(transcript(transcript="heard"), is_translation=True))
    editor = type(editor)()
    editor.label("segments", 2, "he came")
    editor.label("segments", 7, "they left")
    editor.label("transcript-status", 7, "ok")
    editor.save()
    rows = asr.prepare(".", "m.jsonl", task="translate").utterances
    assert [(r.text, r.translation) for r in rows] == [(None, "he came"), ("heard", "they left")]
    assert [row.text for row in asr.prepare(".", "m.jsonl").utterances] == ["heard"]


def test_a_tier_of_the_users_that_is_called_status_is_left_alone():
    eaf = pympi.Eaf()
    for tier, text in (("segments", "wa"), ("status", "draft")):
        eaf.add_tier(tier)
        eaf.add_annotation(tier, 1000, 2000, text)
    eaf.to_file("a.eaf")
    assert [row.text for row in asr.prepare(".", "m.jsonl", tiers="segments").utterances] == ["wa"]
    with pytest.raises(asr.AsrError, match="no tier has a confidence"):
        asr.review(".")


def test_the_command_lists_so_many_minutes_and_goes_on_past_a_damaged_file():
    write("a.eaf")
    Path("b.eaf").write_text("<ANNOTATION_DOCUMENT>")
    result = CliRunner().invoke(main, ["review", ".", "--minutes", "0.05"])
    assert result.stdout.splitlines()[1:] == [
        '0.400\ta.eaf\t00:00:03.000\t00:00:05.000\tsegments\tmɔ́ "si" \\sw',
        "0.650\ta.eaf\t00:00:06.000\t00:00:08.000\tsegments\t'=bo di",
    ]
    assert "b.eaf" in result.stderr
    assert "0 of 3 segments are checked" in result.stderr
    assert result.exit_code == 1


@pytest.mark.parametrize("name", ["eaf", "textgrid"])
def test_a_folder_is_transcribed_corrected_read_back_and_done_again(tiny_model, clips, name):
    Path("audio").mkdir()
    for number, clip in enumerate(clips[:3]):
        soundfile.write(f"audio/{number}.wav", clip, 16_000)
    model = asr.load(tiny_model)
    [first, second, _] = asr.transcribe_files(model, "audio", "drafts", formats=[name, "srt"])
    heard = {each.path.stem: each.text for each in asr.review("drafts").segments}
    path = first.written[0]
    path.write_text(path.read_text("utf-8").replace(heard["0"], "Corrected"), "utf-8")
    corpus = asr.prepare("drafts", "m.jsonl")
    assert [(row.clip.path.name, row.text) for row in corpus.utterances] == [("0.wav", "Corrected")]

    # An earlier model's text stands in the second file.
    older = transcript([(0, len(clips[1]) / 16_000, "Older", 0.1)])
    second.written[0].write_text(asr.render(older, name, media="audio/1.wav", folder="drafts"))
    results = asr.fill_tiers(model, "drafts", "again", redo_unchecked=True)
    assert [each.error for each in results] == [None] * 3
    again = asr.review("again")
    assert [each.text for each in again.checked] == ["Corrected"]
    [redone] = [each for each in again.segments if each.path.stem == "1"]
    assert (redone.text, redone.confidence > 0.1) == (heard["1"], True)
    assert "Older" not in results[1].written[0].read_text("utf-8")
    assert len(asr.prepare(["again", "drafts"], "n.jsonl").utterances) == 1


def test_a_text_file_is_not_trained_on_as_the_model_wrote_it(tiny_model, clips):
    Path("a.wav").unlink()
    for number, clip in enumerate(clips[:2]):
        soundfile.write(f"{number}.wav", clip, 16_000)
    asr.transcribe_files(tiny_model, ".", ".")
    Path("1.txt").write_text("Corrected")
    corpus = asr.prepare(".", "m.jsonl")
    assert ([row.text for row in corpus.utterances], len(corpus.unchecked)) == (["Corrected"], 1)


def test_a_persons_tier_stays_true_where_the_model_agrees_with_it(tiny_model, clips):
    soundfile.write("a.wav", clips[0], 16_000)
    model, eaf = asr.load(tiny_model), pympi.Eaf()
    end = len(clips[0]) // 16
    heard = model.transcribe(clips[0][: 16 * end]).text
    eaf.add_tier("tx")
    eaf.add_annotation("tx", 0, end, heard)
    eaf.to_file("a.eaf")
    asr.fill_tiers(model, "a.eaf", "out")
    rows = asr.prepare("out", "m.jsonl", tiers="tx").utterances
    assert [row.text for row in rows] == [heard]
