import pytest

from asr.errors import AsrError
from asr.text.cleaning import CleaningRules, combined, read_rules


def rules(*pairs, lowercase=False, strip=False, keep=""):
    return CleaningRules.of(lowercase, strip, keep, pairs)


@pytest.mark.parametrize(
    ("cleaning", "text", "expected"),
    [
        (rules(lowercase=True), "Ŋá İki, ΟΔΟΣ", "ŋá iki, οδος"),
        (rules(strip=True), "«Wa», ka-la - o' 'a...b?", "Wa ka-la o' 'a b"),
        (rules(strip=True), "tsia̍h--pn̄g, wo(r)d; हिंदी।", "tsia̍h--pn̄g word हिंदी"),
        (rules(strip=True), "-5, 1.5% & 2/3.", "-5 1.5% & 2/3"),
        (rules(strip=True), "你好，世界。", "你好世界"),
        (rules(strip=True, keep=":?"), "?a:, ba!", "?a: ba"),
        (rules(("\\", "")), "è\\' na", "è' na"),
        (rules(("n", "ng")), "na nga", "nga nga"),
        (rules(("ch", "č"), ("c", "k")), "cha ca", "ča ka"),
        (rules(("e\u0301", "e")), "é e\u0301", "e e"),
        (rules(("\u0301", "")), "áɛ́à", "aɛà"),
        (rules(("N", "ŋ"), ("é", "e"), lowercase=True), "Na É na", "ŋa e na"),
        (rules((".*", "x")), "a.* b", "ax b"),
    ],
)
def test_rules_clean_text_and_are_safe_to_repeat(cleaning, text, expected):
    assert cleaning.apply(text) == expected == cleaning.apply(expected)


@pytest.mark.parametrize(
    "pairs", [[("j", "y"), ("dj", "j")], [("", "a")], [("a", "b"), ("a", "c")]]
)
def test_replacements_that_cannot_be_repeated_or_that_conflict_are_refused(pairs):
    with pytest.raises(AsrError, match="replace"):
        rules(*pairs)


def test_rules_are_the_same_after_saving_and_damage_is_named(tmp_path):
    assert not read_rules(tmp_path)
    both = combined([rules(("a", "b"), lowercase=True), rules(("c", ""), strip=True, keep=":")])
    both.save(tmp_path)
    assert read_rules(tmp_path) == rules(
        ("c", ""), ("a", "b"), lowercase=True, strip=True, keep=":"
    )
    (tmp_path / "cleaning.json").write_text('{"replace": [1]}')
    with pytest.raises(AsrError, match=r"cleaning\.json"):
        read_rules(tmp_path)
