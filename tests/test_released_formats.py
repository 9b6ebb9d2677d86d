"""Files as they were first released. Every later release must read them, so never remake them.

The checkpoint learned the first three of the samples by heart.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import asr
from asr.corpus.manifest import Utterance, read_manifest
from asr.families.characters.model import load_checkpoint

STORED = Path(__file__).resolve().parent / "stored"
CHECKPOINT, MANIFEST = STORED / "checkpoint-1", STORED / "manifest.jsonl"
TEXTS = [
    "The morning train was late again.",
    "Please leave the window open.",
    "She found a small key under the table.",
]


def test_the_manifest_means_what_it_did():
    rows, problems = read_manifest(MANIFEST)
    paths = [str(STORED / f"../../data/sample-0{number}.flac") for number in (1, 2, 3)]
    assert not problems
    assert [replace(row, origin="") for row in rows] == [
        Utterance(paths[0], TEXTS[0], "train", 0, 1.98, "ann", "en", "早班火車又誤點了。"),
        Utterance(paths[1], TEXTS[1]),
        Utterance(paths[2], TEXTS[2], "3"),
        Utterance(paths[2], "under the table.", offset=1.3, duration=1.1),
    ]


@pytest.mark.parametrize("search", [{}, {"ctc_weight": 0, "beam_size": 1}, {"ctc_weight": 1}])
def test_checkpoint_1_writes_the_manifests_text_with_either_head(search):
    clips = [row.clip for row in read_manifest(MANIFEST)[0][:3]]
    transcripts = asr.load(CHECKPOINT, exact=True).transcribe_all(clips, **search)
    assert [(each.text, each.language) for each in transcripts] == [(t, "en") for t in TEXTS]


@torch.inference_mode()
def test_checkpoint_1_computes_the_logits_that_it_did(clips):
    """Text that was learned by heart would survive a small change to the features or a layer."""
    model = load_checkpoint(CHECKPOINT)
    log_mel, lengths = model.front_end.extract([clips[3]])
    features = model.front_end.normalize(log_mel, lengths)
    tokens = torch.tensor([model.tokenizer.encode("The key")])
    decoder_logits, (ctc_logits, _), *_ = model.network(features, lengths, tokens)
    decoder_then, ctc_then = [0.573, 2.507, 1.198, -0.137], [10.087, -4.909, -9.201, -5.93]
    assert decoder_logits[0, -1, :4].tolist() == pytest.approx(decoder_then, abs=5e-3)
    assert ctc_logits[0, 40, :4].tolist() == pytest.approx(ctc_then, abs=5e-3)


STOPPED_SETTINGS = {
    "model": {
        **{"width": 8, "heads": 1, "feed_forward": 8, "encoder_layers": 1, "decoder_layers": 1},
        **{"subsampling_channels": 2, "kernel_size": 3, "encoder": "convolution"},
    },
    "features": {"mels": 16},
    "optimizer": {"kind": "adamw"},
    **{"epochs": 4, "batch_seconds": 10, "mixed_precision": False, "keep_checkpoints": 1},
}


def test_stopped_run_1_resumes_to_the_weights_that_its_release_ended_with(manifest, tmp_path):
    """It was stopped after 8 of its 12 steps, within an epoch."""
    run = shutil.copytree(STORED / "stopped-run-1", tmp_path / "run")
    log = (run / "log.jsonl").read_text()
    asr.train(manifest, run, settings=STOPPED_SETTINGS, device="cpu")
    assert (run / "log.jsonl").read_text().startswith(log)
    [last] = (run / "checkpoints").iterdir()
    expected = load_file(STORED / "stopped-run-1-final.safetensors")
    weights = load_file(last / "model.safetensors")
    # Another processor rounds otherwise, and Adam makes a whole step of a gradient that is only
    # rounding, as that of a key's bias is. So the typical weight is compared, not the worst.
    differences = torch.cat([(weights[name] - expected[name]).flatten() for name in expected])
    assert differences.abs().quantile(0.95) < 1e-6


def test_a_setting_that_is_newer_than_a_stopped_run_counts_as_its_default(manifest, tmp_path):
    run = shutil.copytree(STORED / "stopped-run-1", tmp_path / "run")
    with safe_open(run / "state.safetensors", "pt") as file:
        saved = json.loads(file.metadata()["run"])
    del saved["config"]["label_smoothing"]
    state = {name: each.clone() for name, each in load_file(run / "state.safetensors").items()}
    save_file(state, run / "state.safetensors", {"run": json.dumps(saved)})
    with pytest.raises(asr.AsrError, match=r"holds a run with label_smoothing = 0\.1"):
        asr.train(manifest, run, settings={**STOPPED_SETTINGS, "label_smoothing": 0.2})
    asr.train(manifest, run, settings=STOPPED_SETTINGS)
