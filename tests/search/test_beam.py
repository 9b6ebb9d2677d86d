from collections import Counter
from itertools import product

import pytest
import torch
import torch.nn.functional as F

from asr.search.beam import SearchOptions, search
from asr.search.ctc import CtcPrefixScorer
from asr.search.scorers import BanTokens, DecoderScorer, Hotwords, HotwordScorer


@pytest.fixture
def network(random_network):
    network = random_network(ctc_outputs=1)
    network.decoder.output.weight *= 3  # Firm opinions, so that searches can disagree.
    return network


def n_bests(network, encoded, lengths, limit, filters=(), extra=(), **options):
    options, limits = SearchOptions(**options), torch.as_tensor(limit).expand(len(encoded))
    state = network.decoder.start(encoded, lengths)
    prompts = torch.zeros(len(encoded), 1, dtype=torch.long)
    decoder = DecoderScorer(network.decoder, state, prompts, options.beams, max(limits), filters)
    ctc = CtcPrefixScorer(*network.ctc_head(encoded, lengths), options.beams, blank=0)
    scorers = [(decoder, 1 - options.ctc_weight), (ctc, options.ctc_weight), *extra]
    return search([pair for pair in scorers if pair[1]], limits, 0, options)


def run(*arguments, **options):
    return [best for best, *_ in n_bests(*arguments, **options)]


def next_log_probs(network, encoded, tokens):
    state = network.decoder.start(encoded, torch.tensor([encoded.shape[1]]))
    text = network.decoder(torch.tensor([[0, *tokens]]), state)
    return network.decoder.output(text)[0].log_softmax(1)


def full_score(network, encoded, tokens, ctc_weight):
    decoder = next_log_probs(network, encoded, tokens)[range(len(tokens) + 1), [*tokens, 0]].sum()
    frames = network.ctc_head.projection(encoded)[0].log_softmax(1)
    text = torch.tensor(tokens, dtype=torch.long)
    ctc = -F.ctc_loss(frames, text, [len(frames)], [len(text)], reduction="sum")
    return float(ctc_weight * ctc + (1 - ctc_weight) * decoder if ctc_weight else decoder)


def test_greedy_search_takes_the_likeliest_token_at_each_step(network):
    encoded = torch.randn(1, 8, 48)
    [found] = run(network, encoded, torch.tensor([8]), limit=12)
    written = found.tokens + [0] * found.ended
    assert next_log_probs(network, encoded, written[:-1]).argmax(1).tolist() == written


@pytest.mark.parametrize("ctc_weight", [0, 0.4, 1])
def test_a_beam_that_holds_everything_finds_the_best_text(network, ctc_weight):
    texts = [list(text) for size in range(4) for text in product(range(1, 6), repeat=size)]
    for encoded in 3 * torch.randn(3, 1, 3, 48):
        [found] = run(
            network, encoded, torch.tensor([3]), limit=9, beam_size=200, ctc_weight=ctc_weight
        )
        best = max(texts, key=lambda text: full_score(network, encoded, text, ctc_weight))
        assert found.tokens == best
        assert found.score == pytest.approx(
            full_score(network, encoded, best, ctc_weight), abs=1e-3
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beam_size": 4, "length_penalty": 1.0},
        {"beam_size": 8, "ctc_weight": 0.5},
        {"temperature": 1.0, "seed": 3},
    ],
    ids=str,
)
def test_a_batch_finds_what_its_utterances_find_alone(network, options):
    encoded, lengths = 3 * torch.randn(7, 20, 48), torch.tensor([20, 3, 11, 17, 5, 20, 9])
    together = run(network, encoded, lengths, lengths + 1, **options)
    assert len({len(found.tokens) for found in together}) > 1
    for row, (found, length) in enumerate(zip(together, lengths, strict=True)):
        [alone] = run(network, encoded[[row], :length], lengths[[row]], length + 1, **options)
        assert (found.tokens, found.ended) == (alone.tokens, alone.ended)


def test_samples_follow_the_tempered_distribution(network):
    encoded, lengths = torch.randn(1, 8, 48), torch.tensor([8])
    draws = Counter(
        tuple(run(network, encoded, lengths, limit=1, temperature=2.0, seed=seed)[0].tokens)
        for seed in range(500)
    )
    shares = [draws[(token,) if token else ()] / 500 for token in range(6)]
    expected = (next_log_probs(network, encoded, [])[0] / 2).softmax(0)
    assert shares == pytest.approx(expected.tolist(), abs=0.06)


def test_a_length_penalty_favours_longer_text(network):
    encoded, lengths = torch.randn(8, 8, 48), torch.full((8,), 8)
    plain, favoured = (
        sum(
            len(found.tokens)
            for found in run(network, encoded, lengths, 30, beam_size=6, length_penalty=penalty)
        )
        for penalty in (0.0, 1.5)
    )
    assert favoured > plain


def test_banned_tokens_are_never_written_and_the_limit_holds(network):
    ban = BanTokens([0, 2, 3], torch.device("cpu"))
    [found] = run(network, torch.randn(1, 8, 48), torch.tensor([8]), 7, [ban], beam_size=5)
    assert len(found.tokens) == 7
    assert set(found.tokens) <= {1, 4, 5}
    assert not found.ended


@pytest.mark.parametrize("ctc_weight", [0.4, 1])
def test_an_n_best_list_holds_the_best_texts_in_order(network, ctc_weight):
    texts = [list(text) for size in range(4) for text in product(range(1, 6), repeat=size)]
    encoded = 3 * torch.randn(2, 3, 48)
    lists = n_bests(
        network, encoded, torch.tensor([3, 3]), 9, beam_size=200, n_best=5, ctc_weight=ctc_weight
    )
    for row, found in zip(encoded[:, None], lists, strict=True):
        ranked = sorted(texts, key=lambda text: -full_score(network, row, text, ctc_weight))
        assert [own.tokens for own in found] == ranked[:5]


def test_hotwords_add_their_bonus_to_the_texts_that_finish_them(network):
    encoded, lengths, phrases = torch.randn(1, 3, 48), torch.tensor([3]), [[1, 2], [3, 4, 5]]
    hotwords = HotwordScorer(Hotwords(phrases), utterances=1, beams=200, vocabulary=6)
    [found] = n_bests(network, encoded, lengths, 9, extra=[(hotwords, 2)], n_best=200, ctc_weight=1)
    bonuses = {
        tuple(own.tokens): own.score - full_score(network, encoded, own.tokens, ctc_weight=1)
        for own in found
    }
    expected = {(1, 2): 2, (5, 1, 2): 2, (1, 2, 3): 2, (3, 4, 5): 4, (3, 4): 0, (3, 4, 1): 0}
    assert {text: bonuses[text] for text in expected} == pytest.approx(expected, abs=1e-3)
