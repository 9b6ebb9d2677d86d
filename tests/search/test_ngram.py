import math
from itertools import product

import pytest
import torch
import torch.nn.functional as F

from asr.model.transducer import Transducer, TransducerConfig
from asr.search.beam import SearchOptions, search
from asr.search.ctc import CtcPrefixScorer
from asr.search.ngram import NgramScorer, TextScorer
from asr.search.transducer import transducer_search
from asr.text.characters import CharacterTokenizer
from asr.text.language_model import load_language_model
from asr.text.ngram import NgramModel

TOKENIZER = CharacterTokenizer("ab c")  # No n-gram here has seen the c.
TEXT = ["ab a", "b ab", "ab ab b", "a"]
PIECES = ["", *TOKENIZER.characters]


def ctc_search(logits, lengths, options, scorers=(), partial=None):
    lengths = torch.tensor(lengths, device=logits.device)
    ctc = CtcPrefixScorer(logits, lengths, options.beams, 0)
    return search([*scorers, (ctc, 1.0)], lengths + 1, 0, options, partial)


def ctc_log_probs(logits):
    """Of every text that the frames have room for."""
    texts = [text for n in range(len(logits) + 1) for text in product(range(1, 5), repeat=n)]
    losses = F.ctc_loss(
        logits.log_softmax(1)[:, None].expand(-1, len(texts), -1),
        torch.tensor([token for text in texts for token in text]),
        [len(logits)] * len(texts),
        list(map(len, texts)),
        reduction="none",
    )
    return dict(zip(texts, (-losses).tolist(), strict=True))


def ngram_score(model, tokens, options):
    text = TOKENIZER.pieces(tokens)
    log_prob = -math.log(model.perplexity([text])) * (len(text) + 1)
    return options.lm_weight * log_prob + options.insertion_bonus * len(text)


def text_score(model, tokens, options):
    ended = model.ended(model.extended(model.start, "".join(TOKENIZER.pieces(tokens))))
    return options.lm_weight * ended.log_prob + options.insertion_bonus * ended.length


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("bonus", [-1, 0, 2.5])
@pytest.mark.parametrize("kind", ["own", "words", "characters"])
def test_a_wide_beam_finds_the_text_with_the_best_fused_score(arpa_file, kind, bonus, device):
    torch.manual_seed(0)
    logits, lengths = 1.5 * torch.randn(3, 4, 5), [2, 4, 3]
    options = SearchOptions(beam_size=60, lm_weight=0.7, insertion_bonus=bonus)
    if kind == "own":
        model, score = NgramModel.estimate(TEXT, 3), ngram_score
        fusion = {"scorers": [(NgramScorer(model, PIECES, 0, 3, options), 1.0)]}
    else:
        text = [line.split() if kind == "words" else line.replace(" ", "|") for line in TEXT]
        model, score = load_language_model(arpa_file(text)), text_score
        fusion = {"partial": TextScorer(model, TOKENIZER, 3, options)}
    found = ctc_search(logits.to(device), lengths, options, **fusion)
    for [best], frames, length in zip(found, logits, lengths, strict=True):
        heard = ctc_log_probs(frames[:length])
        totals = {text: own + score(model, text, options) for text, own in heard.items()}
        assert best.ended
        assert best.score == pytest.approx(totals[tuple(best.tokens)], abs=1e-3)
        assert best.score == pytest.approx(max(totals.values()), abs=1e-3)


def test_the_search_waits_for_a_text_that_its_bonuses_will_put_first():
    """A faint "ab" is behind the empty text after its first letter, and ahead after its second."""

    class Heard:
        def scores(self, written):
            steps = [[0, -3, -99, -99, -99], [-9, -99, -3, -99, -99], [-3, -99, -99, -99, -99]]
            return torch.tensor(steps[written.shape[2]]).repeat(1, 2, 1).float()

        def extend(self, parents, tokens):
            pass

    options = SearchOptions(beam_size=2, lm_weight=1e-6, insertion_bonus=2.0)
    ngram = NgramScorer(NgramModel.estimate(TEXT, 2), PIECES, 0, 1, options)
    [[best]] = search([(ngram, 1.0), (Heard(), 1.0)], torch.tensor([3]), 0, options)
    assert (TOKENIZER.decode(best.tokens), best.ended) == ("ab", True)


def test_a_transducers_texts_are_ranked_with_their_last_word_and_their_end(arpa_file):
    torch.manual_seed(0)
    head = Transducer(TransducerConfig(8, 2, (0, 1, 2), most_tokens_a_frame=1), 6, 5)
    encoded, lengths = torch.randn(2, 3, 6), torch.tensor([2, 3])
    model = load_language_model(arpa_file([line.split() for line in TEXT]))
    options = SearchOptions(n_best=200, lm_weight=0.7, insertion_bonus=2.0)
    scorer = TextScorer(model, TOKENIZER, 2, options, has_blanks=True)
    plain = transducer_search(head, encoded, lengths, 0, options)
    fused = transducer_search(head, encoded, lengths, 0, options, partial=scorer)
    for before, after in zip(plain, fused, strict=True):
        totals = sorted(own.score + text_score(model, own.tokens, options) for own in before)
        assert [own.score for own in after] == pytest.approx(totals[::-1], abs=1e-3)


def test_a_character_of_several_tokens_is_scored_once_it_is_whole(arpa_file):
    class Bytes(CharacterTokenizer):
        def pieces(self, tokens):
            return [""] * (len(tokens) - 1) + [bytes(tokens).decode(errors="ignore")]

    model, options = load_language_model(arpa_file(["臺語"])), SearchOptions(lm_weight=1.0)
    scorer = TextScorer(model, Bytes(""), 1, options)
    for token in "臺語".encode():
        scorer.extend(torch.tensor([[0]]), torch.tensor([[token]]))
    ending = scorer.added_to(torch.zeros(1, 1, 1))
    assert float(ending) == pytest.approx(-3 * math.log(model.ngram.perplexity(["臺語"])))
