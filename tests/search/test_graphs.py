import pytest
import torch

from asr.model.state import StaticState
from asr.search.beam import SearchOptions, search
from asr.search.scorers import DecoderScorer


@pytest.mark.parametrize("positions", [0, 16])
def test_steps_of_one_shape_equal_a_full_pass(random_network, positions):
    decoder = random_network(decoder_positions=positions).decoder
    encoded, lengths, tokens = torch.randn(2, 9, 48), torch.tensor([9, 5]), torch.randint(6, (2, 7))
    state = decoder.start(encoded, lengths)
    state.reserve(rows=2, capacity=10)
    state.cache.zero_()
    static = StaticState(**vars(state) | {"length": 10, "positions": torch.tensor([-1])})
    steps = [decoder(token, static) for token in tokens.split(1, dim=1)]
    torch.testing.assert_close(torch.cat(steps, 1), decoder(tokens, state.restarted()))


@pytest.mark.cuda
@pytest.mark.parametrize("beam_size", [1, 4])
def test_a_search_on_a_graph_finds_what_the_cpu_finds(random_network, beam_size):
    decoder = random_network().decoder
    decoder.output.weight *= 3
    encoded, lengths = torch.randn(9, 12, 48), torch.randint(4, 13, (9,))
    found = []
    for device in ("cpu", "cuda"):
        state = decoder.to(device).start(encoded.to(device), lengths)
        prompts = torch.zeros(9, 2, dtype=torch.long, device=device)
        scorer = DecoderScorer(decoder, state, prompts, beam_size, 24, keeps_queries=True)
        options = SearchOptions(beam_size=beam_size, length_penalty=1)
        found.append([best for [best] in search([(scorer, 1)], 2 * lengths.to(device), 0, options)])
    assert len({len(best.tokens) for best in found[0]}) > 1
    for expected, best in zip(*found, strict=True):
        assert best.tokens == expected.tokens
        assert best.score == pytest.approx(expected.score, abs=1e-3)
        torch.testing.assert_close(best.queries.cpu(), expected.queries, atol=1e-3, rtol=0)
