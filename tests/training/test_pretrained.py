"""A new character model on the frozen lower layers of a published one."""

import shutil

import pytest
import torch
import transformers

import asr
from asr.families.characters.pretrained import PretrainedFrontEnd
from asr.families.hub import find_model
from asr.families.loading import read_model

QUICK = {"epochs": 1, "augmentation.copies": 0, "tune_search": False, "model.width": 32}
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}


@pytest.fixture(params=["post-norm", "pre-norm", "hubert"])
def waveform_model(request, tmp_path):
    """Only pretrained, as XLS-R and HuBERT are published: it has no head and no vocabulary."""
    kind = transformers.HubertModel if request.param == "hubert" else transformers.Wav2Vec2Model
    config = kind.config_class(
        **SIZES,
        num_hidden_layers=4,
        conv_dim=[8] * 7,
        num_conv_pos_embedding_groups=2,
        do_stable_layer_norm=request.param == "pre-norm",
        feat_extract_norm="layer" if request.param == "pre-norm" else "group",
    )
    torch.manual_seed(0)
    model, folder = kind(config).eval(), tmp_path / "published"
    model.half().float().save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
    return model, folder


def test_the_features_are_the_hidden_states_of_transformers_and_need_no_published_folder(
    waveform_model, manifest, clips, tmp_path
):
    theirs, folder = waveform_model
    best = asr.train(manifest, tmp_path / "run", settings={**QUICK, "start_from": folder})
    shutil.rmtree(folder)
    model = read_model(best).for_inference(torch.device("cpu"), may_round=False, exact=True)
    frames, lengths = model.front_end.extract(clips[:2])
    for row, length, clip in zip(frames, lengths, clips, strict=False):
        expected = theirs(torch.from_numpy(clip)[None], output_hidden_states=True).hidden_states[2]
        torch.testing.assert_close(row[:length], expected[0], atol=2e-3, rtol=1e-3)


def test_the_frozen_layers_run_once_for_each_copy_and_only_the_tuned_ones_change(
    small_whisper, samples, tmp_path, monkeypatch
):
    counts, real = [], PretrainedFrontEnd.extract
    monkeypatch.setattr(
        PretrainedFrontEnd, "extract", lambda self, c: counts.append(len(c)) or real(self, c)
    )
    settings = {**QUICK, "start_from": small_whisper, "pretrained_layers": 2, "frozen_layers": 1}
    settings |= {"epochs": 4, "augmentation.copies": 2}
    model = read_model(asr.train(samples[:4], tmp_path, valid=samples[4:5], settings=settings))
    assert sum(counts) == 4 * 3 + 1
    published = read_model(small_whisper).network.encoder.blocks
    [frozen], [tuned] = (
        model.front_end.frozen.network.encoder.blocks,
        model.network.encoder.subsampling.pretrained,
    )
    before, after = (
        [block.feed_forward.layer.expand.weight.float() for block in blocks]
        for blocks in (published, (frozen, tuned))
    )
    assert torch.equal(after[0], before[0].half().float())
    assert 0 < (after[1] - before[1]).abs().max() < 0.01


def test_a_model_on_frozen_layers_can_itself_be_a_start(small_whisper, manifest, clips, tmp_path):
    first = asr.train(manifest, tmp_path / "a", settings={**QUICK, "start_from": small_whisper})
    still = {"epochs": 1, "optimizer.learning_rate": 0, "tune_search": False}
    second = asr.train(manifest, tmp_path / "b", settings={**still, "start_from": first})
    torch.testing.assert_close(*(asr.load(each).encode(clips[0]) for each in (first, second)))


def test_a_small_corpus_with_no_start_gets_advice_and_downloads_nothing(
    manifest, tiny_settings, tmp_path, monkeypatch, caplog
):
    monkeypatch.delattr("asr.training.start.find_model")
    with caplog.at_level("INFO", "asr"):
        asr.train(manifest, tmp_path, settings=tiny_settings(epochs=1))
    assert caplog.text.count("a pretrained start such as --from small") == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "layers"), [("tiny", 0), ("wav2vec2", 0), ("parakeet", 3)])
def test_each_published_family_is_a_start_that_learns(name, layers, samples, clips, tmp_path):
    settings = {"start_from": find_model(name), "epochs": 30, "batch_seconds": 4}
    settings |= {"augmentation.copies": 0, "model.width": 64, "model.input_dropout": 0.1}
    if layers:
        settings |= {"pretrained_layers": layers}
    best = asr.train(samples[:3], tmp_path, valid=samples[:3], settings=settings)
    texts = [result.text for result in asr.load(best).transcribe_all(clips[:3])]
    assert asr.score([row.text for row in samples[:3]], texts, "cer").rate < 0.1
