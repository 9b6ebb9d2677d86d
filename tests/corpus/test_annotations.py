import string
from itertools import product

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

import asr
from asr.cli.main import main
from asr.corpus.annotations import Media, find_media, read_annotations
from asr.corpus.manifest import read_manifest
from asr.corpus.readers.recordings import Recordings
from asr.errors import AsrError
from asr.text.characters import canonical


def timed(name, first, last, text=""):
    return (
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{name}" TIME_SLOT_REF1="{first}" '
        f'TIME_SLOT_REF2="{last}"><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>'
        "</ALIGNABLE_ANNOTATION></ANNOTATION>"
    )


def referring(name, parent, text, previous=None):
    order = f' PREVIOUS_ANNOTATION="{previous}"' if previous else ""
    return (
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="{name}" ANNOTATION_REF="{parent}"{order}>'
        f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
    )


def link(url, origin=0):
    return f'<MEDIA_DESCRIPTOR MEDIA_URL="{url}" TIME_ORIGIN="{origin}"/>'


SLOTS = {"t1": 500, "t2": 1750, "t3": 2000, "t4": 3500, "t5": 1500, "t6": 2600, "t7": 2800}
TIERS = f"""
<TIER TIER_ID="ft@A" PARENT_REF="tx@A">{referring("f2", "x2", "the rain")}
{referring("f1", "x1", "good day")}</TIER>
<TIER TIER_ID="ref@A">{timed("r1", "t1", "t2")}{timed("r2", "t3", "t4")}</TIER>
<TIER TIER_ID="tx@A" PARENT_REF="ref@A" PARTICIPANT="Ann">{referring("x1", "r1", "mbóte ya")}
{referring("x2", "r2", "mbúla &amp; yé")}</TIER>
<TIER TIER_ID="words" PARENT_REF="tx@A">{referring("w2", "x1", "ya", "w1")}
{referring("w1", "x1", "mbóte")}</TIER>
<TIER TIER_ID="parts" PARENT_REF="ref@A">{timed("p1", "t3", "open", "mbú")}
{timed("p2", "open", "t7", "la")}{timed("p3", "t7", "t4", "yé")}</TIER>
<TIER TIER_ID="tx@B">{timed("b1", "t5", "t6", "ee")}</TIER>
<TIER TIER_ID="ft@B" PARENT_REF="tx@B">{referring("g1", "b1", "yes")}</TIER>
"""
LONG = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = -0.5
xmax = 4
tiers? <exists>
size = 2
item []:
    item [1]:
        class = "TextTier"
        name = "tones"
        xmin = -0.5
        xmax = 4
        points: size = 1
        points [1]:
            number = 1
            mark = "H"
    item [2]:
        class = "IntervalTier"
        name = "Ann"
        xmin = -0.5
        xmax = 4
        intervals: size = 2
        intervals [1]:
            xmin = -0.5
            xmax = 5e-05
            text = ""
        intervals [2]:
            xmin = 5e-05
            xmax = 4
            text = "tsia̍h ""item [3]""!
