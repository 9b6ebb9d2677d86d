import pytest

from asr.corpus.subtitles.cleaning import clean, one_line
from asr.corpus.subtitles.cues import Cue, read_cues
from asr.errors import AsrError

SRT = "1\n00:00:01,000 --> 00:00:02,500\nGood day,\nAnn.\n\n2\n00:00:03,000 --> 00:00:04,000\n007\n"
VTT = """WEBVTT
Kind: captions

NOTE made by hand

first
00:01.000 --> 00:02.500 align:start
<v Bo>Good<00:00:01.400><c> day,</c><00:00:02.000><c> Ann.</c>

NOTE not said

second
00:03.000 --> 00:04.000
007
"""
ASS = r"""[Script Info]
[V4+ Styles]
[Events]
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,007
Comment: 0,0:00:00.00,0:00:04.00,Default,,0,0,0,,check this
Dialogue: 0,0:00:01.00,0:00:02.50,Default,Bo,0,0,0,,{\i1}Good day,\NAnn.
Dialogue: 1,0:00:01.00,0:00:02.50,Default,Bo,0,0,0,,{\blur2}Good day,\NAnn.
Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{\pos(10,20)}Post office
Dialogue: 0,0:00:05.00,0:00:06.00,OP_jp,,0,0,0,,sora no iro
Dialogue: 0,0:00:06.00,0:00:07.00,Default,,0,0,0,,{\k20}la{\k30}la
Dialogue: 0,0:00:07.00,0:00:08.00,Default,,0,0,0,,{\p1}m 0 0 l 10 10
"""


def spoken(*texts, gap=1):
    cues = [Cue(n, n * (1 + gap), n * (1 + gap) + 1, text) for n, text in enumerate(texts)]
    return [one_line(cue.text) for cue in clean(cues)[0]]


@pytest.mark.parametrize("source", [SRT, VTT, ASS], ids=["srt", "vtt", "ass"])
def test_each_format_gives_what_is_said_and_nothing_else(tmp_path, source):
    path = tmp_path / "a.srt"
    path.write_text(source, "utf-8-sig", newline="\r\n")
    cues, problems = read_cues(path, "utf-8-sig")
    found = [(cue.start, cue.end, one_line(cue.text)) for cue in clean(cues)[0]]
    assert (found, problems) == ([(1, 2.5, "Good day, Ann."), (3, 4, "007")], [])


def test_a_cue_with_unreadable_times_is_reported_and_stays_out_of_its_neighbour(tmp_path):
    path = tmp_path / "a.srt"
    path.write_text(SRT.replace("00:00:03,000", "00:00:3"), "utf-8")
    cues, problems = read_cues(path, "utf-8")
    assert [one_line(cue.text) for cue in clean(cues)[0]] == ["Good day, Ann."]
    assert [problem.origin for problem in problems] == [f"{path}:7"]


def test_a_legacy_encoding_is_refused_until_it_is_named(tmp_path):
    path = tmp_path / "a.srt"
    path.write_text(SRT.replace("007", "台語"), "big5")
    with pytest.raises(AsrError, match=r"a\.srt: not UTF-8.*--encoding"):
        read_cues(path, "utf-8-sig")
    assert read_cues(path, "big5")[0][1].text == "台語"


@pytest.mark.parametrize(
    ("shown", "said"),
    [
        ('{\\an8}<i>Come</i> <font color="red">in</font>', "Come in"),
        ("- Who is it?\n- Me.", "Who is it? Me."),
        ("-你好 -再見", "你好再見"),
        (">> Who? >> Me.", "Who? Me."),
        ("[door slams]\nMRS. LEE: Go (quietly) now.", "Go now."),
        ("- ♪ Row, row\nyour boat ♪\n- Stop it!", "Stop it!"),
        ("（笑）你今天\n吃飽了嗎", "你今天吃飽了嗎"),
        ("<ruby>漢<rt>かん</rt></ruby>字", "漢字"),
        ("\u202bl&apos;eau&nbsp;&amp; le feu", "l'eau & le feu"),
    ],
)
def test_what_is_shown_but_not_said_is_removed(shown, said):
    assert spoken(shown) == [said]


@pytest.mark.parametrize(
    "text",
    [
        "dis-moi - vite",
        "-5 degrees at 10:30",
        "Listen: 3 < 4 and 5 > 2",
        "AT&T",
        "OK 10:30",
        "他說：好",
    ],
)
def test_what_only_looks_like_markup_is_kept(text):
    assert spoken(text) == [text]


@pytest.mark.parametrize("text", ["[music]", "♪♪", "♪ la la ♪", "# la la", "www.subs.example"])
def test_a_cue_with_nothing_said_is_listed(text):
    cue = Cue(1, 0, 1, text)
    assert clean([cue]) == ([], [(cue, "no spoken text")])


def test_a_name_that_keeps_coming_before_a_colon_is_a_speaker():
    assert spoken(*["Ann: Yes.", "阿明：好", "他說：好"] * 3) == ["Yes.", "好", "他說：好"] * 3


def test_rolling_lines_are_taken_once_but_a_line_said_again_is_kept():
    assert spoken("one", "one\ntwo", "two", "two\nthree", gap=0) == ["one", "two", "three"]
    assert spoken("No.", "No.") == ["No.", "No."]


@pytest.mark.parametrize(
    ("label", "speaker"),
    [
        ("Pat McSample", "Pat McSample"),
        ("sam tester", "sam tester"),
        ("Lee Demo (she/her)", "Lee Demo"),
        ("Demo, Lee", "Demo, Lee"),
        ("iPhone (2)", "iPhone (2)"),
        ("15550100", "15550100"),
        ("王小明", "王小明"),
    ],
)
def test_in_a_meeting_the_name_before_each_cue_is_its_speaker(label, speaker):
    texts = ["Ann: Yes.", f"{label}: Yes.", "Ann: One thing: it is 10:30."]
    cues, _ = clean([Cue(n, n, n + 1, text) for n, text in enumerate(texts)])
    assert [(cue.speaker, cue.text) for cue in cues] == [
        ("Ann", "Yes."),
        (speaker, "Yes."),
        ("Ann", "One thing: it is 10:30."),
    ]


def test_a_caption_that_lasts_until_the_one_after_next_ends_with_its_unshared_words():
    texts = ["one", "no", "no", "[Music]", "five", "six"]
    cues, _ = clean([Cue(n, n, n + 2, text) for n, text in enumerate(texts)])
    assert [(cue.start, cue.end, cue.text) for cue in cues] == [
        (0, 1, "one"),
        (1, 2, "no"),
        (2, 3, "no"),
        (4, 5, "five"),
        (5, 7, "six"),
    ]
