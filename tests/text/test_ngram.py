import random
from collections import Counter

import numpy as np
import pytest

from asr.errors import AsrError
from asr.text.ngram import END, UNKNOWN, NgramModel


def sentences(count, seed=0):
    """Words of a long-tailed vocabulary, so that every order has rare and common n-grams."""
    draw = random.Random(seed)
    words = [f"w{n}" for n in range(300)]
    weights = [1 / rank**1.3 for rank in range(1, 301)]
    return [draw.choices(words, weights, k=draw.randint(0, 9)) for _ in range(count)]


def textbook_kneser_ney(text, order):
    """Chen and Goodman's recursion, on tuples."""
    padded = [("<s>", *sentence, "</s>") for sentence in text]
    raw = Counter(
        line[start : start + n]
        for line in padded
        for n in range(1, order + 1)
        for start in range(len(line) - n + 1)
    )
    continuations = Counter(gram[1:] for gram in raw)
    counts = {
        gram: count if len(gram) == order or gram[0] == "<s>" else continuations[gram]
        for gram, count in raw.items()
        if gram != ("<s>",)
    }
    discounts = {}
    for length in range(1, order + 1):
        n = Counter(count for gram, count in counts.items() if len(gram) == length)
        y = n[1] / (n[1] + 2 * n[2])
        discounts[length] = [0] + [k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3)]

    def probability(gram):
        if not gram:
            return 1 / (sum(len(each) == 1 for each in counts) + 1)
        lower, discount = probability(gram[1:]), discounts[len(gram)]
        siblings = [count for other, count in counts.items() if other[:-1] == gram[:-1]]
        if not siblings:
            return lower
        own, spared = counts.get(gram, 0), sum(discount[min(count, 3)] for count in siblings)
        return (own - discount[min(own, 3)] + spared * lower) / sum(siblings)

    return probability


def test_estimates_are_those_of_the_textbook():
    text, held_out = sentences(600), [*sentences(8, seed=1), ["w0", "unseen", "w1"]]
    model, probability = NgramModel.estimate(text, 3), textbook_kneser_ney(text, 3)
    expected, found = [], []
    for sentence in held_out:
        line, state = ("<s>", *sentence, "</s>"), model.start_state
        for end in range(2, len(line) + 1):
            expected.append(np.log(probability(line[max(0, end - 3) : end])))
            log_prob, state = model.step(state, model.indices.get(line[end - 1], UNKNOWN))
            found.append(log_prob)
    assert found == pytest.approx(expected, abs=1e-5)
    assert model.perplexity(held_out) == pytest.approx(np.exp(-np.mean(expected)), rel=1e-5)


@pytest.mark.parametrize("order", [1, 2, 8])
@pytest.mark.parametrize(
    "text", [sentences(50), ["1 2", "3"] * 100, ["a"], [""], ["臺灣話", "臺語"], [["a", "<s>"]]]
)
def test_every_distribution_sums_to_one_and_rules_nothing_out(text, order):
    model = NgramModel.estimate(text, order)
    table = model.distributions(np.arange(len(model.keys)))
    assert np.exp(table).sum(1) == pytest.approx(1, abs=1e-5)
    assert table[:, [UNKNOWN, END]].min() > -60


def test_the_three_ways_of_asking_agree():
    model = NgramModel.estimate(sentences(20), 4)
    states, symbols = np.indices((len(model.keys), len(model.symbols))).reshape(2, -1)
    log_probs, following = model.advance(states, symbols)
    table = model.distributions(np.arange(len(model.keys)))
    np.testing.assert_allclose(table.ravel(), log_probs, atol=1e-4)
    steps = np.array(list(map(model.step, states.tolist(), symbols.tolist())))
    np.testing.assert_allclose(steps, np.c_[log_probs, following], atol=1e-4)


def test_a_saved_model_comes_back_whole_and_its_bytes_depend_only_on_the_text(tmp_path):
    text, first, second = ["één twee", "臺語 twee"], tmp_path / "first", tmp_path / "second"
    model = NgramModel.estimate(text, 4)
    model.save(first)
    NgramModel.estimate(reversed(text), 4).save(second)
    assert first.read_bytes() == second.read_bytes()
    assert NgramModel.load(first).perplexity(["twee één"]) == model.perplexity(["twee één"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: b"",
        lambda data: data.replace(b"symbols", b"cymbals"),
        lambda data: data[:500] + bytes(100) + data[600:],
        lambda data: data[:-8] + b"\xff" * 8,
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage):
    NgramModel.estimate(sentences(20), 3).save(path := tmp_path / "ngram.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(AsrError, match=r"ngram\.safetensors: cannot be read"):
        NgramModel.load(path)
