"""Train on a small corpus with asr, and fine-tune wav2vec 2.0 in transformers for the same minutes.

asr           `asr train --from small`, with its defaults, and `asr evaluate`.
transformers  wav2vec2-base-960h under a new CTC head of the corpus's characters, as in that
              library's guide, and decoded greedily. A letter that English has, accents apart,
              starts with its published weights. For the CPU's sake the convolutions are frozen,
              batches are small and of like lengths, and the arithmetic is bfloat16 where there are
              instructions for it. The learning rate rises and falls with the clock.

Each side runs on the CPU, keeps the weights that are best on --valid, and is scored on --test by
asr's scorer. The peer's clock starts once its model and its audio are in memory.
"""

import argparse
import math
import random
import sys
import tempfile
import time
import unicodedata
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC, set_seed

import asr
from asr.audio import SAMPLE_RATE, read_audio
from asr.hardware import has_bfloat16
from asr.text.characters import CharacterTokenizer
from scripts.benchmarks.training import read_utterances
from scripts.measuring import print_table

PEER_MODEL = "facebook/wav2vec2-base-960h"
BATCH_SECONDS = 16  # In minutes, many small steps teach more than a few large ones.
PADDING_STEP = SAMPLE_RATE // 4  # A CPU compiles bfloat16 kernels for each new shape.
HEAD_RATE_FACTOR = 10  # The head has new characters to learn.
# As shares of the time
WARM_UP, DECAY_FROM, VALIDATIONS = 0.1, 0.4, (0.5, 0.7, 0.85, 1.0)
IGNORED_LABEL = -100


class Example(NamedTuple):
    samples: torch.Tensor
    text: str


