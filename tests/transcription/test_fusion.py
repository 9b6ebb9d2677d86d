import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

import asr
from asr.cli.main import main
from asr.text.ngram import NgramModel
from asr.transcription.decoding import EncodedBatch
from asr.transcription.options import resolve_options


@pytest.fixture(scope="module")
def recognizer(tiny_model):
    return asr.load(tiny_model, device="cpu", exact=True)


def encoded(model, clips):
    features = model.features(clips, ["sampled"] * len(clips))
    return EncodedBatch(model, features, resolve_options(model, {}))


def test_a_batch_can_be_searched_again_under_other_weights(recognizer, samples, clips):
    ngram = NgramModel.estimate([sample.text for sample in samples], 4)
    model = replace(recognizer.model, language_model=ngram)
    clips = sorted(clips, key=len)  # Those that end first then change places with others.

    def search(batch, weight):
        batch.options = resolve_options(model, {"lm_weight": weight, "beam_size": 3})
        return [(best.tokens, best.score) for best, *_ in batch.generate([None] * len(clips))]

    batch = encoded(model, clips)
    plain = search(batch, 0)
    assert batch.state.order != sorted(batch.state.order)
    assert plain != search(batch, 0.5) == search(encoded(model, clips), 0.5)


def test_the_callers_ngram_takes_the_place_of_the_models_own(recognizer, samples, clips, arpa_file):
    texts = [sample.text for sample in samples]
    own = replace(recognizer.model, language_model=NgramModel.estimate(texts, 2))
    lm = arpa_file([text.split() for text in texts])

    def score(model, **options):
        batch = encoded(model, clips[:1])
        batch.options = resolve_options(model, options)
        return batch.generate([None])[0][0].score

    assert score(own, lm=lm) == score(recognizer.model, lm=lm) != score(own, lm_weight=0.3)
    assert score(own, lm=lm, lm_weight=0, insertion_bonus=5) == score(recognizer.model)


def test_an_ngram_implies_a_beam_unless_the_caller_says_otherwise(tiny, arpa_file):
    lm = arpa_file([["one", "two"]])
    assert resolve_options(tiny.model, {"lm": lm}).beams > 1
    assert resolve_options(tiny.model, {"lm": lm, "beam_size": 1}).beams == 1
    assert resolve_options(tiny.model, {"lm": lm, "lm_weight": 0}).beams == 1


def test_a_word_ngram_settles_whispers_choice_between_homophones(tiny, say, arpa_file):
    speech = say("The color of the night is gray.", "en-us")
    for wanted in ("color", "colour"):
        lm = arpa_file([["THE", wanted.upper(), "OF", "THE", "NIGHT", "IS", "GRAY"]] * 9)
        assert wanted in tiny.transcribe(speech, language="en", lm=lm, lm_weight=0.6).text.split()


def test_the_command_takes_an_ngram_and_names_a_bad_one(tiny_model, manifest, samples, arpa_file):
    def evaluate(*flags):
        arguments = ["evaluate", manifest, "--model", tiny_model, "--json", *flags]
        return CliRunner().invoke(main, list(map(str, arguments)))

    lm = arpa_file([sample.text.split() for sample in samples])
    results = [evaluate("--lm", lm, "--insertion-bonus", bonus) for bonus in (0, -200)]
    fair, stingy = (json.loads(result.stdout)["wer"]["deletions"] for result in results)
    assert fair < stingy
    lm.write_bytes(lm.read_bytes()[:200])
    assert "lm.arpa:" in evaluate("--lm", lm).stderr


def test_what_could_have_no_effect_is_refused(recognizer, clips, arpa_file):
    with pytest.raises(asr.AsrError, match="has no n-gram for lm_weight"):
        recognizer.transcribe(clips[0], lm_weight=0.5)
    with pytest.raises(asr.AsrError, match=r"lm\.arpa: this model cannot write"):
        recognizer.transcribe(clips[0], lm=arpa_file([["Привет", "мир"]]))
    with pytest.raises(asr.AsrError, match=r"absent\.arpa: No such file"):
        recognizer.transcribe(clips[0], lm="absent.arpa")
