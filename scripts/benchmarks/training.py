"""Train the same joint CTC/attention model with asr and with ESPnet, and compare them.

throughput  Seconds of unperturbed audio trained on per second of wall time, with data loading
            and augmentation counted, and start-up, validation and saving left out. Each side
            computes its features once and keeps them on disk: ESPnet in a dump before training,
            asr in its cache. That and each side's first epoch are left out of the rate, and
            counted in the time of the whole command. Every run starts from an empty folder.
accuracy    Validation CER after the same number of epochs, by each toolkit's joint beam search.
            Each side resumes from --output, so they can be run apart with --only.
convergence The whole command's time to ESPnet's best validation CER. ESPnet trains with each of
            --espnet-settings, and the run with the lowest CER sets the mark. asr, with its
            defaults, trains afresh for ever more epochs until it is as good. Finished runs are
            kept in --output. Times are CPU seconds, so give it one thread.

The front ends differ. ESPnet's two subsampling convolutions are as wide as the model, which it
has no setting for, and ours have 32 channels. Both read 100 frames of 80 mels a second. ESPnet
dumps the audio at three speeds, as its recipes do, and we stretch the cached frames as we go.

ESPnet needs an environment of its own, whose interpreter is --espnet-python:

    pip install espnet==202511 matplotlib typeguard==4.4.2
    pip install torch==2.14.1 torchaudio
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import asr
from asr.audio import SAMPLE_RATE, read_audio
from asr.corpus.manifest import Utterance, read_manifest, write_manifest
from scripts.measuring import Cost, Process, print_table

# Our defaults, and the optimizer and learning rate that ESPnet has.
OUR_SETTINGS = {"asr": [], "asr-adamw": ["optimizer.kind=adamw", "optimizer.learning_rate=0.001"]}
SIDES = (*OUR_SETTINGS, "espnet")
SHAPE = {"width": 144, "heads": 4, "feed_forward": 576, "encoder_layers": 6, "decoder_layers": 3}
BATCH_SECONDS = 60
ESPNET_LEARNING_RATE = 0.001
OUR_EPOCHS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
# Validation is not timed, so a throughput run does next to none.
THROUGHPUT_VALID_ROWS = 4


@dataclass(frozen=True)
class Run:
    """One side's training, on the manifests in `folder`."""

    side: str
    folder: Path
    options: argparse.Namespace
    epochs: int
    batch_seconds: int | None = BATCH_SECONDS  # None is our default.
    espnet_learning_rate: float = ESPNET_LEARNING_RATE
    name: str = ""

    @property
    def output(self) -> Path:
        return self.folder / (self.name or self.side)

    def train(self) -> Cost:
        return self._execute(self._training_command())

    def decode(self) -> None:
        if self.side == "espnet":
            self._execute([*self._training_command(), "--decode"])
            return
        self._execute(
            [
                *(sys.executable, "-m", "asr", "evaluate", self.folder / "valid.jsonl"),
                *("--model", self.output / "model", "--output", self.output, "--overwrite"),
                *("--beam-size", 10, "--device", "cpu", "--threads", self.options.threads),
            ]
        )

    def error_rate(self) -> float:
        rows = self.rows("hypotheses.jsonl")
        references, hypotheses = ([row[key] for row in rows] for key in ("text", "pred_text"))
        return 100 * asr.score(references, hypotheses, metric="cer", normalize="none").rate

    def rows(self, name: str) -> list[dict]:
        with (self.output / name).open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    def _training_command(self) -> list[object]:
        options = self.options
        model = SHAPE | {"encoder": options.encoder}
        if self.side in OUR_SETTINGS:
            command = [sys.executable, "-m", "asr", "train", "--device", "cpu"]
            command += [f"--set=model.{key}={value}" for key, value in model.items()]
            command += [f"--set=batch_seconds={self.batch_seconds}"] * bool(self.batch_seconds)
            command += [f"--set={setting}" for setting in OUR_SETTINGS[self.side]]
        else:
            command = [options.espnet_python, "-m", "scripts.peers.train_espnet"]
            command += ["--model", json.dumps(model), "--batch-seconds", self.batch_seconds]
            command += ["--learning-rate", self.espnet_learning_rate]
            command += ["--bfloat16"] if options.espnet_bfloat16 else []
        return [
            *command,
            *("--train", self.folder / "train.jsonl", "--valid", self.folder / "valid.jsonl"),
            *("--output", self.output, "--epochs", self.epochs, "--threads", options.threads),
        ]

    def _execute(self, command: Sequence[object]) -> Cost:
        return Process(command, self.folder / f"{self.side}.txt").finish()


def compare_throughput(options: argparse.Namespace) -> None:
    if options.epochs < 2:
        sys.exit("--epochs must be 2 or more, as the first is not timed")
    train = read_utterances(options.train)[:: options.every]
    valid = read_utterances(options.valid)[:THROUGHPUT_VALID_ROWS]
    rates = {side: [] for side in options.sides}
    costs = {side: [] for side in options.sides}
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as folder:
            write_manifests(Path(folder), train, valid)
            for side in options.sides:
                run = Run(side, Path(folder), options, options.epochs)
                costs[side].append(run.train())
                rates[side].append(audio_rate(run.rows("log.jsonl")[1:]))
                print(f"{side}: {rates[side][-1]:.1f} s of audio a second", file=sys.stderr)

    print(f"{len(train)} utterances, {options.epochs} epochs, {options.threads} threads")
    print_table(
        [
            {
                "toolkit": side,
                "audio s / s": f"{median(rates[side]):.0f}",
                "range": f"{min(rates[side]):.0f}-{max(rates[side]):.0f}",
                "whole command, s": f"{median(cost.seconds for cost in costs[side]):.0f}",
                "peak MB": f"{max(cost.peak_megabytes for cost in costs[side]):.0f}",
            }
            for side in options.sides
        ]
    )
    if options.sides == SIDES:
        for side in OUR_SETTINGS:
            print(f"{side} / espnet: {median(rates[side]) / median(rates['espnet']):.2f}x")


