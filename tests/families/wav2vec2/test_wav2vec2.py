import json
import string

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import asr
from asr.audio import read_audio
from asr.families.hub import find_model
from asr.transcription.decoding import EncodedBatch
from asr.transcription.options import resolve_options

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "conv_dim": [12, 16, 16, 16, 16, 16, 20],
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
XLS_R = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
LAYOUTS = {
    "base": (transformers.Wav2Vec2ForCTC, {}),
    "xls-r": (transformers.Wav2Vec2ForCTC, XLS_R),
    "mms": (transformers.Wav2Vec2ForCTC, {**XLS_R, "adapter_attn_dim": 8}),
    "hubert-base": (transformers.HubertForCTC, {"feat_proj_layer_norm": False}),
    "hubert-large": (transformers.HubertForCTC, {**XLS_R, "num_conv_pos_embeddings": 15}),
}


def vocabulary(letters):
    """As people make one when they fine-tune: the blank comes last."""
    return {text: token for token, text in enumerate([*letters, "|", "[UNK]", "[PAD]"])}


def random_model(layout, size):
    kind, changes = LAYOUTS[layout]
    model = kind(kind.config_class(**{**SMALL, **changes}, vocab_size=size)).eval()
    for weight in model.requires_grad_(False).parameters():
        weight.add_(torch.randn_like(weight) / 8)  # No norm or bias is left as it starts.
    return model


def publish(folder, layout="xls-r", tokens=None, **tokenizer):
    torch.manual_seed(0)
    tokens = tokens or vocabulary(string.ascii_lowercase)
    model = random_model(layout, len(tokens.get("eng", tokens)))
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(tokens))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "[PAD]", **tokenizer}))
    return model


def their_logits(model, clip):
    extractor = transformers.Wav2Vec2FeatureExtractor()
    with torch.no_grad():
        return model(extractor(clip, sampling_rate=16000, return_tensors="pt").input_values).logits


def their_text(model, folder, clip, **options):
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder, **options)
    text = tokenizer.decode(their_logits(model, clip)[0].argmax(1))
    return " ".join(text.replace("[UNK]", "").replace("<unk>", "").split())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_batch_gives_the_logits_that_transformers_gives_each_clip(tmp_path, clips, layout):
    theirs = publish(tmp_path, layout)
    model, batch = asr.load(tmp_path, exact=True).model, [clips[0], clips[1][:10_639], clips[2]]
    encoded = EncodedBatch(model, model.features(batch, ["full"] * 3), resolve_options(model, {}))
    for logits, length, clip in zip(*encoded._ctc_logits, batch, strict=True):
        expected = their_logits(theirs, clip)[0]
        torch.testing.assert_close(logits[:length].cpu(), expected, atol=1e-3, rtol=0)


def test_a_vocabulary_with_its_blank_last_gives_the_text_of_transformers(tmp_path, clips):
    theirs = publish(tmp_path)
    text = asr.load(tmp_path, exact=True).transcribe(clips[0]).text
    assert text == their_text(theirs, tmp_path, clips[0]) != ""


def test_phonemes_are_written_with_spaces_between_them(tmp_path, clips):
    phonemes = ["tʃ", "t", "aɪ", "a", "ŋ"]
    publish(tmp_path, tokens=vocabulary(phonemes), tokenizer_class="Wav2Vec2PhonemeCTCTokenizer")
    model = asr.load(tmp_path, exact=True)
    written = model.transcribe(clips[0]).text.split()
    assert written and set(written) <= set(phonemes)
    assert model.model.tokenizer.encode("tʃaɪta") == [0, 2, 1, 3]


@pytest.fixture
def mms(tmp_path):
    tokens = {"eng": vocabulary("abcdefg"), "fra": vocabulary("éèçuvwxyzo"), "nan": vocabulary("a")}
    model = publish(tmp_path, "mms", tokens, target_lang="eng")
    for language, own in [("eng", model), ("fra", random_model("mms", len(tokens["fra"])))]:
        adapter = {name: weight.data for name, weight in own._get_adapters().items()}
        safetensors.torch.save_file(adapter, tmp_path / f"adapter.{language}.safetensors")
    return tmp_path


def test_each_language_of_mms_is_written_with_its_own_adapter(mms, clips):
    ours, theirs = asr.load(mms, exact=True), transformers.Wav2Vec2ForCTC.from_pretrained(mms)
    for asked, code in [(None, "eng"), ("fr", "fra"), ("en-GB", "eng"), ("fra", "fra")]:
        theirs.load_adapter(code)
        result = ours.transcribe(clips[0], language=asked)
        assert result.text == their_text(theirs, mms, clips[0], target_lang=code) != ""
        assert result.language == code


@pytest.mark.parametrize(
    ("language", "message"), [("frq", "did you mean fra"), ("nan", r"no adapter\.nan")]
)
def test_a_language_that_mms_lacks_is_refused(mms, clips, language, message):
    with pytest.raises(asr.AsrError, match=message):
        asr.load(mms).transcribe(clips[0], language=language)


def test_a_model_that_was_only_pretrained_is_refused(tmp_path):
    transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**SMALL)).save_pretrained(tmp_path)
    with pytest.raises(asr.AsrError, match="has no CTC head"):
        asr.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"task": "translate"}, "cannot translate"), ({"ctc_weight": 0.5}, "1")],
)
def test_what_needs_a_decoder_is_refused(tmp_path, clips, options, message):
    publish(tmp_path)
    with pytest.raises(asr.AsrError, match=message):
        asr.load(tmp_path).transcribe(clips[0], **options)


@pytest.fixture(scope="module")
def model():
    return asr.load("wav2vec2")


@pytest.mark.slow
class TestPublishedWeights:
    def assert_same_text(self, clips):
        folder = find_model("wav2vec2")
        theirs = transformers.Wav2Vec2ForCTC.from_pretrained(folder)
        ours = asr.load(folder, device="cpu", exact=True).transcribe_all(clips)
        assert [own.text for own in ours] == [their_text(theirs, folder, own) for own in clips]

    def test_the_exact_path_gives_the_text_of_transformers(self, clips):
        self.assert_same_text(clips[:4])

    def test_the_exact_path_gives_the_text_of_transformers_on_librispeech(self, corpora):
        paths = sorted((corpora / "librispeech").glob("*/*/*/*[0-9].*[!t]"))[::12]
        self.assert_same_text(list(map(read_audio, paths)))

    @pytest.mark.parametrize("options", [{}, {"beam_size": 4}])
    def test_a_long_recording_is_written_and_timed(self, model, samples, clips, options):
        recording = np.concatenate([np.pad(clip, (0, 16000)) for clip in clips])
        result = model.transcribe(recording, word_timestamps=True, **options)
        assert asr.score([" ".join(row.text for row in samples)], [result.text]).rate < 0.1
        starts = np.cumsum([0, *(len(clip) / 16000 + 1 for clip in clips[:-1])])
        assert [own.start for own in result.segments] == pytest.approx(starts, abs=0.3)

    def test_a_known_text_is_aligned(self, model, samples, clips):
        recording = np.concatenate([np.pad(clip, (0, 16000)) for clip in clips[:2]])
        first, second = asr.align(model, recording, "\n".join(r.text for r in samples[:2])).segments
        assert (first.text, first.match, second.match) == (samples[0].text, "matched", "matched")
        assert second.start == pytest.approx(len(clips[0]) / 16000 + 1, abs=0.3)

    def test_a_manifest_is_evaluated(self, model, manifest):
        assert asr.evaluate(model, manifest).scores["wer"].rate < 0.1
