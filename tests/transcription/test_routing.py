"""The model that follows the language, and Parakeet's published weights."""

import json
import logging
from itertools import groupby, pairwise

import numpy as np
import pytest

import asr
from asr.backends.linears import Int8Linear
from asr.families import hub
from asr.transcription import recognizer

MANDARIN = "我们今天去学校学习。这个问题很难，请你再说一次。"


def wer(samples, text):
    return asr.score([" ".join(row.text for row in samples)], [text]).rate


@pytest.fixture(scope="module")
def mandarin(say):
    return say(MANDARIN, "cmn-latn-pinyin")


@pytest.fixture
def loaded(monkeypatch):
    """Small models stand in for those of `auto`, and this lists those that it asks for."""
    names, stand_ins = [], {"parakeet": "tiny.en", "small": "tiny", "tiny": "tiny"}

    def find_model(repository):
        [name] = [name for name in stand_ins if hub.SHORT_NAMES[name] == repository]
        names.append(name)
        return hub.find_model(stand_ins[name])

    monkeypatch.setattr(recognizer, "find_model", find_model)
    return names


@pytest.mark.parametrize(
    ("options", "writer"),
    [
        ({}, "parakeet"),
        ({"language": "en-GB"}, "parakeet"),
        ({"language": "ja"}, "small"),
        ({"languages": ["ja", "ko"]}, "small"),
        ({"task": "translate"}, "small"),
    ],
)
def test_auto_loads_only_the_model_that_it_needs(loaded, clips, options, writer):
    result = asr.load("auto").transcribe(clips[2], **options)
    assert loaded == ["tiny", writer]
    assert {own["model"] for own in json.loads(asr.render(result, "json"))["segments"]} == {writer}


def test_a_specialist_gets_windows_of_its_own_length(loaded, samples, clips, join, monkeypatch):
    model, (recording, _) = asr.load("auto"), join([*clips, *clips])
    monkeypatch.setattr(
        type(model.model),
        "quick_window_seconds",
        property(lambda self: 10 if self.name == "tiny" else 30),
    )
    result = model.transcribe(recording, language="en", n_best=2)  # A segment for each window
    assert 10 < max(segment.end - segment.start for segment in result.segments) <= 30
    assert wer([*samples, *samples], result.text) < 0.05


def test_no_model_is_loaded_to_write_silence(loaded, sounds):
    assert asr.load("auto").transcribe(sounds["silence"]).text == ""
    assert loaded == ["tiny"]


def test_a_named_model_is_not_listed_in_the_segments(tiny, clips):
    assert tiny.transcribe(clips[0]).segments[0].model is None


@pytest.fixture(scope="module")
def auto():
    return asr.load("auto")


@pytest.fixture(scope="module")
def parakeet():
    return asr.load("parakeet")


@pytest.mark.slow
def test_the_default_models_fast_path_writes_and_times_a_long_recording(samples, clips, join):
    model, (recording, spans) = asr.load(), join(clips)
    result = model.transcribe(recording, word_timestamps=True)
    assert wer(samples, result.text) < 0.02
    assert result.language == "en"
    for segment, (start, end) in zip(result.segments, spans, strict=True):
        assert segment.start == pytest.approx(start, abs=0.2)
        assert (start + end) / 2 < segment.end <= end  # Each clip ends in silence.
    assert wer(samples, " ".join(own.text for own in model.transcribe_all(clips))) < 0.02


@pytest.mark.slow
class TestPublishedWeights:
    def test_the_fast_path_writes_and_times_a_long_recording(self, auto, samples, clips, join):
        recording, spans = join(clips)
        result = auto.transcribe(recording, word_timestamps=True)
        assert wer(samples, result.text) < 0.02
        assert {(own.model, own.language) for own in result.segments} == {("parakeet", "en")}
        times = [(own.start, own.end) for own in result.segments]
        np.testing.assert_allclose(times, spans, atol=0.4)
        words = [word for own in result.segments for word in own.words]
        assert all(word.end <= after.start for word, after in pairwise(words))
        model = auto.writer("en")
        layer = model.network.encoder.blocks[0].feed_forward.layer.expand
        assert isinstance(layer, Int8Linear) == (model.device.type == "cpu")

    def test_each_language_goes_to_its_model(self, auto, samples, clips, mandarin, join):
        recording, _ = join([clips[2], mandarin, clips[3]])
        segments = auto.transcribe(recording).segments
        writers = [key for key, _ in groupby((own.language, own.model) for own in segments)]
        assert writers == [("en", "parakeet"), ("zh", "small"), ("en", "parakeet")]
        assert wer(samples[2:4], " ".join(s.text for s in segments if s.language == "en")) == 0

    def test_parakeet_reports_mandarin_and_writes_none_of_it(
        self, parakeet, samples, clips, mandarin, join, caplog
    ):
        recording, (_, foreign) = join([clips[2], mandarin])
        with caplog.at_level(logging.WARNING, "asr"):
            result = parakeet.transcribe(recording)
        assert "may be Chinese, which this model does not know" in caplog.text
        assert wer(samples[2:3], result.text) == 0
        missing = result.missing[0].start, result.missing[-1].end
        assert missing == pytest.approx(foreign, abs=0.6)
        with pytest.raises(asr.AsrError, match="no language 'zh'"):
            parakeet.transcribe(mandarin, language="zh")

    @pytest.mark.parametrize("name", ["auto", "parakeet"])
    def test_sounds_and_scraps_get_no_text(self, request, sounds, clips, name):
        sources = [*(sound[: 20 * 16000] for sound in sounds.values()), clips[0][8000:8400]]
        results = request.getfixturevalue(name).transcribe_all(sources)
        assert [(own.text, own.missing) for own in results] == [("", ())] * len(sources)

    def test_a_hotword_respells_a_name_and_is_not_put_in(self, parakeet, say, clips):
        named = say("Yesterday I spoke with Katherine about the new house.", "en-us")
        for name in ("Kathryn", "Catherine"):
            spoken, other = parakeet.transcribe_all([named, clips[2]], hotwords=[name])
            assert name in spoken.text
            assert name not in other.text

    def test_a_hotword_keeps_its_capitals(self, parakeet):
        tokenizer = parakeet.model.tokenizer
        assert list(map(tokenizer.decode, tokenizer.phrases(["NASA"]))) == ["NASA"]

    def test_a_known_text_is_aligned(self, auto, samples, clips, join):
        recording, spans = join(clips[:4])
        result = asr.align(auto, recording, "\n".join(row.text for row in samples[:4]))
        assert [own.match for own in result.segments] == ["matched"] * 4
        np.testing.assert_allclose([(s.start, s.end) for s in result.segments], spans, atol=0.5)

    def test_a_manifest_is_evaluated(self, parakeet, manifest):
        assert asr.evaluate(parakeet, manifest).scores["wer"].rate < 0.06
