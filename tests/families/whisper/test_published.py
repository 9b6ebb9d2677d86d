"""Fine-tuned Whisper models, in the forms in which people publish them."""

import json
import pickle
import shutil

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

import asr
from asr.families.hub import find_model
from asr.families.whisper import tokenizer
from asr.families.whisper.convert import load_whisper

CONFIG, GENERATION = "config.json", "generation_config.json"
EMBEDDING = "model.decoder.embed_tokens.weight"
ENGLISH, GERMAN, TRANSLATE, TRANSCRIBE, NO_TIMESTAMPS = 50259, 50261, 50358, 50359, 50363
BIN_SHARDS = [f"pytorch_model-0000{number}-of-00002.bin" for number in (1, 2)]


def forced(language, task):
    return {"forced_decoder_ids": [[1, language], [2, task], [3, NO_TIMESTAMPS]]}


def of_2022(folder):
    """As the first fine-tuning guide left them: .bin, a slow tokenizer with no timestamps."""
    added = {text: n for text, n in folder.read("added_tokens.json").items() if "." not in text}
    folder.write("added_tokens.json", json.dumps(added).encode())
    folder.edit("tokenizer_config.json", "added_tokens_decoder")
    folder.edit(CONFIG, suppress_tokens=[]).without("tokenizer.json", GENERATION)
    weights = folder.weights()
    folder.store(weights | {"proj_out.weight": weights[EMBEDDING]}, "pytorch_model.bin")


def stating_german_in_its_config(folder):
    of_2022(folder)
    folder.edit(CONFIG, **forced(GERMAN, TRANSCRIBE))


def distilled(folder):
    """In float16, with alignment heads in layers that only its teacher had."""
    folder.store({name: weight.half() for name, weight in folder.weights().items()})
    folder.edit(GENERATION, language="<|en|>", task="transcribe", alignment_heads=[[7, 0], [25, 6]])


def in_bfloat16_shards(folder):
    folder.store({name: w.bfloat16() for name, w in folder.weights().items()}, *BIN_SHARDS)
    folder.edit(GENERATION, "suppress_tokens", language="German", forced_decoder_ids=None)


def with_padding(folder):
    vocabulary = tokenizers.Tokenizer.from_file(str(folder.path / "tokenizer.json"))
    vocabulary.enable_padding(length=448, pad_id=50257, pad_token="<|endoftext|>")
    vocabulary.enable_truncation(3)
    folder.write("tokenizer.json", vocabulary.to_str().encode())


def with_added_tokens(folder):
    """A new language that is English, and a new word that takes the place of " The"."""
    processor = transformers.WhisperProcessor.from_pretrained(folder.path)
    processor.tokenizer.add_tokens(["<|nan|>"], special_tokens=True)
    processor.tokenizer.add_tokens(["的"])
    [article] = processor.tokenizer.encode(" The", add_special_tokens=False)
    weights, generation = folder.weights(), folder.read(GENERATION)
    weights[EMBEDDING] = torch.cat([weights[EMBEDDING], weights[EMBEDDING][[ENGLISH, article]]])
    folder.without("*token*", "vocab.json", "merges.txt", "normalizer.json", "preprocessor*")
    processor.save_pretrained(folder.path)
    folder.store(weights).edit(CONFIG, vocab_size=51867).edit(
        GENERATION,
        language="<|nan|>",
        lang_to_id=generation["lang_to_id"] | {"<|nan|>": 51865},
        suppress_tokens=[*generation["suppress_tokens"], article],
    )


def untied(folder):
    weights = folder.weights()
    output = weights[EMBEDDING].clone()
    output[13] = 0  # No full stop
    folder.store(weights | {"proj_out.weight": output}).edit(CONFIG, tie_word_embeddings=False)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tiny", of_2022),
        ("tiny", with_added_tokens),
        *(
            pytest.param(name, change, marks=pytest.mark.slow)
            for name, change in [
                ("tiny.en", of_2022),
                ("tiny", stating_german_in_its_config),
                ("tiny", in_bfloat16_shards),
                ("tiny", distilled),
                ("tiny", untied),
                ("small", of_2022),
                ("small", in_bfloat16_shards),
            ]
        ),
    ],
)
def test_a_published_model_writes_what_transformers_writes(
    copy_of, our_text, their_text, clips, name, change
):
    change(folder := copy_of(name))
    ours = our_text(folder.path, clips[0])
    assert ours and ours == their_text(folder.path, clips[0])
    assert ("的" in ours) == (change is with_added_tokens)


def test_a_distilled_model_times_its_words_without_its_teachers_heads(copy_of, clips):
    folder = copy_of("tiny").edit(GENERATION, alignment_heads=[[0, 0], [7, 0], [25, 6]])
    words = [
        [word for segment in result.segments for word in segment.words]
        for model in (folder.path, "tiny")
        for result in [asr.load(model).transcribe(clips[0], word_timestamps=True)]
    ]
    assert np.median([abs(a.start - b.start) for a, b in zip(*words, strict=True)]) < 0.1


