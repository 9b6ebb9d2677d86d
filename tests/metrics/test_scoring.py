import random
import tracemalloc
from collections import Counter

import jiwer
import pytest
from rapidfuzz.distance import Levenshtein

import asr
from asr.metrics import alignment, sclite
from asr.metrics.alignment import Edit


def counts(score):
    return score.hits, score.substitutions, score.deletions, score.insertions


@pytest.mark.parametrize(
    ("metric", "oracle"), [("wer", jiwer.process_words), ("cer", jiwer.process_characters)]
)
def test_errors_equal_jiwers_with_no_fewer_hits(random_pairs, metric, oracle):
    references, hypotheses = random_pairs(400, 20, words=("a", "B,", "ab", "é", "我", "", "😀"))
    score = asr.score(references, hypotheses, metric, "none")
    for pair, texts in enumerate(zip(references, hypotheses, strict=True)):
        ours, theirs = score.counts_of(pair), oracle(*texts)
        assert ours.errors == sum(counts(theirs)[1:])
        assert ours.reference_length == sum(counts(theirs)[:3])
        assert ours.hits >= theirs.hits


@pytest.mark.parametrize("costs", ["unit", "sclite"])
@pytest.mark.parametrize("metric", ["wer", "cer"])
def test_an_alignment_spells_both_texts_and_has_the_counts(random_pairs, metric, costs):
    references, hypotheses = random_pairs(200, 15)
    score = asr.score(references, hypotheses, metric, costs=costs)
    join = (" " if metric == "wer" else "").join
    for pair, (reference, hypothesis) in enumerate(zip(references, hypotheses, strict=True)):
        steps = score.alignment(pair)
        assert join(step.reference for step in steps if step.reference) == reference
        assert join(step.hypothesis for step in steps if step.hypothesis) == hypothesis
        assert all((step.edit is Edit.HIT) == (step.reference == step.hypothesis) for step in steps)
        found = Counter(step.edit for step in steps)
        assert tuple(found[edit] for edit in Edit) == counts(score.counts_of(pair))


def test_the_corpus_rate_is_pooled_and_names_its_normalizer():
    score = asr.score(["a", "B c d"], ["x", "b c d."])
    assert (score.rate, score.normalizer) == (1 / 4, "basic")


def test_the_mixed_rate_takes_han_by_character_and_latin_by_word():
    for normalize in ("none", "basic"):
        score = asr.score("我用 python 寫程式", "我用 pyton 寫程式", "mer", normalize)
        assert score.rate == 1 / 6


def test_the_sentence_rate_counts_each_wrong_sentence_once():
    assert asr.score(["a b", "c  d", "", ""], ["x y", "c d", "", "e"], "ser", "none").rate == 0.5


@pytest.mark.parametrize("metric", ["wer", "cer", "mer"])
def test_empty_references_count_insertions(metric):
    assert counts(asr.score(["", ""], ["a", ""], metric)) == (0, 0, 0, 1)
    assert asr.score("", "", metric).rate == asr.score([], [], metric).rate == 0


def test_sclites_costs_can_find_more_errors():
    assert asr.score("a b c d e", "d e x y z").errors == 5
    assert counts(asr.score("a b c d e", "d e x y z", costs="sclite")) == (2, 0, 3, 3)


@pytest.mark.parametrize(("metric", "length"), [("wer", 30_000), ("cer", 60_000)])
def test_a_very_long_pair_is_counted_beside_short_ones(metric, length):
    tokens = random.Random(0).choices("abcdefgh", k=length)
    heard = ["x" if index % 100 == 0 else token for index, token in enumerate(tokens)]
    join = (" " if metric == "wer" else "").join
    score = asr.score(["a", join(tokens)], ["", join(heard)], metric, "none", "cpu")
    assert counts(score) == (length - length // 100, length // 100, 1, 0)
    tracemalloc.start()
    assert len(score.alignment(1)) == length
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()


def noisy_pair(word_count, error_rate):
    generator = random.Random(0)
    vocabulary = ["".join(generator.choices("abcdefghijklmnop", k=4)) for _ in range(2_000)]
    reference, hypothesis = generator.choices(vocabulary, k=word_count), []
    for word in reference:
        other = generator.choice(vocabulary)
        is_wrong = generator.random() < error_rate
        hypothesis += generator.choice([[other], [], [word, other]]) if is_wrong else [word]
    return " ".join(reference), " ".join(hypothesis)


@pytest.mark.parametrize(
    "change",
    [str, lambda text: text[15_000:], lambda text: text[9_000:] + text[:9_000], lambda _: ""],
    ids=["noisy", "a long gap", "a moved passage", "nothing"],
)
def test_aligning_by_windows_finds_the_fewest_errors(change, monkeypatch):
    monkeypatch.setattr(alignment, "LONGEST_WHOLE", 10_000)
    reference, hypothesis = noisy_pair(8_000, 0.2)
    hypothesis = change(hypothesis)
    score = asr.score(reference, hypothesis, "cer", "none")
    assert score.errors == Levenshtein.distance(reference, hypothesis.strip())
    steps = score.alignment(0)
    assert "".join(step.reference for step in steps) == reference
    assert "".join(step.hypothesis for step in steps) == hypothesis.strip()


def test_a_very_long_pair_never_fills_the_whole_table(monkeypatch):
    cells, opcodes = [], Levenshtein.opcodes
    monkeypatch.setattr(
        Levenshtein, "opcodes", lambda a, b: cells.append(len(a) * len(b)) or opcodes(a, b)
    )
    assert 0.005 < asr.score(*noisy_pair(60_000, 0.01), "cer").rate < 0.015
    assert 0 < sum(cells) < 300_000**2 / 10


@pytest.mark.parametrize("metric", ["wer", "cer"])
def test_cutting_a_long_pair_keeps_sclites_counts(metric, monkeypatch):
    pair = noisy_pair(4_000 if metric == "wer" else 1_000, 0.3)
    whole = asr.score(*pair, metric, costs="sclite")
    monkeypatch.setattr(sclite, "LONGEST_TRACED", 1_000)
    assert asr.score(*pair, metric, costs="sclite") == whole


@pytest.mark.parametrize(
    ("reference", "costs", "limit"),
    [("a" * 2_000_001, "unit", "2,000,000 characters"), ("a" * 50_000, "sclite", "2,000,000,000")],
    ids=["long", "unlike"],
)
def test_what_would_take_minutes_is_refused_by_its_limit(reference, costs, limit):
    with pytest.raises(asr.AsrError, match=limit):
        asr.score(reference, "b" * 50_000, "cer", costs=costs)


def test_a_very_long_pair_with_too_many_errors_is_refused(monkeypatch):
    monkeypatch.setattr(alignment, "SCORED_CELLS", 10**9)
    with pytest.raises(asr.AsrError, match="limited to 1,000,000,000"):
        asr.score(*noisy_pair(50_000, 0.05), "cer")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hypotheses": []}, "1 references but 0 hypotheses"),
        ({"hypotheses": [None]}, "hypotheses must be strings, not None"),
        ({"metric": "per"}, "metric must be one of"),
        ({"normalize": "all"}, "normalize must be one of"),
        ({"costs": "free"}, "costs must be one of"),
        ({"device": "abacus"}, "device must be"),
        ({"references": ["{ a / b }"], "costs": "sclite"}, "alternatives"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(asr.AsrError, match=message):
        asr.score(**{"references": ["a"], "hypotheses": ["a"], **arguments})
