import json
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

import asr
from asr.cli.main import main
from asr.corpus.batching import Target, make_batch
from asr.corpus.manifest import write_manifest
from asr.training import loop
from asr.training.loss import ctc_loss
from asr.training.validation import Validation

TRANSLATIONS = ["火車又誤點", "請關窗戶", "她買了麵包", "明天會下雨"]


@pytest.fixture(scope="module")
def rows(samples):
    pairs = zip(samples, TRANSLATIONS, strict=False)
    return [replace(row, translation=translation) for row, translation in pairs]


def train(rows, folder, settings):
    write_manifest(folder / "rows.jsonl", rows)
    manifest = folder / "rows.jsonl"
    return asr.train(manifest, folder / "run", valid=manifest, settings=settings)


@pytest.mark.slow
def test_the_decoder_translates_while_the_ctc_head_learns_what_transcripts_there_are(
    rows, clips, tiny_settings, tmp_path
):
    rows = [*rows[:3], replace(rows[3], text=None)]
    best = train(rows, tmp_path, tiny_settings(task="translate", epochs=50, batch_seconds=5))
    results = asr.load(best).transcribe_all(clips[:4])
    assert [result.text for result in results] == TRANSLATIONS
    heard = [result.segments[0].transcript for result in results[:3]]
    assert asr.score([row.text for row in rows[:3]], heard, "cer").rate < 0.15

    arguments = ["evaluate", str(tmp_path / "rows.jsonl"), "--model", str(best), "--json"]
    scores = json.loads(CliRunner().invoke(main, arguments).stdout)
    assert {metric: round(scores[metric]["score"]) for metric in scores} == {
        "chrf": 100,
        "bleu": 100,
    }


@pytest.mark.slow
def test_without_transcripts_the_ctc_head_only_aids_training(rows, clips, tiny_settings, tmp_path):
    rows = [replace(row, text=None) for row in rows]
    with pytest.raises(asr.AsrError, match=r"rows\.jsonl: .*give --task translate"):
        train(rows, tmp_path, tiny_settings())
    best = train(rows, tmp_path, tiny_settings(task="translate", epochs=25, batch_seconds=5))
    recognizer = asr.load(best)
    assert recognizer.model.tokenizer.characters == sorted(set("".join(TRANSLATIONS)))
    [segment] = recognizer.transcribe(clips[1]).segments
    assert (segment.text, segment.transcript) == (TRANSLATIONS[1], None)
    with pytest.raises(asr.AsrError, match="cannot transcribe"):
        recognizer.transcribe(clips[1], task="transcribe")


@pytest.mark.parametrize(("metric", "epoch"), [(None, 2), ("bleu", 1)])
def test_the_best_translation_checkpoint_has_the_highest_score(
    rows, tiny_settings, tmp_path, monkeypatch, metric, epoch
):
    scores = iter([{"chrf": 20, "bleu": 9}, {"chrf": 30, "bleu": 8}, {"chrf": 25, "bleu": 7}])
    logged = ({f"valid_{name}": score for name, score in row.items()} for row in scores)
    monkeypatch.setattr(loop, "validate", lambda *_: Validation(next(logged), ("", "")))
    settings = tiny_settings(task="translate", epochs=3, keep_checkpoints=3, metric=metric)
    best = train(rows, tmp_path, settings)
    expected = tmp_path / f"run/checkpoints/epoch-000{epoch}/model.safetensors"
    assert (best / "model.safetensors").read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("labels", [[[1, 2], [], [3]], [[], [], []]])
def test_a_clip_without_a_transcript_teaches_the_ctc_head_nothing(labels):
    torch.manual_seed(0)
    batch = make_batch([torch.zeros(8, 80)] * 3, [Target([0, 0], own) for own in labels])
    logits = torch.randn(3, 10, 4, requires_grad=True)
    ctc_loss(logits, torch.tensor([10, 10, 10]), batch).backward()
    assert logits.grad.flatten(1).any(1).tolist() == list(map(bool, labels))
