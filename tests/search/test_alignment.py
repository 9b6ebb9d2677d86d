from itertools import groupby, product

import pytest
import torch

from asr.search.alignment import align_ctc


@pytest.mark.parametrize("seed", range(5))
def test_the_ctc_path_is_the_best_of_all_that_spell_the_text(seed):
    torch.manual_seed(seed)
    log_probs = torch.randn(3, 6, 3).log_softmax(2)
    texts, lengths = [[1, 1, 2], [2, 1], [1]], [6, 5, 3]
    tokens = torch.tensor([text + [0] * (4 - len(text)) for text in texts])
    spans = align_ctc(log_probs, tokens, torch.tensor([3, 2, 1]), torch.tensor(lengths), 0)
    for table, text, length, own in zip(log_probs, texts, lengths, spans, strict=True):
        paths = product(range(3), repeat=length)
        spelling = [path for path in paths if [key for key, _ in groupby(path) if key] == text]
        found = [0] * length
        for token, (start, end) in zip(text, own.tolist(), strict=False):
            found[start:end] = [token] * (end - start)
        assert tuple(found) == max(spelling, key=lambda path: table[range(length), path].sum())
