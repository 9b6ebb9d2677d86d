"""ESPnet's side of benchmarks/training.py, which runs this file in ESPnet's own environment.

It leaves what `asr train` and `asr evaluate` leave: a row an epoch in OUTPUT/log.jsonl and, with
--decode, OUTPUT/hypotheses.jsonl. The same command run again resumes.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import espnet2.train.trainer
import kaldiio
import librosa
import numpy as np
import torch
import yaml
from espnet2.asr.frontend.default import DefaultFrontend
from espnet2.bin.asr_inference import Speech2Text
from espnet2.layers.utterance_mvn import utterance_mvn
from espnet2.tasks.asr import ASRTask
from espnet2.train.trainer import Trainer

SAMPLE_RATE = 16_000
MELS = 80
FRAMES_PER_SECOND = 100  # ESPnet's default of 125 would give it a quarter more work than we do.
SPEEDS = (0.9, 1.0, 1.1)
CTC_WEIGHT = 0.3
WARMUP_STEPS = 300

FRONT_END = DefaultFrontend(
    win_length=400, hop_length=SAMPLE_RATE // FRAMES_PER_SECOND, n_mels=MELS, frontend_conf=None
)


def main() -> None:
    options = parse_arguments()
    torch.set_num_threads(options.threads)
    train, valid = read_rows(options.train), read_rows(options.valid)
    dump(train, SPEEDS, options.output / "train")
    dump(valid, (1.0,), options.output / "valid")

    config = options.output / "train.yaml"
    config.write_text(yaml.safe_dump(model_config(options, train) | run_config(options, train)))
    ASRTask.trainer = timed_trainer(train, options.output / "log.jsonl")
    if options.bfloat16:
        espnet2.train.trainer.autocast = lambda *_, **__: torch.autocast("cpu", torch.bfloat16)
    ASRTask.main(cmd=["--config", str(config)])
    if options.decode:
        decode(valid, options.output)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "valid", "output"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in ("epochs", "threads", "batch-seconds"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--model", type=json.loads, required=True, help="our `model` table as JSON")
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--decode", action="store_true")
    return parser.parse_args()


def read_rows(manifest: Path) -> list[dict]:
    with manifest.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    return [row | {"audio_filepath": str(manifest.parent / row["audio_filepath"])} for row in rows]


def log_mel(row: dict, speed: float = 1.0) -> np.ndarray:
    """Audio resampled to a lower rate, and then taken for 16 kHz, plays faster."""
    samples, _ = librosa.load(
        row["audio_filepath"],
        sr=round(SAMPLE_RATE / speed),
        offset=row.get("offset", 0.0),
        duration=row["duration"],
    )
    return log_mel_of(samples)


@torch.no_grad()
def log_mel_of(samples: np.ndarray) -> np.ndarray:
    frames, _ = FRONT_END(torch.from_numpy(samples)[None], torch.tensor([len(samples)]))
    # Normalized here because ESPnet's model masks first, which makes each mask a loud noise.
    frames, _ = utterance_mvn(frames, norm_vars=True)
    return frames[0].numpy()


def dump(rows: list[dict], speeds: tuple[float, ...], folder: Path) -> None:
    """A recipe's stages before training: a copy at each speed, its features and their shapes."""
    if (folder / "shape").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    texts, shapes = [], []
    with kaldiio.WriteHelper(f"ark,scp:{folder}/feats.ark,{folder}/feats.scp") as features:
        for index, row in enumerate(rows):
            for speed in speeds:
                key = f"{index}-{speed}"
                features[key] = frames = log_mel(row, speed)
                texts.append(f"{key} {row['text']}\n")
                shapes.append(f"{key} {len(frames)},{MELS}\n")
    (folder / "text").write_text("".join(texts), encoding="utf-8")
    (folder / "shape").write_text("".join(shapes))


