import json
import shutil
from dataclasses import replace

import pytest

import asr
from asr.corpus.manifest import Utterance
from asr.corpus.texts import Text
from asr.families.loading import read_model
from asr.text.cleaning import CleaningRules, read_rules
from asr.training import search_tuning
from asr.training.config import TrainingConfig
from asr.training.data import Corpus
from asr.training.validation import Validation
from asr.transcription.options import resolve_options


@pytest.fixture
def tune(tiny_model, manifest, tiny_settings, tmp_path):
    """Runs the command of a finished run again, with the search to be tuned."""
    run = shutil.copytree(tiny_model.parent, tmp_path / "run")
    settings = tiny_settings(epochs=60, tune_search=True)
    return lambda **more: asr.train(manifest, run, valid=manifest, settings=settings, **more)


def judge_by(monkeypatch, error_rate):
    """Validation scores follow from the search's options."""
    monkeypatch.setattr(search_tuning, "generate", lambda _, options: options)
    monkeypatch.setattr(
        search_tuning,
        "judge",
        lambda options, *_: Validation({"valid_cer": error_rate(options)}, ("", "")),
    )


def test_text_joins_a_finished_model_with_no_training_and_travels_with_it(
    tune, tiny_model, samples, clips, tmp_path
):
    (tmp_path / "more.txt").write_text("The kettle is on.\n" * 3)
    without = read_model(tune()).language_model.perplexity(["The kettle is on."])
    moved = shutil.copytree(tune(text=tmp_path / "more.txt"), tmp_path / "moved")
    model = read_model(moved)
    assert model.language_model.perplexity(["The kettle is on."]) < without / 2
    assert resolve_options(model, {}).lm_weight > 0
    weights = "model.safetensors"
    assert (moved / weights).read_bytes() == (tiny_model / weights).read_bytes()
    assert asr.load(moved).transcribe(clips[0]).text == samples[0].text


def test_the_weights_are_those_that_validate_best(tune, monkeypatch):
    judge_by(monkeypatch, lambda o: 0.1 + abs(o.ctc_weight - 0.2) + abs(o.lm_weight - 0.7))
    search = json.loads((tune() / "config.json").read_text())["search"]
    assert (search["ctc_weight"], search["lm_weight"]) == (0.2, 0.7)


def test_an_ngram_that_only_harms_is_left_out(tune, monkeypatch):
    judge_by(monkeypatch, lambda options: 0.5 if options.lm_weight else 0.1)
    model = read_model(tune())
    assert model.language_model is None and resolve_options(model, {}).lm_weight == 0


def test_a_search_is_tuned_once(tune, monkeypatch):
    tune()
    monkeypatch.delattr(search_tuning, "tune")
    assert read_model(tune()).language_model is not None


def test_the_ngram_has_neither_validation_sentences_nor_pseudo_labels():
    rules = CleaningRules(lowercase=True)
    train, label, valid = (Utterance("", text, text_cleaning=rules) for text in ("a", "b", "c"))
    corpus = Corpus([train, label], [valid], [], is_split=False, pseudo_labelled=1)
    assert search_tuning.sentences(corpus, [Text("C"), Text("D")], TrainingConfig()) == ["a", "d"]


def test_cleaning_rules_reach_every_row_and_the_checkpoint(samples, tiny_settings, tmp_path):
    rules = CleaningRules(lowercase=True)
    rows = [replace(samples[0], text=samples[0].text.lower(), text_cleaning=rules), *samples[1:4]]
    best = asr.train(rows, tmp_path, settings=tiny_settings(epochs=1))
    assert read_rules(best) == rules
    assert not any(map(str.isupper, read_model(best).tokenizer.characters))