class Peer:
    def __init__(self, train: Sequence[Example], learning_rate: float) -> None:
        self.train, self.learning_rate = train, learning_rate
        self.tokenizer = CharacterTokenizer.from_texts(example.text for example in train)
        self.model = Wav2Vec2ForCTC.from_pretrained(
            PEER_MODEL,
            pad_token_id=self.tokenizer.end,
            ctc_loss_reduction="mean",
            ctc_zero_infinity=True,
            apply_spec_augment=True,
            mask_time_prob=0.05,
            mask_time_min_masks=1,
        )
        self.model.config.vocab_size = len(self.tokenizer)
        self.model.lm_head = self._new_head(self.model.lm_head)
        torch.nn.init.uniform_(self.model.wav2vec2.masked_spec_embed)  # The checkpoint has none.
        self.model.freeze_feature_encoder()
        body = [weight for weight in self.model.wav2vec2.parameters() if weight.requires_grad]
        groups = [
            {"params": body, "factor": 1},
            {"params": self.model.lm_head.parameters(), "factor": HEAD_RATE_FACTOR},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        self.autocast = torch.autocast("cpu", enabled=has_bfloat16(torch.device("cpu")))

    def fit(self, valid: Sequence[Example], minutes: float) -> None:
        start, best, losses = time.monotonic(), (math.inf, {}), []
        batches = self._batches()
        for share in VALIDATIONS:
            self.model.train()
            while (progress := (time.monotonic() - start) / (60 * minutes)) < share:
                losses.append(self._step(next(batches), progress))
            rate = character_error_rate(valid, self.transcribe(valid))
            loss = np.mean(losses[-20:])
            print(f"step {len(losses)}: loss {loss:.2f}, CER {100 * rate:.2f}", file=sys.stderr)
            if rate <= best[0]:
                best = rate, deepcopy(self.model.state_dict())
        self.model.load_state_dict(best[1])

    @torch.inference_mode()
    def transcribe(self, examples: Sequence[Example]) -> list[str]:
        self.model.eval()
        with self.autocast:
            paths = [self.model(padded([example])).logits[0].argmax(1) for example in examples]
        merged = (path.unique_consecutive() for path in paths)
        return [self.tokenizer.decode(path[path != self.tokenizer.end].tolist()) for path in merged]

    @torch.no_grad()
    def _new_head(self, published: torch.nn.Linear) -> torch.nn.Linear:
        """From a random one it is still writing only blanks after ten minutes."""
        known = Wav2Vec2CTCTokenizer.from_pretrained(PEER_MODEL).get_vocab()
        known[" "] = known["|"]
        letters = (
            unicodedata.normalize("NFD", each.upper())[0] for each in self.tokenizer.characters
        )
        rows = torch.tensor([known["<pad>"], *(known.get(letter, -1) for letter in letters)])
        head = torch.nn.Linear(published.in_features, len(rows))
        head.weight[rows >= 0] = published.weight[rows[rows >= 0]]
        head.bias[rows >= 0] = published.bias[rows[rows >= 0]]
        return head

    def _step(self, batch: Sequence[Example], progress: float) -> float:
        rate = self.learning_rate * min(progress / WARM_UP, 1, (1 - progress) / (1 - DECAY_FROM))
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        texts = [torch.tensor(self.tokenizer.encode(example.text)).long() for example in batch]
        labels = pad_sequence(texts, batch_first=True, padding_value=IGNORED_LABEL)
        with self.autocast:
            # This model learned on zero padding, and is given no attention mask.
            loss = self.model(padded(batch), labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def _batches(self) -> Iterator[list[Example]]:
        """Without end. Lengths are jittered for the sort, so that each epoch's batches differ."""
        while True:
            batches: list[list[Example]] = [[]]
            for example in sorted(
                self.train, key=lambda e: len(e.samples) * random.uniform(1, 1.1)
            ):
                if len(batches[-1]) * len(example.samples) >= BATCH_SECONDS * SAMPLE_RATE:
                    batches.append([])
                batches[-1].append(example)
            yield from random.sample(batches, len(batches))


def padded(examples: Sequence[Example]) -> torch.Tensor:
    samples = pad_sequence([example.samples for example in examples], batch_first=True)
    return F.pad(samples, (0, -samples.shape[1] % PADDING_STEP))


def read_examples(manifest: Path) -> list[Example]:
    """With the samples normalized as the model's feature extractor does it."""
    rows = read_utterances(manifest)
    clips = (torch.from_numpy(read_audio(row.clip)) for row in rows)
    return [
        Example(F.layer_norm(clip, clip.shape, eps=1e-7), row.text)
        for clip, row in zip(clips, rows, strict=True)
    ]


def character_error_rate(rows: Sequence[Example | asr.Utterance], texts: Sequence[str]) -> float:
    return asr.score([row.text for row in rows], texts, metric="cer").rate


def run_transformers(options: argparse.Namespace) -> list[str]:
    set_seed(options.seed)
    train, valid, test = map(read_examples, (options.train, options.valid, options.test))
    peer = Peer(train, options.learning_rate)
    peer.fit(valid, options.minutes)
    return peer.transcribe(test)


def run_asr(options: argparse.Namespace) -> list[str]:
    settings = {"start_from": "small", "max_minutes": options.minutes, "seed": options.seed}
    hardware = {"device": "cpu", "threads": options.threads}
    with tempfile.TemporaryDirectory() as folder:
        model = asr.train(options.train, folder, valid=options.valid, settings=settings, **hardware)
        return [row["pred_text"] for row in asr.evaluate(model, options.test, **hardware).rows]


SIDES = {"asr": run_asr, "transformers": run_transformers}


def compare(options: argparse.Namespace) -> None:
    asr.tune_process(training=True, threads=options.threads)
    torch.set_num_threads(options.threads)
    test, rates, table = read_utterances(options.test), {}, []
    for side in [options.only] if options.only else SIDES:
        start = time.monotonic()
        rates[side] = character_error_rate(test, SIDES[side](options))
        minutes = f"{(time.monotonic() - start) / 60:.1f}"
        table.append(
            {"toolkit": side, "CER": f"{100 * rates[side]:.2f}", "minutes in all": minutes}
        )
    print(f"{len(test)} test utterances, {options.minutes:g} minutes, {options.threads} threads")
    print_table(table)
    if not options.only and rates["transformers"]:
        print(f"asr / transformers: {rates['asr'] / rates['transformers']:.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("--train", "--valid", "--test"):
        parser.add_argument(name, type=Path, required=True, help="a manifest")
    parser.add_argument("--minutes", type=float, required=True, help="of training, for each side")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--learning-rate", type=float, default=1e-4, help="the peer's, at its peak")
    parser.add_argument("--only", choices=SIDES)
    return parser.parse_args()


if __name__ == "__main__":
    compare(parse_arguments())
