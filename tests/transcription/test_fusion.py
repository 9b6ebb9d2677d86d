from dataclasses import replace

import pytest

import asr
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
