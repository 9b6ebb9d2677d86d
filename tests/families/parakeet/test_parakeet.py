import json
import logging

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import asr
from asr.audio import read_audio
from asr.backends.linears import Int8Linear
from asr.families.hub import find_model
from asr.families.rounded import _kept_file
from asr.plotting.attention_maps import attention_maps
from asr.transcription.decoding import DecodingRequest, decode
from asr.transcription.languages import LanguagePrior
from asr.transcription.options import resolve_options
from asr.vad.windows import Window

SUBWORDS = ["<unk>", "▁", *"abcdefgh", "▁a", "▁b"]
BLANK = len(SUBWORDS)
ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "subsampling_conv_channels": 8,
    "initializer_range": 0.2,
}
LIKE_V3 = {"attention_bias": False, "convolution_bias": False, "scale_input": False}
NOISE = np.random.default_rng(0).normal(0, 0.1, 32_000).astype(np.float32)
TRANSDUCER = {"decoder_hidden_size": 24, "blank_token_id": BLANK, "max_symbols_per_step": 3}


def publish(folder, kind="TDT", **encoder):
    torch.manual_seed(0)
    head = {"pad_token_id": BLANK} if kind == "CTC" else {**TRANSDUCER, "pad_token_id": 0}
    config = getattr(transformers, f"Parakeet{kind}Config")(
        encoder_config={**ENCODER, **encoder}, vocab_size=BLANK + 1, **head
    )
    model = getattr(transformers, f"ParakeetFor{kind}")(config).eval().requires_grad_(False)
    for name, weight in model.state_dict().items():
        if "norm" in name and weight.is_floating_point():
            weight.add_(torch.rand_like(weight) / 4)
    if kind == "TDT":  # transformers would let it stay on one frame for ever.
        model.joint.head.bias[BLANK + 1] = -1
    if kind == "CTC":
        model.ctc_head.bias.sub_(model(**features_of(model, NOISE)).logits[0].mean(0))
    else:
        model.joint.head.bias[BLANK] = 1
        model.generation_config = transformers.GenerationConfig(
            decoder_start_token_id=BLANK,
            suppress_tokens=list(range(BLANK + 1, model.joint.head.out_features)) or None,
        )
    model.save_pretrained(folder)
    vocabulary = {text: token for token, text in enumerate(SUBWORDS)}
    subwords = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>"))
    subwords.save(str(folder / "tokenizer.json"))
    return model


def features_of(model, clip):
    mels = model.config.encoder_config.num_mel_bins
    extractor = transformers.ParakeetFeatureExtractor(feature_size=mels)
    return extractor(clip, sampling_rate=16000, return_tensors="pt")


def their_tokens(model, clip):
    written = model.generate(**features_of(model, clip), max_new_tokens=2000)
    if isinstance(written, torch.Tensor):
        tokens, blank = written[0].unique_consecutive(), model.config.pad_token_id
    else:
        tokens, blank = written.sequences[0], model.config.blank_token_id
    return tokens[tokens != blank].tolist()


def our_tokens(folder, clips, device="cpu"):
    recognizer = asr.load(folder, device=device, exact=True)
    model = recognizer.model
    options = resolve_options(model, {})
    requests = [DecodingRequest(Window.of(clip), options, "full", exact=True) for clip in clips]
    with recognizer.running():
        return [result.hypothesis.tokens for result in decode(model, requests, options)]


@pytest.mark.parametrize(("kind", "encoder"), [("TDT", LIKE_V3), ("RNNT", {}), ("CTC", {})])
def test_a_batch_gets_the_tokens_that_transformers_gives_each_clip(tmp_path, clips, kind, encoder):
    theirs = publish(tmp_path, kind, **encoder)
    batch = [clips[0], np.concatenate(clips[1:4]), clips[4][:9_001]]
    expected = [their_tokens(theirs, clip) for clip in batch]
    assert len(set(expected[1])) > 2
    assert our_tokens(tmp_path, batch) == expected


