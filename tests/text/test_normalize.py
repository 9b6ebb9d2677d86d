import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asr.text.normalize import Normalizer, basic, english, without_punctuation


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Hello,\tWorld!\xa0", "hello world"),
        ("It’s a well‑known ‘fact’ - isn't it--no", "it's a well-known fact isn't it no"),
        ("İSTANBUL ılık", "istanbul ılık"),
        ("GRÖẞE Größe", "größe größe"),
        ("ΟΔΟΣ", "οδος"),
        ("ＡＢＣ１２３ ﬁn ｶﾞｷﾞ", "abc123 finガギ"),
        ("我用 Python 寫程式，好 嗎？", "我用python寫程式好嗎"),
        ("コーヒー を 時々・飲む", "コーヒーを時々飲む"),
        ("안녕 하세요.", "안녕 하세요"),
        ("soft\xadly\u200e ❤️ a≠b", "softly a ≠ b"),
    ],
)
def test_basic_drops_case_punctuation_and_form(text, expected):
    assert basic(text) == expected


@pytest.mark.parametrize(
    "texts",
    [
        ("5", "-5", "+5", "±5", "5%", "$5", "€5", "₹5", "5°", "5‰", ".5", "#5", "<5", ">5", "-$5"),
        ("1.5", "1/5", "15", "1 5", "-1.5", "1+5", "1×5", "1=5"),
        ("1,000", "1,000.5", "0.001", "1", "1000%"),
        ("C", "C++", "C#"),
        ("R&D", "R D", "R@D"),
        ("今天是-5度", "今天是5度", "今天是５％度", "今天是１．５度", "今天是１５度"),
        ("-٥", "٥", "٥٪", "١٫٥", "١٥", "-५", "५"),
        ("it is (-5)", "it is (5)"),
    ],
)
def test_signs_that_are_spoken_tell_texts_apart(texts):
    assert len(set(map(basic, texts))) == len(texts)


@pytest.mark.parametrize(
    "texts",
    [
        ("−5", "-5", "–5", "－５", "(-5).", "\u200e-5"),
        ("5%", "5 %", "5\u202f%", "５％", "%5", "5٪", "5%."),
        ("€5", "5 €", "5€", "€ 5"),
        ("−$5", "-$5", "$-5", "-＄５"),
        ("1000", "1,000", "1.000", "1 000", "1\xa0000", "1’000", "１，０００", "1,000."),
        ("1234567.89", "1,234,567.89", "1.234.567,89", "1 234 567,89", "12,34,567.89"),
        ("250000", "250 000", "250\u202f000"),
        ("١٢٣٤.٥", "١٬٢٣٤٫٥"),
        ("0.125", "0,125", "０．１２５"),
        ("1 1/2", "1½", "1 1⁄2", "１ １／２"),
        ("5 10", "5-10", "5–10", "5 - 10", "5~10", "５－１０", "5, 10", "5，10", "5:10", "5--10"),
        ("5% 10%", "5%-10%", "5 %–10 %"),
        ("$5 $10", "$5-$10", "$5 – $10"),
        ("3月5月", "3月-5月", "3月～5月", "３月－５月"),
        ("1 2 3", "1,2,3", "1, 2, 3.", "1. 2. 3.", "1、2、3"),
        ("123 456 789", "123-456-789", "(123) 456-789"),
        ("covid-19", "COVID‑19", "ＣＯＶＩＤ－１９"),
        ("a 5-year-old", "A 5‐year‐old!"),
        ("well 5 people", "Well... 5 people", "Well...5 people", "- Well—5 people"),
        ("5 people", ">> 5 people", "- 5 people", "“5 people”", "♪ 5 people ♪", "*5* people"),
        ("20°c", "20 °C", "20℃"),
        ("r & d", "R&D", "Ｒ＆Ｄ", "<b>R&amp;D</b>&nbsp;"),
        ("and or", "and/or", "#and #or"),
        ("so we left", "<UNSURE>So</UNSURE> we <INAUDIBLE/> left [laughter]"),
    ],
)
def test_what_is_not_spoken_does_not_count(texts):
    assert list(map(basic, texts)) == [texts[0]] * len(texts)


def test_a_hyphen_after_a_vowel_sign_is_no_minus():
    assert basic("श्रेणी-5") == "श्रेणी-5"


def test_signs_can_be_dropped_too():
    assert without_punctuation("-5% of R&D's $1,000") == "5 of r d's 1 000"


@pytest.mark.parametrize(
    "text", ["tsia̍h-pn̄g", "siaⁿ o͘", "हिन्दी में", "น้ำ ที่นี่", "ɔ́ ωbέ", "كَتَبَ", "tiếng việt"]
)
def test_basic_keeps_every_letter_and_mark_in_either_form(text):
    for form in ("NFC", "NFD"):
        assert basic(unicodedata.normalize(form, text)) == unicodedata.normalize("NFC", text)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text())
def test_the_unicode_form_never_matters(text):
    decomposed, plain = unicodedata.normalize("NFD", text), without_punctuation(text)
    assert basic(text) == basic(decomposed)
    assert plain == without_punctuation(decomposed) == without_punctuation(plain)


@pytest.mark.parametrize(
    ("text", "from_openai_whisper"),
    [
        ("Mr. Smith won't pay twenty-five dollars", "mister smith will not pay $25"),
        ("Um, the colour [noise] of the café", "the color of the cafe"),
        ("The cause is kinda, sorta... dunno", "the cause is kinda sorta dunno"),
    ],
)
def test_english_is_openais(text, from_openai_whisper):
    assert english(text) == from_openai_whisper


def test_folding_makes_the_two_chinese_scripts_equal():
    folding = Normalizer("basic", fold_chinese=True)
    traditional, simplified = "里長在家裡看著什麼頭髮", "里长在家里看着什么头发"
    assert folding.apply([traditional, simplified]) == [simplified, simplified]
    assert Normalizer("basic").apply([traditional]) == [traditional]
    assert str(folding) == "basic+fold-chinese"