def compare_accuracy(options: argparse.Namespace) -> None:
    folder = options.output / f"accuracy-{options.encoder}"
    write_manifests(folder, read_utterances(options.train), read_utterances(options.valid))
    table = []
    for side in options.sides:
        run = Run(side, folder, options, options.epochs)
        if not (run.output / "hypotheses.jsonl").exists():
            run.train()
            run.decode()
        epochs = run.rows("log.jsonl")[-1]["epoch"]
        table.append({"toolkit": side, "epochs": str(epochs), "CER": f"{run.error_rate():.2f}"})
    print_table(table)


def compare_convergence(options: argparse.Namespace) -> None:
    folder, table = options.output / f"convergence-{options.encoder}", []
    write_manifests(folder, read_utterances(options.train), read_utterances(options.valid))

    def error_rate_and_seconds(run: Run) -> tuple[float, float]:
        if not (kept := folder / f"{run.name}.seconds").exists():
            shutil.rmtree(run.output, ignore_errors=True)  # A resumed run would seem quick.
            seconds = run.train().cpu_seconds
            run.decode()
            kept.write_text(str(seconds))
        rate, seconds = run.error_rate(), float(kept.read_text())
        table.append({"run": run.name, "CER": f"{rate:.2f}", "CPU seconds": f"{seconds:.0f}"})
        return rate, seconds

    theirs = []
    for settings in options.espnet_settings:
        epochs, batch, rate = settings.split(",")
        name = f"espnet-{epochs}-{batch}-{rate}"
        run = Run("espnet", folder, options, int(epochs), int(batch), float(rate), name)
        theirs.append(error_rate_and_seconds(run))
    mark, their_seconds = min(theirs)
    for epochs in options.our_epochs if "asr" in options.sides else ():
        run = Run("asr", folder, options, epochs, None, name=f"asr-{epochs}")
        rate, seconds = error_rate_and_seconds(run)
        if rate <= mark:
            print(f"asr reaches ESPnet's best CER {their_seconds / seconds:.1f} times as soon")
            break
    print_table(table)


def audio_rate(epochs: list[dict]) -> float:
    audio_seconds = sum(epoch["audio_seconds"] for epoch in epochs)
    return audio_seconds / sum(epoch["train_seconds"] for epoch in epochs)


def read_utterances(manifest: Path) -> list[Utterance]:
    utterances, problems = read_manifest(manifest)
    if problems:
        sys.exit(str(problems[0]))
    return utterances


def write_manifests(folder: Path, train: list[Utterance], valid: list[Utterance]) -> None:
    """The copies that both sides read, with every duration filled in."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, utterances in (("train", train), ("valid", valid)):
        write_manifest(folder / f"{name}.jsonl", map(with_duration, utterances))


def with_duration(utterance: Utterance) -> Utterance:
    duration = utterance.duration or len(read_audio(utterance.clip)) / SAMPLE_RATE
    return replace(utterance, duration=duration)


def parse_arguments() -> argparse.Namespace:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--train", type=Path, required=True, help="a manifest")
    shared.add_argument("--valid", type=Path, required=True, help="a manifest")
    shared.add_argument("--espnet-python", type=Path, required=True)
    shared.add_argument("--encoder", choices=("conformer", "transformer"), default="conformer")
    shared.add_argument("--threads", type=int, default=2)
    shared.add_argument("--only", choices=SIDES)
    shared.add_argument(
        "--espnet-bfloat16",
        action="store_true",
        help="patch mixed precision into ESPnet, which itself has it only on CUDA",
    )

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_subparsers(required=True)
    throughput = modes.add_parser("throughput", parents=[shared])
    throughput.add_argument("--every", type=int, default=8, metavar="N", help="use every Nth row")
    throughput.add_argument("--epochs", type=int, default=3)
    throughput.add_argument("--repeats", type=int, default=3)
    throughput.set_defaults(compare=compare_throughput)
    accuracy = modes.add_parser("accuracy", parents=[shared])
    accuracy.add_argument("--output", type=Path, required=True)
    accuracy.add_argument("--epochs", type=int, default=10)
    accuracy.set_defaults(compare=compare_accuracy)
    convergence = modes.add_parser("convergence", parents=[shared])
    convergence.add_argument("--output", type=Path, required=True)
    convergence.add_argument(
        "--espnet-settings", nargs="+", required=True, metavar="EPOCHS,BATCH_SECONDS,RATE"
    )
    convergence.add_argument("--our-epochs", nargs="+", type=int, default=OUR_EPOCHS)
    convergence.set_defaults(compare=compare_convergence)

    options = parser.parse_args()
    options.sides = (options.only,) if options.only else SIDES
    return options


if __name__ == "__main__":
    arguments = parse_arguments()
    arguments.compare(arguments)
