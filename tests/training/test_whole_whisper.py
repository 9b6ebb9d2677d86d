import json
import re
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import soundfile
import tokenizers
import torch
import transformers
from click.testing import CliRunner

import asr
from asr.cli.main import main
from asr.corpus.batching import NO_TARGET, make_batch
from asr.corpus.manifest import Utterance, write_manifest
from asr.families.hub import find_model
from asr.families.loading import read_model
from asr.families.whisper.export import published_weights
from asr.families.whisper.training import WhisperWindows
from asr.training.config import TrainingConfig
from asr.transcription.options import resolve_options

TRANSLATIONS = ["火車又誤點", "請關窗戶"]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(scope="module")
def tuned(small_whisper, samples, tmp_path_factory):
    """A Whisper that has learned by heart to translate two clips from a language it lacks."""
    folder = tmp_path_factory.mktemp("tuned")
    rows = [replace(row, translation=t) for row, t in zip(samples, TRANSLATIONS, strict=False)]
    write_manifest(manifest := folder / "rows.jsonl", rows)
    result = run(
        *("train", "--train", manifest, "--valid", manifest, "--output", folder / "run"),
        *("--from", small_whisper, "--keep-decoder", "--task", "translate", "--language", "nan"),
        *("--epochs", 1, "--set", "optimizer.learning_rate=0.01"),
    )
    assert result.exit_code == 0, result.output
    return folder / "run/model"


def test_an_unknown_language_is_the_default_and_uses_a_published_token(tuned, small_whisper):
    model, published = read_model(tuned), read_model(small_whisper).tokenizer
    for given in ({}, {"language": "nan"}):
        options = resolve_options(model, given)
        assert (options.language, options.task) == ("nan", "translate")
    lender = model.tokenizer.tuning.borrowed["nan"]
    assert model.tokenizer.prompt("nan", "translate") == published.prompt(lender, "transcribe")
    assert model.script == "traditional"
    with pytest.raises(asr.AsrError, match="trained to translate nan only"):
        resolve_options(model, {"task": "transcribe"})


def test_an_export_gives_our_logits_in_transformers_and_keeps_the_alignment_heads(
    tuned, small_whisper, clips, tmp_path
):
    assert run("export", tuned.parent, "--output", tmp_path).exit_code == 0
    theirs, report = transformers.WhisperForConditionalGeneration.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(report.values())
    ours, before = read_model(tmp_path), read_model(small_whisper)
    assert not torch.equal(ours.network.decoder.norm.bias, before.network.decoder.norm.bias)
    generation = theirs.generation_config
    assert generation.alignment_heads == [[1, 0]]
    assert generation.language == ours.tokenizer.tuning.borrowed["nan"]

    clip = np.pad(clips[0], (0, 30 * 16000 - len(clips[0])))
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(tmp_path)
    features = extractor(clip, sampling_rate=16000, return_tensors="pt").input_features
    tokens = torch.tensor([[*ours.tokenizer.prompt("nan", "translate"), 400]])
    log_mel, lengths = ours.front_end.extract([clip])
    logits, *_ = ours.network(ours.front_end.normalize(log_mel, lengths), lengths, tokens)
    expected = theirs(features, decoder_input_ids=tokens).logits
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


def test_published_weights_come_back_as_they_were():
    folder = find_model("tiny")
    published = safetensors.torch.load_file(folder / "model.safetensors")
    back = published_weights(read_model(folder).network)
    torch.testing.assert_close(back, published, atol=0, rtol=0)


def test_only_whisper_is_exported_and_never_over_other_files(tuned, tiny_model, tmp_path):
    assert "--keep-decoder" in run("export", tiny_model, "--output", tmp_path).stderr
    assert run("export", tuned, "--output", tmp_path, "--half").exit_code == 0
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == "float16"
    assert "another job" in run("export", "tiny", "--output", tmp_path).stderr


def test_text_that_whisper_cannot_write_is_listed_and_never_cut(small_whisper, samples, tmp_path):
    write_manifest(manifest := tmp_path / "rows.jsonl", [replace(samples[2], text="𪜶𠢕" * 60)])
    arguments = "--train", manifest, "--output", tmp_path, "--from", small_whisper
    result = run("train", *arguments, "--keep-decoder")
    assert re.search(
        r"rows\.jsonl:1: has \d+ tokens, and Whisper writes at most 442", result.stderr
    )


@pytest.mark.parametrize("words", [3, 200])
def test_windows_follow_whispers_convention_and_hold_each_utterance_once(small_whisper, words):
    model = read_model(small_whisper)
    vocabulary = tokenizers.Tokenizer.from_file(str(small_whisper / "tokenizer.json"))
    rows = [
        Utterance("", f"row{number}" + " la" * words, language=["de", "fr-CA"][number % 2])
        for number in range(400)
    ]
    random = np.random.default_rng(0)
    frames = np.r_[3000, random.integers(50, 900, 399)]
    epoch = WhisperWindows(rows, model, TrainingConfig()).arrange(frames, np.ones(400), random)
    written, kinds = [], set()
    for example in map(epoch.example, range(len(epoch.frames))):
        batch = make_batch([torch.zeros(1, 80)], [example.target])
        assert batch.inputs.shape[1] <= 448 and example.frames <= 3000
        learned = batch.targets[batch.targets != NO_TARGET].tolist()
        names = list(map(vocabulary.id_to_token, learned))
        assert example.target.tokens.count(vocabulary.token_to_id("<|startoftranscript|>")) == 1
        assert names[:2] == [["<|de|>", "<|fr|>"][example.placements[0].row % 2], "<|transcribe|>"]
        assert names[-1] == "<|endoftext|>"

        whole = [r for r in example.placements if r.start + r.frames <= example.frames]
        said = list(map(int, re.findall(r"row(\d+)", vocabulary.decode(learned))))
        assert said == [each.row for each in whole]
        written += said
        times = [float(name[2:-2]) for name in names if re.fullmatch(r"<\|[\d.]+\|>", name)]
        if times:
            edges = [
                edge / 100 for r in example.placements for edge in (r.start, r.start + r.frames)
            ]
            assert times == pytest.approx([edge for edge in edges if edge <= 30], abs=0.011)
        assert bool(times) != (names[2] == "<|notimestamps|>")
        given = list(map(vocabulary.id_to_token, example.target.tokens[: example.target.given]))
        if given[0] == "<|startofprev|>":
            assert re.fullmatch(r"<\|[\d.]+\|>", given[-2])
            kinds.add("after timed text")
        kinds.add((bool(times), example.frames == 3000))
    assert sorted(written) == list(range(400))
    assert kinds == {(True, True), (False, True), (False, False), "after timed text"}


@pytest.mark.slow
def test_validation_scores_whisper_as_transcription_does(samples, tmp_path):
    """Silence draws invented words from one plain attempt, and none from transcription."""
    soundfile.write(tmp_path / "silence.wav", np.zeros(48000), 16000)
    silent = replace(samples[0], id=None, audio_filepath=str(tmp_path / "silence.wav"), text="a")
    valid = [samples[1], silent]
    settings = {"start_from": "tiny", "keep_decoder": True, "frozen_layers": 4, "epochs": 1}
    best = asr.train(samples[:1], tmp_path / "run", valid=valid, settings=settings)
    heard = asr.load(best, exact=True).transcribe_all([row.clip for row in valid])
    expected = asr.score([row.text for row in valid], [each.text for each in heard], "cer").rate
    assert json.loads((tmp_path / "run/log.jsonl").read_text())["valid_cer"] == expected
