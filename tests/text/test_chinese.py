import pytest

from asr.text.chinese import in_script, script_of_language


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("这个软件的信息", "這個軟件的信息"),  # Not Taiwan's own words, 軟體 and 資訊
        ("里長受到干擾", "里長受到干擾"),
        ("里長说他受到干擾", "里長說他受到干擾"),
        ("里长在台北理发", "里長在台北理髮"),
        ("后面", "後面"),
        ("皇后", "皇后"),
    ],
)
def test_traditional_text_keeps_its_words_and_what_was_right(text, expected):
    assert in_script(text, "traditional") == expected


def test_simplified_text_is_left_alone():
    assert in_script("他看著這本著作", "simplified") == "他看着这本著作"
    assert in_script("乾隆的显著成就", "simplified") == "乾隆的显著成就"


def test_a_script_subtag_outranks_a_region():
    names = ["zh-Hans-TW", "ZH_tw", "zh", "en-HK"]
    assert list(map(script_of_language, names)) == ["simplified", "traditional", None, None]
