import shutil
from xml.etree import ElementTree

import numpy as np
import parselmouth
import pympi
import pytest
import soundfile
from click.testing import CliRunner
from parselmouth.praat import call

import asr
from asr.cli.main import main
from asr.transcription.recognizer import Recognizer

SPANS = [(1000, 6000), (7000, 12_000), (13_000, 18_000)]


@pytest.fixture
def run(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        model = [] if "--model" in arguments else ["--model", str(tiny_model)]
        words = ["transcribe", *model, *arguments]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return invoke


@pytest.fixture
def texts(tiny_model, clips, tmp_path):
    """Records a story, and gives what the model hears in each of its spans."""
    story = np.zeros(19 * 16_000, np.float32)
    for (start, _), clip in zip(SPANS, clips, strict=False):
        story[start * 16 :][: len(clip)] = clip
    soundfile.write(tmp_path / "story.wav", story, 16_000, "FLOAT")
    parts = [story[start * 16 : end * 16] for start, end in SPANS]
    heard = [each.text for each in asr.load(tiny_model).transcribe_all(parts)]
    assert len(set(filter(None, heard))) == 3
    return heard


def write_elan(path, origin=0, spans=SPANS):
    eaf = pympi.Eaf()
    eaf.add_linked_file("file:///D:/old/story.wav", "./story.wav", time_origin=str(origin))
    eaf.add_controlled_vocabulary("moods")
    for tier, own in {"ref@Ann": spans[::2], "ref@Bo": spans[1:2], "notes": spans[:1]}.items():
        eaf.add_tier(tier)
        for start, end in own:
            eaf.add_annotation(tier, start - origin, end - origin, "ŋá & <b>" * (tier == "notes"))
    eaf.to_file(str(path))
    commented = path.read_bytes().replace(b"<TIME_ORDER>", b"<!-- checked --><TIME_ORDER>")
    path.write_bytes(commented)


def parts(path):
    root = ElementTree.parse(path).getroot()
    return [ElementTree.tostring(part).strip() for part in root if part.tag != "HEADER"]


def annotations(path, tier):
    return [row[:3] for row in pympi.Eaf(str(path)).get_annotation_data_for_tier(tier)]


@pytest.mark.parametrize("origin", [0, 900])
def test_an_elan_copy_has_new_tiers_and_everything_else(run, texts, tmp_path, origin):
    original, copy = tmp_path / "story.eaf", tmp_path / "out/story.eaf"
    write_elan(original, origin)
    before = original.read_bytes()
    assert run("story.eaf", "--tier", "ref@*", "--output-dir", "out").exit_code == 0
    rows = [(a - origin, b - origin, text) for (a, b), text in zip(SPANS, texts, strict=True)]
    assert (annotations(copy, "asr@Ann"), annotations(copy, "asr@Bo")) == (rows[::2], rows[1:2])
    assert original.read_bytes() == before
    assert [part for part in parts(copy) if part in parts(original)] == parts(original)
    assert b"<!-- checked -->" in copy.read_bytes()
    assert pympi.Eaf(str(copy)).media_descriptors[0]["RELATIVE_MEDIA_URL"] == "../story.wav"
    ids = [part.get("ANNOTATION_ID") for part in ElementTree.parse(copy).iterfind("TIER/*/*")]
    assert len(set(ids)) == len(ids) == 13


def test_a_translation_goes_beside_an_earlier_transcript(run, texts, tmp_path, monkeypatch):
    write_elan(tmp_path / "story.eaf")
    assert run("story.eaf", "--tier", "ref@Bo", "-o", "out").exit_code == 0
    stream, tasks = Recognizer.stream, []
    monkeypatch.setattr(
        Recognizer,
        "stream",
        lambda *a, task, **options: tasks.append(task) or stream(*a, **options),
    )
    result = run("out/story.eaf", "--tier", "ref@Bo", "--task", "translate", "-o", "both")
    assert (result.exit_code, tasks) == (0, ["translate"])
    for tier in ("asr@Bo", "asr-translation@Bo"):
        assert annotations(tmp_path / "both/story.eaf", tier) == [(*SPANS[1], texts[1])]


@pytest.mark.parametrize("form", ["text", "short text"])
def test_praat_reads_a_textgrid_copy_in_either_form(run, texts, tmp_path, form):
    grid = call("Create TextGrid", -0.5, 19, "speech beats", "beats")
    for time in np.ravel(SPANS):
        call(grid, "Insert boundary", 1, time / 1000 + 1e-7)
    for interval in (2, 6):
        call(grid, "Set interval text", 1, interval, 'ŋá "x"')
    call(grid, "Insert point", 2, 3.25, "H*")
    (tmp_path / "grids").mkdir()
    call(grid, f"Save as {form} file", str(tmp_path / "grids/story.TextGrid"))
    flags = ["--tier", "speech", "--new-tier", "draft", "--audio-dir", ".", "-o", "out"]
    assert run("grids", *flags).exit_code == 0

    copy = parselmouth.read(str(tmp_path / "out/story.TextGrid"))
    labels = [call(copy, "Get label of interval", 3, number) for number in range(1, 8)]
    assert labels == ["", texts[0], "", "", "", texts[2], ""]
    assert call(copy, "Get tier name", 3) == "draft"
    for number in range(1, 8):
        ends = {call(copy, "Get end time of interval", tier, number) for tier in (1, 3)}
        assert len(ends) == 1
    assert [call(copy, "Get tier name", n) for n in (4, 5)] == ["draft-confidence", "draft-status"]
    assert 0 < float(call(copy, "Get label of interval", 4, 2)) <= 1
    for number in (5, 4, 3):
        call(copy, "Remove tier", number)
    assert copy == grid


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tier", "ref@Bo", "-o", ".", "--overwrite"], "its own output"),
        (["--tier", "ref@Bo", "--new-tier", "ref@Ann", "--overwrite"], "has a tier 'ref@Ann'"),
        (["--tier", "tx"], "its tiers are"),
        (["--tier", "default"], "no segments"),
        (["--tier", "ref@Bo", "-f", "srt"], "keeps its format"),
    ],
)
def test_a_mistake_changes_nothing_and_loads_no_model(run, tmp_path, flags, cause):
    write_elan(tmp_path / "story.eaf")
    (tmp_path / "story.wav").touch()
    before = (tmp_path / "story.eaf").read_bytes()
    result = run("story.eaf", *flags, "--model", "nowhere")
    assert result.exit_code != 0
    assert cause in result.stderr
    assert (result.stdout, (tmp_path / "story.eaf").read_bytes()) == ("", before)


