from itertools import groupby, product

import pytest
import torch

from asr.search.ctc import CtcPrefixScorer


def probability_of_each_text(log_probs):
    """By listing every path through the frames."""
    texts = {}
    frames, vocabulary = log_probs.shape
    for path in product(range(vocabulary), repeat=frames):
        text = tuple(token for token, _ in groupby(path) if token)
        texts[text] = texts.get(text, 0) + float(log_probs[range(frames), path].sum().exp())
    return texts


@pytest.mark.parametrize("text", [(1, 2, 1), (2, 2, 1), (1, 1, 1)])
def test_prefix_scores_equal_a_sum_over_all_paths(text):
    torch.manual_seed(1)
    logits, lengths = 2 * torch.randn(2, 6, 3), torch.tensor([6, 4])
    oracles = [
        probability_of_each_text(row[:length].log_softmax(1))
        for row, length in zip(logits, lengths, strict=True)
    ]
    scorer = CtcPrefixScorer(logits, lengths, beams=1, blank=0)
    for size, token in enumerate(text):
        prefix = text[:size]
        for scores, oracle in zip(scorer.scores(None)[:, 0], oracles, strict=True):
            continued = [
                sum(p for other, p in oracle.items() if other[: size + 1] == (*prefix, following))
                for following in (1, 2)
            ]
            expected = [oracle.get(prefix, 0), *continued]
            assert scores.exp().tolist() == pytest.approx(expected, rel=1e-4, abs=1e-12)
        scorer.extend(torch.zeros(2, 1, dtype=torch.long), torch.full((2, 1), token))


@pytest.mark.parametrize("beams", [1, 10])  # Enough of them are summed a block at a time.
def test_a_long_texts_score_equals_torchs_ctc_loss(beams):
    torch.manual_seed(0)
    logits, lengths, text = (
        4 * torch.randn(1, 750, 30),
        torch.tensor([750]),
        torch.randint(1, 30, (200,)),
    )
    scorer = CtcPrefixScorer(logits, lengths, beams, blank=0)
    for token in text:
        scorer.extend(torch.zeros(1, beams, dtype=torch.long), token.expand(1, beams))
    loss = torch.nn.functional.ctc_loss(
        logits[0].log_softmax(1), text, [750], [200], reduction="sum"
    )
    assert scorer.scores(None)[0, 0, 0].item() == pytest.approx(-loss.item(), rel=1e-4)
