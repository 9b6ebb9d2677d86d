"""Files as they were first released. Every later release must read them, so never remake them.

The checkpoint learned the first three of the samples by heart.
"""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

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
    decoder_logits, (ctc_logits, _) = model.network(features, lengths, tokens)
    decoder_then, ctc_then = [0.573, 2.507, 1.198, -0.137], [10.087, -4.909, -9.201, -5.93]
    assert decoder_logits[0, -1, :4].tolist() == pytest.approx(decoder_then, abs=5e-3)
    assert ctc_logits[0, 40, :4].tolist() == pytest.approx(ctc_then, abs=5e-3)
