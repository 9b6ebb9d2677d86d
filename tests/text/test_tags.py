import pytest

from asr.text.tags import without_tags


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("and <UNSURE>so</UNSURE> we left", "and so we left"),
        ("<INAUDIBLE/>", ""),
        ("one<PAUSE />two", "one two"),
        ('un<foreign lang="de">heim</foreign>lich', "unheimlich"),
        ("<unk> yes [laughter] <SPOKEN_NOISE>", "yes"),
        ("我<unk>知道", "我知道"),
    ],
)
def test_tags_go_and_the_words_inside_them_stay(text, spoken):
    assert without_tags(text) == spoken


@pytest.mark.parametrize("text", ["s<um>ulat", "a < b  > c", "<I want> to", "[ə] [yes]", "<3"])
def test_other_brackets_are_text(text):
    assert without_tags(text) == text
