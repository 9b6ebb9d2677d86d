"""What every recipe does with its corpus: download, prepare, train and evaluate."""

import argparse
import csv
import json
import logging
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import asr

# A part is a folder that `asr.prepare` can read, or rows with `audio` and `text` among their keys.
Part = Path | Sequence[Mapping[str, str]]

# The settings that `asr train` has a flag for
SETTING_FLAGS = {
    "--task": {"choices": ["transcribe", "translate"]},
    "--from": {"dest": "start_from", "metavar": "MODEL"},
    "--teacher": {"metavar": "MODEL"},
    "--keep-decoder": {"action": "store_true", "default": None},
    "--streaming": {"dest": "model.streaming", "action": "store_true", "default": None},
    "--frozen-layers": {"type": int},
    "--language": {},
    "--epochs": {"type": int},
    "--max-minutes": {"type": float},
}


def run(
    script: str,
    download: Callable[[Path], Path] | None,
    parts: Callable[[Path], Mapping[str, Part]],
    config: str = "asr.toml",
    metrics: Sequence[str] = (),
) -> None:
    """Run the recipe whose run.py is `script`. Run again, it carries on where it stopped.

    `download` fills a folder and returns the corpus in it, if there is one to download. `parts`
    divides a corpus into train, valid and test, in that order, and any further test sets.
    Without `metrics`, they are scored by those usual for the model's task.
    """
    arguments = parser(script, config, bool(download)).parse_args()
    with reporting():
        settings = training_settings(arguments)
        corpus = arguments.corpus or download(arguments.output / "download")
        manifests = prepare(corpus, parts(corpus), arguments.output)
        train_and_evaluate(manifests, settings, arguments, metrics)


def parser(script: str, config: str, downloads: bool) -> argparse.ArgumentParser:
    """The options that every recipe has."""
    options = argparse.ArgumentParser(allow_abbrev=False)
    corpus_help = "the corpus (default: download it)" if downloads else "the corpus"
    options.add_argument("--corpus", type=Path, required=not downloads, help=corpus_help)
    options.add_argument("--config", type=Path, default=Path(script).with_name(config))
    options.add_argument("--output", type=Path, required=True, help="the folder for all results")
    training = options.add_argument_group("as in `asr train`")
    keys = [training.add_argument(flag, **how).dest for flag, how in SETTING_FLAGS.items()]
    options.set_defaults(setting_keys=keys)
    training.add_argument("--text", action="append", default=[], type=Path)
    training.add_argument("--untranscribed", action="append", default=[], type=Path)
    training.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    training.add_argument("--device")
    training.add_argument("--threads", type=int)
    return options


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's messages, and a mistake without a traceback."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("asr").setLevel(logging.INFO)
    try:
        yield
    except (asr.AsrError, OSError, tarfile.TarError) as error:
        sys.exit(f"Error: {error}")


def training_settings(arguments: argparse.Namespace) -> dict[str, object]:
    flags = {key: getattr(arguments, key) for key in arguments.setting_keys}
    given = {key: value for key, value in flags.items() if value is not None}
    return asr.read_settings(arguments.config, arguments.set) | given


def train_and_evaluate(
    manifests: Mapping[str, Path],
    settings: Mapping[str, object],
    arguments: argparse.Namespace,
    metrics: Sequence[str] = (),
) -> None:
    """Every manifest but train and valid is a test set."""
    tests, output, device = dict(manifests), arguments.output, arguments.device
    asr.tune_process(training=True, threads=arguments.threads)
    train, valid = tests.pop("train"), tests.pop("valid")
    model = asr.train(
        train,
        output,
        valid=valid,
        text=arguments.text,
        untranscribed=arguments.untranscribed,
        settings=settings,
        device=device,
    )
    for name, manifest in tests.items():
        # Training for longer gives another model, whose results replace the last one's.
        evaluation = asr.evaluate(
            model, manifest, output / name, metrics=metrics, device=device, overwrite=True
        )
        print(f"{name}:\n{evaluation}")
        if evaluation.problems:
            sys.exit("\n".join(map(str, evaluation.problems)))
        results = "results.json" if name == "test" else f"results.{name}.json"
        (output / results).write_text(json.dumps(evaluation.to_json(), indent=2) + "\n")


def prepare(corpus: Path, parts: Mapping[str, Part], output: Path) -> dict[str, Path]:
    """Write the manifest of each part that does not have one yet."""
    manifests = {name: output / f"{name}.jsonl" for name in parts}
    for name, part in parts.items():
        manifest = manifests[name]
        if manifest.exists():
            continue
        if not part:
            sys.exit(f"Error: {corpus}: has no {name} utterances; check --corpus")
        is_folder = isinstance(part, Path)
        prepared = asr.prepare(
            part if is_folder else write_table(output / "tables" / f"{name}.csv", part),
            manifest,
            audio_dir=None if is_folder else corpus,
            held_out_from=() if name == "train" else manifests["train"],
            processes=True,
        )
        # Training can do without a few bad rows. A score has to cover the whole of its set.
        if prepared.problems and name != "train":
            manifest.unlink()
            sys.exit(f"Error: {corpus}: its {name} set has bad rows, which are listed above")
        print(prepared)
    return manifests


def fetch(url: str, folder: Path) -> None:
    """Download a tar archive and unpack it into a folder, unless an earlier run did."""
    done = folder / f".{url.rpartition('/')[2]}.unpacked"
    if done.exists():
        return
    print(f"Downloading {url}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        try:
            archive, _ = urllib.request.urlretrieve(url, Path(scratch, "archive"))
        except OSError as error:
            sys.exit(f"Error: {url}: {error}; download it another way and give --corpus")
        unpack(Path(archive), folder)
    done.touch()


def unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as members:
        members.extractall(folder, filter="data")


def write_table(path: Path, rows: Sequence[Mapping[str, str]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