xmin = 7"
"""
SHORT = '''File type = "ooTextFile"
Object class = "TextGrid"

-0.5 4 <exists> 2
"TextTier" "tones" -0.5 4 1 1 "H"
"IntervalTier" "Ann" -0.5 4 2 ! 2 intervals
-0.5 5e-05 ""
5e-05 4 "tsia̍h ""item [3]""!
xmin = 7"'''


def write_elan(path, links="", tiers=TIERS):
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="{k}" TIME_VALUE="{v}"/>' for k, v in SLOTS.items())
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f'<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT><HEADER>{links}</HEADER>\n'
        f'<TIME_ORDER>{slots}<TIME_SLOT TIME_SLOT_ID="open"/></TIME_ORDER>{tiers}'
        "</ANNOTATION_DOCUMENT>",
        "utf-8",
    )
    return read_annotations(path)


def contents(document, name):
    (tier,) = document.choose([name])
    return [(part.start, part.end, part.text) for part in tier.annotations]


def test_dependent_tiers_take_the_times_of_their_ancestors(tmp_path):
    document = write_elan(tmp_path / "a.eaf")
    assert contents(document, "ft@A") == [(0.5, 1.75, "good day"), (2.0, 3.5, "the rain")]
    assert document.root(document.choose(["ft@A"])[0]) == "ref@A"


def test_subdivisions_with_no_times_of_their_own_are_joined_in_order(tmp_path):
    document = write_elan(tmp_path / "a.eaf")
    assert contents(document, "words") == [(0.5, 1.75, "mbóte ya")]
    assert contents(document, "parts") == [(2.0, 2.8, "mbú la"), (2.8, 3.5, "yé")]


def test_tiers_are_chosen_by_pattern_and_a_wrong_name_gets_the_list(tmp_path):
    document = write_elan(tmp_path / "a.eaf")
    assert [tier.speaker for tier in document.choose(["TX@*"])] == ["Ann", "B"]
    for patterns in ([], ["text"]):
        with pytest.raises(AsrError, match="its tiers are 'ft@A', 'ref@A'"):
            document.choose(patterns)


@pytest.mark.parametrize("source", [LONG, SHORT], ids=["long", "short"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be", "utf-16-le"])
def test_every_text_form_of_a_textgrid_reads_alike(tmp_path, source, encoding):
    path = tmp_path / "a.TextGrid"
    path.write_text("\ufeff" + source, encoding, newline="\r\n")
    assert contents(read_annotations(path), "Ann") == [
        (-0.5, 5e-05, ""),
        (5e-05, 4, 'tsia̍h "item [3]"! xmin = 7'),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.TextGrid", LONG[:500], "ends too soon"),
        ("a.TextGrid", LONG.replace("intervals: size = 2", "intervals: size = 1"), "holds more"),
        ("a.TextGrid", "ooBinaryFile\x08TextGrid", "binary"),
        ("a.eaf", "<ANNOTATION_DOCUMENT><TIER", "line 1"),
        ("a.eaf", "<html/>", "html"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content, "utf-8")
    with pytest.raises(AsrError, match=f"{name}.*{cause}"):
        read_annotations(tmp_path / name)


@pytest.mark.parametrize(
    ("present", "origin"),
    [("day 1.wav", 0.25), ("Day 1.MP4", 7), ("media/day 1.wav", 0.25), ("a.wav", 0.25)],
)
def test_a_stale_link_finds_the_recording_nearby_with_its_own_origin(tmp_path, present, origin):
    links = link("file:///C:/Ann/day%201.mp4", 7000) + link("file:///C:/Ann/day%201.wav", 250)
    document = write_elan(tmp_path / "a.eaf", links)
    (tmp_path / present).parent.mkdir(exist_ok=True)
    (tmp_path / present).touch()
    assert find_media(document) == Media(tmp_path / present, origin)


def test_the_recording_of_another_session_is_not_taken(tmp_path):
    document = write_elan(tmp_path / "monday/a.eaf")
    write_elan(tmp_path / "tuesday/a.eaf")
    (tmp_path / "tuesday/a.wav").touch()
    with pytest.raises(AsrError, match="found no recording called a"):
        find_media(document, Recordings(tmp_path))


def prepared(source, *options):
    output = source.parent / "m.jsonl"
    result = CliRunner().invoke(main, ["prepare", str(source), "--output", str(output), *options])
    rows = read_manifest(output)[0] if output.exists() else []
    return result, [(r.offset, r.duration, r.speaker, r.text, r.translation) for r in rows]


@pytest.fixture
def sessions(tmp_path):
    write_elan(tmp_path / "sessions/a.eaf", link("file:///gone/a.wav", 1000))
    soundfile.write(tmp_path / "sessions/a.flac", np.zeros(40_000), 8_000)
    return tmp_path / "sessions"


def test_each_speakers_text_and_translation_become_rows_at_their_own_times(sessions):
    (sessions / "b.eaf").write_text("<ANNOTATION_DOC")
    result, rows = prepared(sessions, "--tier", "tx@*", "--translation-tier", "ft@*")
    assert rows == [
        (1.5, 1.25, "Ann", "mbóte ya", "good day"),
        (2.5, 1.1, "B", "ee", "yes"),
        (3.0, 1.5, "Ann", "mbúla & yé", "the rain"),
    ]
    assert result.exit_code == 1
    assert "b.eaf: not a sound ELAN file" in result.stderr


def test_a_translation_tier_needs_no_transcript(sessions):
    _, rows = prepared(sessions, "--task", "translate", "--translation-tier", "ft@B")
    assert rows == [(2.5, 1.1, "B", None, "yes")]


def test_the_parts_that_one_translation_covers_become_one_row(sessions):
    _, rows = prepared(sessions, "--tier", "parts", "--translation-tier", "ft@A")
    assert [row[3:] for row in rows] == [("mbú la yé", "the rain")]


def test_textgrid_tiers_are_paired_by_time(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(32_000), 8_000)
    (tmp_path / "a.TextGrid").write_text(
        '"ooTextFile" "TextGrid" 0 4 <exists> 2\n'
        '"IntervalTier" "said" 0 4 3 0 1 "" 1 2.5 "ee" 2.5 4 "te"\n'
        '"IntervalTier" "meant" 0 4 3 0 0.9 "" 0.9 2.6 "yes" 2.6 4 "no"\n'
    )
    _, rows = prepared(tmp_path / "a.TextGrid", "--tier", "said", "--translation-tier", "meant")
    assert rows == [(1, 1.5, None, "ee", "yes"), (2.5, 1.5, None, "te", "no")]


def test_the_tiers_can_be_listed(sessions):
    result = CliRunner().invoke(main, ["prepare", str(sessions), "--list-tiers"])
    assert "tx@A (2 annotations, under ref@A, speaker Ann): mbóte ya" in result.stdout


def test_trigraphs_become_the_symbols_that_praat_makes_of_them(tmp_path):
    parselmouth = pytest.importorskip("parselmouth")
    call = parselmouth.praat.call
    pairs = product(string.ascii_letters + string.digits + string.punctuation, repeat=2)
    label = " ".join(f"x\\{a}{b}x" for a, b in pairs if "\\" not in (a, b))
    grid = call("Create TextGrid", 0, 1, "ipa", "")
    call(grid, "Set interval text", 1, 1, label)
    grid.save(str(tmp_path / "a.TextGrid"))
    call(grid, "Convert to Unicode")
    [(_, _, text)] = contents(read_annotations(tmp_path / "a.TextGrid"), "ipa")
    assert text.split() == canonical(call(grid, "Get label of interval", 1, 1)).split()
    assert "xəx" in text


@pytest.mark.parametrize(
    ("names", "chosen", "channels"),
    [
        (("A", "B"), {}, [None, None]),
        (("right", "Left"), {}, [1, 0]),
        (("channel 1", "ch2"), {}, [0, 1]),
        (("ch0", "ch1"), {}, [0, 1]),
        (("A", "B"), {"ref@A": "right", "*@B": "1"}, [1, 0]),
    ],
)
def test_a_tier_has_the_channel_that_it_is_named_for_or_given(tmp_path, names, chosen, channels):
    tiers = TIERS.replace('@A"', f'@{names[0]}"').replace('@B"', f'@{names[1]}"')
    write_elan(tmp_path / "a.eaf", tiers=tiers)
    for count, expected in [(2, channels), (1, [None, None])]:
        soundfile.write(tmp_path / "a.wav", np.zeros((32_000, count)), 8000)
        corpus = asr.prepare(tmp_path, tmp_path / "m.jsonl", tiers="tx@*", tier_channels=chosen)
        assert [row.channel for row in corpus.utterances[:2]] == expected