def test_a_bad_segment_or_file_does_not_stop_the_rest(run, texts, tmp_path):
    write_elan(tmp_path / "story.eaf", spans=[*SPANS[:2], (30_000, 31_000)])
    shutil.copy("story.wav", "broken.eaf")
    for _ in range(2):
        result = run(".", "--tier", "ref@Ann", "-o", ".out")
        assert result.exit_code == 1
        assert "broken.eaf: not a sound ELAN file" in result.stderr
        assert "1 of 2 segments could not be read" in result.stderr
    rows = annotations(tmp_path / ".out/story.eaf", "asr@Ann")
    assert rows == [(*SPANS[0], texts[0]), (30_000, 31_000, "")]


def test_a_copy_is_finished_until_its_recording_changes(tiny_model, texts, tmp_path):
    write_elan(tmp_path / "story.eaf")

    def fill(model):
        return asr.fill_tiers(model, tmp_path / "story.eaf", tmp_path / "out", tiers="ref@Bo")[0]

    [copy] = fill(tiny_model).written
    assert annotations(copy, "asr@Bo") == [(*SPANS[1], texts[1])]
    assert fill("nowhere").kept == [copy]
    soundfile.write(tmp_path / "story.wav", np.zeros(19 * 16_000), 16_000, "FLOAT")
    assert "before this input changed" in str(fill("nowhere").error)


def test_each_tier_is_filled_from_its_own_channel(run, texts, tmp_path):
    story = soundfile.read("story.wav")[0]
    sides = [story[: 6 * 16_000], story[6 * 16_000 : 12 * 16_000]]
    soundfile.write("story.wav", np.stack(sides, axis=1), 16_000, "FLOAT")
    eaf = pympi.Eaf()
    for tier in ("ref@left", "ref@Bo"):
        eaf.add_tier(tier)
        eaf.add_annotation(tier, *SPANS[0])
    eaf.to_file("story.eaf")
    flags = ["--tier", "ref@*", "--tier-channel", "*@Bo=right", "-o", "out"]
    assert run("story.eaf", *flags).exit_code == 0
    filled = [annotations(tmp_path / "out/story.eaf", f"asr@{who}") for who in ("left", "Bo")]
    assert filled == [[(*SPANS[0], text)] for text in texts[:2]]
