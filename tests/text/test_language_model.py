import math

import pytest

from asr.errors import AsrError
from asr.text.language_model import load_language_model

TEXT = [
    "the cat sat",
    "a well known cat",
    "the dog's cat",
    "l' homme dont",
    "u.s. cat",
    "ışık οδός",
]


@pytest.fixture
def words(arpa_file):
    return load_language_model(arpa_file([line.split() for line in TEXT]))


def read(model, *pieces):
    prefix = model.start
    for piece in pieces:
        prefix = model.extended(prefix, piece)
    return model.ended(prefix)


def log_prob(model, symbols):
    return pytest.approx(-math.log(model.ngram.perplexity([symbols])) * (len(symbols) + 1), 1e-5)


@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("the cat sat", "the cat sat"),
        ("THE CAT SAT ", "the cat sat"),
        (" “The cat, sat.”", "the cat sat"),
        ("A well-known cat!", "a well known cat"),
        ("The dog’s cat", "the dog's cat"),
        ("L'homme", "l' homme"),
        ("U.S. cat.", "u.s. cat"),
        ("IŞIK ΟΔΌΣ", "ışık οδός"),
        ("", ""),
    ],
)
def test_case_punctuation_and_the_cuts_between_tokens_do_not_matter(words, text, symbols):
    for pieces in ([text], text):
        assert read(words, *pieces).log_prob == log_prob(words, symbols.split())
        assert read(words, *pieces).length == len(symbols.split())


def test_a_word_takes_the_case_that_fits_its_context(arpa_file):
    model = load_language_model(arpa_file([["The", "cat", "and", "the", "dog"]] * 3))
    expected = log_prob(model, ["The", "cat", "and", "the", "dog"])
    assert read(model, "THE CAT AND THE DOG").log_prob == expected


def test_an_apostrophe_that_the_model_lacks_is_left_out(arpa_file):
    model = load_language_model(arpa_file([["we", "dont"], ["l", "homme"]]))
    assert read(model, "we don't").log_prob == log_prob(model, ["we", "dont"])
    assert read(model, "l'homme").log_prob == log_prob(model, ["l", "homme"])


def test_running_words_together_costs_more_than_parting_them(words):
    assert read(words, "the catsat").log_prob < read(words, "the cat sat").log_prob
    assert read(words, "dog'sat").log_prob < read(words, "dog sat").log_prob


def test_a_word_that_can_only_be_unknown_is_charged_before_it_ends(words):
    known, unknown = (
        words.look_ahead(words.extended(words.start, t)) for t in ("the ca", "the cx")
    )
    assert unknown.log_prob < known.log_prob < words.extended(words.start, "the ").log_prob


def test_a_number_in_digits_costs_less_than_an_unknown_word(words):
    assert read(words, "the 10").log_prob > read(words, "the xy").log_prob


def test_chinese_is_cut_into_the_models_words(arpa_file):
    model = load_language_model(
        arpa_file([["我們", "說", "臺灣話"], ["我", "在", "臺", "灣", "住"]])
    )
    assert read(model, *"我們說臺灣話。").log_prob == log_prob(model, ["我們", "說", "臺灣話"])
    assert read(model, "我在臺灣住").log_prob == log_prob(model, list("我在臺灣住"))


@pytest.mark.parametrize("space", ["|", "▁", "<space>", "_"])
@pytest.mark.parametrize("form", ["{}", "{} ", " {}"])
def test_a_character_model_has_its_own_space_and_may_start_or_end_with_it(arpa_file, space, form):
    def symbols(text):
        return [space if letter == " " else letter for letter in form.format(text)]

    model = load_language_model(arpa_file([symbols("the cat"), symbols("the cat sat")], 4))
    for text in ("the cat sat", " The cat, sat.", "THE  CAT-SAT "):
        assert read(model, *text).log_prob == log_prob(model, symbols("the cat sat"))


def test_a_character_model_with_no_space_passes_over_spaces(arpa_file):
    model = load_language_model(arpa_file(["我們說臺灣話"]))
    assert read(model, "我們 說，", "臺語").log_prob == log_prob(model, "我們說臺語")


def test_a_model_of_subwords_is_refused(arpa_file):
    with pytest.raises(AsrError, match=r"lm\.arpa: is a model of subwords"):
        load_language_model(arpa_file([["▁the", "▁c", "at"]]))


def test_a_file_is_read_again_only_once_it_has_changed(arpa_file):
    first = load_language_model(path := arpa_file([["one"]]))
    assert load_language_model(str(path)) is first
    assert "three" in load_language_model(arpa_file([["two", "three"]])).forms