@pytest.mark.parametrize(
    ("generation", "config", "expected"),
    [
        ({}, forced(GERMAN, TRANSLATE), (None, "transcribe")),  # As OpenAI's have it
        ({"language": "<|zh|>", "task": "transcribe"}, {}, ("zh", "transcribe")),
        ({"language": "Chinese"}, {}, ("zh", "transcribe")),
        ({"language": "de", "task": "translate"}, {}, ("de", "translate")),
        ({"language": "hindi", **forced(GERMAN, TRANSLATE)}, {}, ("hi", "transcribe")),
        ({"task": "transcribe", **forced(GERMAN, TRANSLATE)}, {}, (None, "transcribe")),
        (forced(GERMAN, TRANSLATE), {}, ("de", "translate")),
        ({"forced_decoder_ids": None}, forced(GERMAN, TRANSCRIBE), ("de", "transcribe")),
        ({"forced_decoder_ids": None}, forced(ENGLISH, TRANSCRIBE), (None, "transcribe")),
        (None, forced(ENGLISH, TRANSCRIBE), ("en", "transcribe")),
        (None, forced(GERMAN, TRANSLATE), ("de", "translate")),
        (None, {"forced_decoder_ids": None}, (None, "transcribe")),
        ({"language": "klingon"}, {}, (None, "transcribe")),
    ],
)
def test_a_models_saved_language_and_task_are_its_defaults(
    copy_of, miniature, generation, config, expected
):
    folder = copy_of(miniature).edit(CONFIG, **config)
    folder.without(GENERATION) if generation is None else folder.edit(GENERATION, **generation)
    model = load_whisper(folder.path)
    assert (model.language, model.task) == expected


def test_a_saved_language_and_task_can_be_overridden(copy_of, samples, clips):
    model = asr.load(copy_of("tiny").edit(GENERATION, language="german", task="translate").path)
    assert model.transcribe(clips[0]).language == "de"
    result = model.transcribe(clips[0], languages=["de", "en"], task="transcribe")
    assert result.language == "en"
    assert asr.score([samples[0].text], [result.text]).rate == 0


def test_every_name_that_transformers_has_for_a_language_is_known():
    assert list(LANGUAGES) == tokenizer.LANGUAGES
    assert {name: tokenizer.whisper_code(name) for name in TO_LANGUAGE_CODE} == TO_LANGUAGE_CODE


@pytest.mark.parametrize(
    "change",
    [
        with_padding,
        lambda folder: folder.without("tokenizer.json"),
        lambda folder: folder.without("*token*").edit(GENERATION, "lang_to_id"),
        lambda folder: folder.without("*token*", GENERATION),
    ],
)
def test_every_form_of_the_tokenizer_gives_the_same_tokens(copy_of, miniature, change):
    change(folder := copy_of(miniature))
    ours, whole = load_whisper(folder.path).tokenizer, load_whisper(miniature).tokenizer
    text = "Tâi-gí, 台語 and naïve  spaces 🎉"
    assert ours.encode(text) == whole.encode(text)
    assert ours.decode(ours.encode(text)) == "".join(ours.pieces(ours.encode(text))).strip() == text
    assert ours.language_tokens == whole.language_tokens
    assert ours.prompt("zh", "translate", "台語") == whole.prompt("zh", "translate", "台語")
    assert ours.timestamp(30) == whole.timestamp(30)


def test_large_v3_has_its_own_special_tokens_even_with_an_older_tokenizer(copy_of, random_whisper):
    folder = copy_of(random_whisper(vocab_size=51866, num_mel_bins=128))
    languages = folder.read(GENERATION)["lang_to_id"] | {"<|yue|>": 50358}
    folder.edit(GENERATION, lang_to_id=languages, no_timestamps_token_id=50364)
    expected = [50258, 50358, 50360, 50364]
    assert load_whisper(folder.path).tokenizer.prompt("yue", "transcribe") == expected
    folder.without("*token*", GENERATION)
    assert load_whisper(folder.path).tokenizer.prompt("yue", "transcribe") == expected


def test_a_trainers_checkpoint_takes_the_tokenizer_of_its_run(copy_of, miniature):
    folder = copy_of(miniature, "run/checkpoint-500").without("*token*", "vocab*", "merges.txt")
    with pytest.raises(asr.AsrError, match=r"has no tokenizer; copy in tokenizer\.json"):
        asr.load(folder.path)
    shutil.copy(miniature / "tokenizer.json", folder.path.parent)
    assert load_whisper(folder.path).tokenizer.encode("the") == [264]