def model_config(options: argparse.Namespace, train: list[dict]) -> dict:
    model = options.model
    characters = sorted({character for row in train for character in row["text"]} - {" "})
    block = {
        "attention_heads": model["heads"],
        "linear_units": model["feed_forward"],
        "dropout_rate": 0.1,
    }
    encoder = block | {"output_size": model["width"], "num_blocks": model["encoder_layers"]}
    if model["encoder"] == "conformer":
        # The cheapest Conformer, and the same block as ours.
        encoder |= {
            "macaron_style": False,
            "cnn_module_kernel": 15,
            "pos_enc_layer_type": "abs_pos",
            "selfattention_layer_type": "selfattn",
        }
    return {
        "token_type": "char",
        "token_list": ["<blank>", "<unk>", "<space>", *characters, "<sos/eos>"],
        "input_size": MELS,
        "normalize": None,
        "specaug": "specaug",
        # Light masks, as even these delay the point where its CTC head starts to learn.
        "specaug_conf": {
            "apply_time_warp": False,
            "freq_mask_width_range": [0, 10],
            "time_mask_width_ratio_range": [0.0, 0.05],
        },
        "encoder": model["encoder"],
        "encoder_conf": encoder,
        "decoder": "transformer",
        "decoder_conf": block | {"num_blocks": model["decoder_layers"]},
        "model_conf": {"ctc_weight": CTC_WEIGHT, "lsm_weight": 0.1},
    }


def run_config(options: argparse.Namespace, train: list[dict]) -> dict:
    # ESPnet's own epoch is all three copies. Ours is the corpus once, so it gets as many steps.
    steps_per_epoch = round(sum(row["duration"] for row in train) / options.batch_seconds)
    steps = steps_per_epoch * options.epochs
    warmup = min(WARMUP_STEPS, steps / 4)
    config = {
        "output_dir": str(options.output / "model"),
        "resume": True,
        "max_epoch": options.epochs,
        "num_iters_per_epoch": steps_per_epoch,
        "batch_type": "length",
        "batch_bins": options.batch_seconds * FRAMES_PER_SECOND,
        "num_workers": 0,  # Dumped features load in no time; a worker would only take a core.
        "optim": "adamw",
        "optim_conf": {"betas": [0.9, 0.98], "weight_decay": 0.05, "fused": True},
        "scheduler": "piecewiselinearwarmuplr",
        "scheduler_conf": {
            "warmup_steps_list": [0, warmup, steps / 2, steps + 1],
            "warmup_lr_list": [0.0, options.learning_rate, options.learning_rate, 0.0],
        },
        "best_model_criterion": [["valid", "acc", "max"]],
        "keep_nbest_models": 2,
        "num_att_plot": 0,
        "use_matplotlib": False,
        "use_tensorboard": False,
    }
    for part in ("train", "valid"):
        folder = options.output / part
        config[f"{part}_shape_file"] = [str(folder / "shape")]
        config[f"{part}_data_path_and_name_and_type"] = [
            [str(folder / "feats.scp"), "speech", "kaldi_ark"],
            [str(folder / "text"), "text", "text"],
        ]
    return config


def timed_trainer(train: list[dict], log: Path) -> type[Trainer]:
    """ESPnet's trainer, logging each epoch's time and the unperturbed audio that it saw."""

    class TimedTrainer(Trainer):
        @classmethod
        def train_one_epoch(cls, *, iterator, reporter, **rest) -> bool:
            keys = []

            def batches() -> Iterator:
                for batch_keys, batch in iterator:
                    keys.extend(batch_keys)
                    yield batch_keys, batch

            start = time.perf_counter()
            failed = super().train_one_epoch(iterator=batches(), reporter=reporter, **rest)
            row = {
                "epoch": reporter.get_epoch(),
                "train_seconds": time.perf_counter() - start,
                "audio_seconds": sum(train[int(key.split("-")[0])]["duration"] for key in keys),
            }
            with log.open("a") as file:
                print(json.dumps(row), file=file)
            return failed

    return TimedTrainer


def recognizer(output: Path, beam_size: int) -> Speech2Text:
    files = output / "model" / "config.yaml", output / "model" / "valid.acc.ave.pth"
    return Speech2Text(*files, beam_size=beam_size, ctc_weight=CTC_WEIGHT)


def decode(valid: list[dict], output: Path) -> None:
    recognize = recognizer(output, beam_size=10)
    rows = [row | {"pred_text": recognize(log_mel(row))[0][0]} for row in valid]
    (output / "hypotheses.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