@pytest.mark.parametrize("encoder", [{}, {**LIKE_V3, "num_mel_bins": 128}])
def test_the_encoder_and_its_attention_are_those_of_transformers(tmp_path, clips, encoder):
    theirs, clip = publish(tmp_path, **encoder), np.concatenate(clips[:3])
    theirs.set_attn_implementation("eager")
    expected = theirs.encoder(**features_of(theirs, clip), output_attentions=True)
    model = asr.load(tmp_path, device="cpu", exact=True)
    frames = int(expected.attention_mask.sum())
    torch.testing.assert_close(model.encode(clip), expected[0][0, :frames], atol=2e-3, rtol=0)
    [weights] = attention_maps(model.model, clip, [], "encoder", [1])
    theirs = expected.attentions[1][0, :, :frames, :frames]
    torch.testing.assert_close(weights, theirs, atol=2e-3, rtol=0)


def test_rounded_weights_are_kept_until_the_model_or_their_file_changes(tmp_path, clips, caplog):
    def load():
        caplog.clear()
        with caplog.at_level(logging.INFO, "asr"):
            model = asr.load(tmp_path, device="cpu")
        return model, "Rounding" in caplog.text

    shape = {"hidden_size": 512, "intermediate_size": 512, "initializer_range": 0.03}
    publish(tmp_path, **shape, num_hidden_layers=1, scale_input=False)
    (first, rounded), (second, rounded_again) = load(), load()
    assert (rounded, rounded_again) == (True, False)
    assert isinstance(second.model.network.encoder.blocks[0].feed_forward.layer.expand, Int8Linear)
    assert torch.equal(first.encode(clips[0]), second.encode(clips[0]))
    exact = asr.load(tmp_path, device="cpu", exact=True).encode(clips[0])
    assert (second.encode(clips[0]) - exact).norm() < 0.05 * exact.norm()

    file, _ = _kept_file(tmp_path)
    file.write_bytes(file.read_bytes()[:-9])
    assert load()[1]
    publish(tmp_path, **shape, num_hidden_layers=1)
    assert load()[1]


def test_weights_that_do_not_fit_the_config_are_refused(tmp_path):
    publish(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"durations": [0, 1]}))
    with pytest.raises(asr.AsrError, match="do not fit the model"):
        asr.load(tmp_path)


def test_a_language_that_the_model_lacks_is_refused_when_named(tmp_path, clips):
    publish(tmp_path)
    with pytest.raises(asr.AsrError, match="no language 'zh-TW'; it knows en"):
        asr.load(tmp_path).transcribe(clips[0], language="zh-TW")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["parakeet", "parakeet-ctc"])
def test_published_weights_give_the_tokens_of_transformers(corpora, name):
    paths = sorted((corpora / "librispeech").glob("*/*/*/*[0-9].*[!t]"))[::30]
    clips, folder = list(map(read_audio, paths)), find_model(name)
    ours = our_tokens(folder, clips)
    kind = transformers.ParakeetForCTC if "ctc" in name else transformers.ParakeetForTDT
    theirs = kind.from_pretrained(folder, dtype=torch.float32)
    assert ours == [their_tokens(theirs, clip) for clip in clips]


@pytest.mark.parametrize("exact", [False, True])
def test_a_window_longer_than_the_identifiers_is_identified_and_kept_whole(tmp_path, clips, exact):
    publish(tmp_path)
    recording = np.concatenate([*clips, *clips])[: 36 * 16000]
    model = asr.load(tmp_path)
    request = DecodingRequest(Window.of(recording), resolve_options(model.model, {}), exact=exact)
    [parts] = model.router.identified([request], [LanguagePrior()])
    assert (parts[0].window.start, parts[-1].window.end) == (0, 36)
    assert {part.options.language for part in parts} == {"en"}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("kind", ["TDT", "RNNT"])
def test_steps_of_one_shape_find_the_same_tokens(tmp_path, clips, monkeypatch, kind, device):
    publish(tmp_path, kind)
    expected = our_tokens(tmp_path, clips[:5])
    if device == "cpu":  # As a capture does, this runs the step once for real.
        monkeypatch.setattr("asr.backends.cuda.can_capture", lambda _: True)
        monkeypatch.setattr("asr.backends.cuda.capture", lambda step, _: (step(), step)[1])
    assert our_tokens(tmp_path, clips[:5], device) == expected
