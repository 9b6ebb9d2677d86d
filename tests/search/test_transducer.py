from collections import defaultdict

import numpy as np
import pytest
import torch

from asr.model.transducer import Transducer, TransducerConfig
from asr.search.beam import SearchOptions
from asr.search.scorers import Hotwords, HotwordScorer
from asr.search.transducer import align_transducer, transducer_search

BLANK = 2


@pytest.fixture(params=[(0,), (0, 1, 2)], ids=["rnnt", "tdt"])
def head(request):
    torch.manual_seed(0)
    head = Transducer(TransducerConfig(8, 2, request.param, most_tokens_a_frame=2), 6, 3)
    head.requires_grad_(False).output.weight.mul_(4)
    return head


def all_paths(head, encoded, most_a_frame, most_tokens=99):
    """By listing them: for each text, the log probability and the tokens' frames of every path."""
    frames, paths = head.frame_projection(encoded), defaultdict(list)

    def go_on(text, starts, score, frame, stays, prediction, state):
        if frame >= len(frames):
            paths[text].append((score, starts))
            return
        tokens, durations = head.joint(frames[frame], prediction[0])
        for token in range(3) if len(text) < most_tokens else [BLANK]:
            after = head.predict(torch.tensor([token]), state)
            for duration, log_prob in zip(head.config.durations, durations, strict=True):
                total = score + float(tokens[token] + log_prob)
                if token == BLANK:
                    go_on(text, starts, total, frame + max(1, duration), 0, prediction, state)
                else:
                    step = max(duration, stays + 1 >= most_a_frame)
                    stayed = 0 if step else stays + 1
                    go_on((*text, token), (*starts, frame), total, frame + step, stayed, *after)

    go_on((), (), 0.0, 0, 0, *head.predict(torch.tensor([BLANK]), head.start(1)))
    return paths


def search(head, encoded, lengths, scorers=(), **options):
    return transducer_search(
        head, encoded, torch.tensor(lengths), BLANK, SearchOptions(**options), scorers
    )


def test_a_wide_beam_finds_the_likeliest_texts_summed_over_their_paths(head):
    encoded = 2 * torch.randn(1, 2, 6)
    paths = all_paths(head, encoded[0], most_a_frame=2)
    totals = {text: np.logaddexp.reduce([score for score, _ in own]) for text, own in paths.items()}
    [found] = search(head, encoded, [2], beam_size=300, n_best=4)
    assert [tuple(own.tokens) for own in found] == sorted(totals, key=totals.get)[:-5:-1]
    expected = [totals[tuple(own.tokens)] for own in found]
    assert [own.score for own in found] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"beam_size": 4}, {"temperature": 1.0}], ids=str)
def test_a_batch_finds_what_its_utterances_find_alone(head, options):
    encoded, lengths = 2 * torch.randn(5, 14, 6), [14, 3, 9, 1, 14]
    together = search(head, encoded, lengths, **options)
    assert len({len(best.tokens) for [best] in together}) > 1
    for row, ([best], length) in enumerate(zip(together, lengths, strict=True)):
        [[alone]] = search(head, encoded[[row], :length], [length], **options)
        assert (best.tokens, best.spans) == (alone.tokens, alone.spans)


def test_a_hotword_earns_its_bonus_across_blanks(head):
    encoded = torch.randn(1, 2, 6)
    scorer = HotwordScorer(Hotwords([[0, 1]], BLANK), utterances=1, beams=300, vocabulary=3)
    plain, hinted = (
        {tuple(own.tokens): own.score for own in search(head, encoded, [2], own, n_best=300)[0]}
        for own in ([], [(scorer, 1.0)])
    )
    expected = {(0, 1): 1, (1, 1): 0, (1, 0): 0, (0, 1, 0, 1): 2}
    assert {text: hinted[text] - plain[text] for text in expected} == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("text", [(), (1,), (0, 0), (1, 0, 1)])
def test_a_known_text_gets_its_best_path(head, text):
    encoded = 2 * torch.randn(3, 6)
    score, starts = max(all_paths(head, encoded, most_a_frame=99, most_tokens=len(text))[text])
    found = align_transducer(head, encoded, list(text), BLANK)
    assert found.score == pytest.approx(score, abs=1e-4)
    assert tuple(start for start, _ in found.spans) == starts
