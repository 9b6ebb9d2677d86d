import random

import pytest
import sacrebleu

import asr
from asr.metrics import translation
from asr.metrics.translation import translation_score

FRENCH = ["Le chat dort sur le lit.", "Il pleut à Paris ce soir !"]
CHINESE = ["今天的天氣很好，我們去公園。", "他正在寫程式。"]
JAPANESE = ["今日はいい天気ですね。", "彼はプログラムを書いています。"]


@pytest.mark.parametrize(
    ("references", "tokenizer"), [(FRENCH, "13a"), (CHINESE, "zh"), (JAPANESE, "char")]
)
def test_scores_equal_sacrebleus_with_the_scripts_tokenizer(references, tokenizer, monkeypatch):
    monkeypatch.setattr(translation, "find_spec", lambda name: None)
    hypotheses = [text[:2] + text[4:] for text in references]
    bleu = asr.score(references, hypotheses, "bleu", "none")
    expected = sacrebleu.corpus_bleu(hypotheses, [references], tokenize=tokenizer).score
    assert 0 < bleu.score == expected
    assert f"tok:{tokenizer}" in bleu.signature
    chrf = asr.score(references, hypotheses, "chrf", "none")
    assert chrf.score == sacrebleu.corpus_chrf(hypotheses, [references]).score


def test_a_corpus_of_several_chunks_scores_as_it_does_whole():
    references = [f"{FRENCH[n % 2]} {n}" for n in range(translation.CHUNK_CHARACTERS // 20)]
    hypotheses = [text[n % 7 :] for n, text in enumerate(references)]
    for metric, whole in [("bleu", sacrebleu.corpus_bleu), ("chrf", sacrebleu.corpus_chrf)]:
        expected = whole(hypotheses, [references]).score
        assert asr.score(references, hypotheses, metric, "none").score == expected


def test_japanese_is_split_by_mecab_where_it_is_installed():
    pytest.importorskip("ipadic")
    assert "tok:ja-mecab" in asr.score(JAPANESE, JAPANESE, "bleu").signature


@pytest.mark.parametrize("metric", ["bleu", "chrf"])
def test_empty_texts_score_nothing(metric):
    assert asr.score(["", "a"], ["a", ""], metric).score == 0


@pytest.mark.parametrize("tokenizer", ["13a", "zh", "char", None])
def test_each_pairs_counts_equal_sacrebleus_on_awkward_text(tokenizer, monkeypatch):
    monkeypatch.setattr(translation, "_tokenizer_for", lambda _: tokenizer)
    monkeypatch.setattr(translation, "CHUNK_CHARACTERS", 500)
    generator = random.Random(0)
    pieces = [*"aab15..,,--  \n\t'é中文。　𠀀", "ab", "&amp;", "<skipped>", "\0"]
    references, hypotheses = (
        ["".join(generator.choices(pieces, k=generator.randrange(14))) for _ in range(3000)]
        for _ in range(2)
    )
    hypotheses[::2] = [text[1:] + text[:5] for text in references[::2]]
    peer = sacrebleu.BLEU(tokenize=tokenizer, force=True) if tokenizer else sacrebleu.CHRF()
    ours = translation_score(references, hypotheses, "bleu" if tokenizer else "chrf", "none")
    assert ours.statistics.tolist() == peer._extract_corpus_statistics(hypotheses, [references])
    assert ours.signature == str(peer.get_signature())