@pytest.mark.parametrize(
    "changes",
    [
        {"decoder_ffn_dim": 40},
        {"encoder_ffn_dim": 40},
        {"activation_function": "relu"},
        {"tie_word_embeddings": False},
        {"max_source_positions": 500},
    ],
)
def test_a_model_of_another_shape_gives_the_logits_of_transformers_also_after_export(
    random_whisper, clips, tmp_path, changes
):
    folder = random_whisper(**changes)
    ours = load_whisper(folder)
    clip = np.resize(clips[0], round(ours.window_seconds * 16000))
    log_mel, lengths = ours.front_end.extract([clip])
    tokens = torch.tensor([[50258, GERMAN, TRANSCRIBE, NO_TIMESTAMPS, 400]])
    logits, *_ = ours.network(ours.front_end.normalize(log_mel, lengths), lengths, tokens)

    extractor = transformers.WhisperFeatureExtractor.from_pretrained(asr.export(folder, tmp_path))
    features = extractor(clip, sampling_rate=16000, return_tensors="pt").input_features
    for place in (folder, tmp_path):
        theirs = transformers.WhisperForConditionalGeneration.from_pretrained(place)
        expected = theirs(features, decoder_input_ids=tokens).logits
        torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)


def cut_off(name):
    return lambda folder: folder.write(name, (folder.path / name).read_bytes()[:1000])


def with_weight(name, make):
    return lambda folder: folder.store(folder.weights() | {name: make(folder.weights())})


def with_one(value):
    def make(weights):
        return weights[EMBEDDING].index_put((torch.tensor(9), torch.tensor(3)), torch.tensor(value))

    return with_weight(EMBEDDING, make)


def with_a_cut_off_bin(folder):
    cut_off("pytorch_model.bin")(folder.store(folder.weights(), "pytorch_model.bin"))


def with_the_english_tokenizer(folder):
    folder.write("tokenizer.json", (find_model("tiny.en") / "tokenizer.json").read_bytes())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (cut_off("tokenizer.json"), r"tokenizer\.json: is damaged or cut off.*again"),
        (cut_off(GENERATION), r"generation_config\.json: is damaged or cut off.*again"),
        (cut_off("model.safetensors"), r"model\.safetensors: is damaged or cut off.*again"),
        (with_a_cut_off_bin, r"pytorch_model\.bin: is damaged or cut off.*again"),
        (lambda f: f.without("tokenizer.json", "merges.txt"), r"merges\.txt: .* missing"),
        (
            lambda f: f.store(f.weights(), *BIN_SHARDS).without(BIN_SHARDS[1]),
            "00002.bin: .*missing",
        ),
        (lambda f: f.write("model.safetensors", b"version https://git-lfs.github"), "git lfs pull"),
        (lambda f: f.edit(CONFIG, d_model="12"), "d_model must be a whole number, not '12'"),
        (lambda f: f.edit(CONFIG, encoder_layers=10**9), "encoder_layers must be .* 256"),
        (lambda f: f.edit(CONFIG, decoder_layers=5), r"layers\.4\..* is missing"),
        (lambda f: f.edit(CONFIG, vocab_size=51866), r"has the shape \[51865, 12\], not \[51866"),
        (
            lambda f: f.edit(CONFIG, decoder_attention_heads=3),
            "6 attention heads and the decoder 3",
        ),
        (lambda f: f.edit(CONFIG, quantization_config={"bits": 8}), "quantized"),
        (lambda f: f.edit(GENERATION, suppress_tokens="all"), "suppress_tokens must be a whole"),
        (lambda f: f.edit(GENERATION, lang_to_id=["en"]), "must give each token a whole number"),
        (lambda f: f.write("tuning.json", b'{"task": "sing"}'), "task must be one of"),
        (with_the_english_tokenizer, "tokenizer .* does not belong with its weights"),
        (with_one(torch.nan), r"embed_tokens\.weight holds NaN.*earlier checkpoint"),
        (with_one(-torch.inf), r"embed_tokens\.weight holds NaN or infinite"),
        (with_weight("q_proj.lora_A.weight", lambda _: torch.ones(1)), "merge_and_unload"),
        (lambda f: f.write("adapter_config.json", b"{}").without(CONFIG), "merge_and_unload"),
        (lambda f: f.write("model.bin", b"").without("model.safetensors"), "CTranslate2"),
    ],
)
def test_what_cannot_be_loaded_is_refused_with_its_cause(copy_of, miniature, change, message):
    change(folder := copy_of(miniature))
    with pytest.raises(asr.AsrError, match=message) as refusal:
        asr.load(folder.path)
    assert str(folder.path) in str(refusal.value)


@pytest.mark.parametrize(
    "save", [torch.save, lambda what, path: path.write_bytes(pickle.dumps(what, 2))]
)
def test_no_code_in_a_pickle_is_run(copy_of, miniature, tmp_path, save):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    folder = copy_of(miniature).without("model.safetensors")
    save({"weight": Touching()}, folder.path / "pytorch_model.bin")
    with pytest.raises(asr.AsrError, match="could run code"):
        asr.load(folder.path)
    assert not (tmp_path / "touched").exists()
