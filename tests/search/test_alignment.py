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


@pytest.mark.parametrize("blank", [0, 5])
@pytest.mark.parametrize("seed", range(5))
def test_a_batch_gets_the_spans_of_torchaudios_forced_alignment(torchaudio, blank, seed):
    torch.manual_seed(seed)
    log_probs, lengths = (3 * torch.randn(3, 200, 6)).log_softmax(2), torch.tensor([200, 77, 31])
    tokens, counts = torch.randint(1, 5, (3, 41)), torch.tensor([40, 25, 1])
    spans = align_ctc(log_probs, tokens, counts, lengths, blank)
    for row, (count, length) in enumerate(zip(counts, lengths, strict=True)):
        path, scores = torchaudio.functional.forced_align(
            log_probs[[row], :length], tokens[[row], :count], blank=blank
        )
        expected = torchaudio.functional.merge_tokens(path[0], scores[0], blank)
        assert spans[row, :count].tolist() == [[own.start, own.end] for own in expected]
