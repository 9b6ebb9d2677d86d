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
        ["น้", "ำ", " ok"],
    ],
)
def test_punctuation_and_marks_stay_with_their_word(words):
    assert split_words("".join(words)) == words


@settings(derandomize=True)
@given(st.text("ab 字の「」。,?(«น้\n", max_size=20))
def test_words_join_up_to_their_text(text):
    assert "".join(split_words(text)) == text.rstrip()
