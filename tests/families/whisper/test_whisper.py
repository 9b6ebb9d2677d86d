import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import asr
from asr.audio import read_audio
from asr.backends.linears import Int8Linear
from asr.families.hub import find_model
from asr.transcription.batching import in_batches
from asr.transcription.decoding import DecodingRequest, decode
from asr.transcription.options import resolve_options
from asr.vad.windows import Window


@pytest.fixture(scope="module")
def tiny():
    return asr.load("tiny")


def our_tokens(folder, clips, **options):
    model = asr.load(folder, device="cpu", exact=True).model
    resolved = resolve_options(model, options)
    requests = [DecodingRequest(Window.of(clip), resolved, "full", exact=True) for clip in clips]
    return [result.hypothesis.tokens for result in in_batches(decode, model, requests)]


def their_tokens(folder, clips, **options):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float32
    )
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    end = model.generation_config.eos_token_id
    results = []
    for start in range(0, len(clips), 8):
        batch = extractor(clips[start : start + 8], sampling_rate=16000, return_tensors="pt")
        written = model.generate(batch.input_features, **options).tolist()
        results += [[token for token in tokens if token < end] for tokens in written]
    return results


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param("tiny", {"language": "en"}, marks=pytest.mark.slow),
        ("tiny", {}),
        pytest.param("tiny", {"language": "de", "task": "translate"}, marks=pytest.mark.slow),
        ("tiny.en", {}),
    ],
)
def test_greedy_tokens_equal_those_of_transformers(clips, name, options):
    folder = find_model(name)
    assert our_tokens(folder, clips[:2], **options) == their_tokens(folder, clips[:2], **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tiny", "base"])
def test_greedy_tokens_equal_those_of_transformers_on_librispeech(corpora, name):
    paths = sorted((corpora / "librispeech").glob("*/*/*/*[0-9].*[!t]"))[::12]
    clips = [clip for clip in map(read_audio, paths) if len(clip) <= 30 * 16000]
    assert clips
    folder = find_model(name)
    assert our_tokens(folder, clips, language="en") == their_tokens(folder, clips, language="en")


def test_a_sharded_model_of_turbos_shape_gives_the_logits_of_transformers(tmp_path, clips):
    torch.manual_seed(0)
    config = transformers.WhisperConfig(
        num_mel_bins=128,
        d_model=24,
        encoder_layers=2,
        decoder_layers=1,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        init_std=0.3,
    )
    theirs = transformers.WhisperForConditionalGeneration(config).eval()
    theirs.save_pretrained(tmp_path, max_shard_size="1MB")
    shutil.copy(find_model("tiny") / "tokenizer.json", tmp_path)
    recognizer = asr.load(tmp_path, device="cpu", exact=True)
    ours = recognizer.model

    clip = np.tile(clips[0], 30)[: 30 * 16000]
    extractor = transformers.WhisperFeatureExtractor(feature_size=128)
    features = extractor(clip, sampling_rate=16000, return_tensors="pt").input_features
    tokens = torch.tensor([[50258, 50259, 50359, 50363, 400]])
    log_mel, lengths = ours.front_end.extract([clip])
    logits, *_ = ours.network(ours.front_end.normalize(log_mel, lengths), lengths, tokens)
    expected = theirs(features, decoder_input_ids=tokens).logits
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)
    with pytest.raises(asr.AsrError, match="cannot translate"):
        recognizer.transcribe(clip, task="translate")


def test_the_default_path_writes_the_samples_and_names_their_language(tiny, samples, clips):
    results = tiny.transcribe_all(clips)
    assert {result.language for result in results} == {"en"}
    assert asr.score([row.text for row in samples], [r.text for r in results]).rate < 0.03


def test_a_recording_longer_than_the_window_loses_no_sentence(tiny, samples, clips):
    pause = np.zeros(8000, np.float32)
    recording = np.concatenate([part for clip in clips for part in (clip, pause)])
    result = tiny.transcribe(recording, language="en")
    assert result.duration > 30
    assert asr.score([" ".join(row.text for row in samples)], [result.text]).rate < 0.05


def test_an_english_only_model_refuses_other_work(clips):
    model = asr.load("tiny.en")
    with pytest.raises(asr.AsrError, match="cannot translate"):
        model.transcribe(clips[0], task="translate")
    with pytest.raises(asr.AsrError, match="no language 'de'"):
        model.transcribe(clips[0], language="de")


def test_a_language_may_carry_a_region(tiny, clips):
    assert tiny.transcribe(clips[0], language="en-GB").language == "en"


def test_a_folder_of_another_kind_of_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(asr.AsrError, match="type 'bert', and the kinds that can be read"):
        asr.load(tmp_path)


@pytest.mark.slow
def test_whisper_smalls_fast_path_writes_and_times_as_its_exact_path_does(samples, clips):
    model = asr.load("small")
    if model.model.device.type == "cpu":
        assert isinstance(model.model.network.decoder.output, Int8Linear)
    fast = model.transcribe_all(clips, word_timestamps=True)
    assert asr.score([row.text for row in samples], [own.text for own in fast]).rate < 0.02
    exact = asr.load("small", exact=True).transcribe(clips[0], word_timestamps=True)
    assert (fast[0].text, fast[0].language) == (exact.text, exact.language)
    for ours, reference in zip(
        fast[0].segments[0].words[1:], exact.segments[0].words[1:], strict=True
    ):
        assert ours.start == pytest.approx(reference.start, abs=0.1)
        assert ours.probability == pytest.approx(reference.probability, abs=0.1)
