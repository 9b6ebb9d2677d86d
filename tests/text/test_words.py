import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asr.text.words import split_words


@pytest.mark.parametrize(
    "words",
    [
        ["It's", " 3.5", " km,", " isn't", " it?"],
        ["Vraiment ?", " « Oui", " merci »"],
        ["他", "說：", "「用", "Python", "寫。」"],
        ["วัน", "นี้", "อากาศ", "ดี,", " (น้ำ)", " ok", "ครับ"],
        ["ຂ້ອຍ", "ຮັກ", "ເຈົ້າ"],
        ["ខ្ញុំ", "ស្រឡាញ់", "អ្នក។"],
        ["ကျောင်း", "ကို", "သွား", "တယ်။"],
    ],
)
def test_punctuation_and_marks_stay_with_their_word(words):
    assert split_words("".join(words)) == words


@settings(derandomize=True)
@given(st.text("ab 字の「」。,?(«น้ำด\n", max_size=20))
def test_words_join_up_to_their_text(text):
    assert "".join(split_words(text)) == text.rstrip()
