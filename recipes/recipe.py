"""What every recipe does with its corpus: download, prepare, train and evaluate."""

import argparse
import csv
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

# A part is a folder that `asr prepare` can read, or rows with `audio` and `text` among their keys.
Part = Path | Sequence[Mapping[str, str]]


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
    arguments, training_options = parser(script, config, bool(download)).parse_known_args()
    try:
        corpus = arguments.corpus or download(arguments.output / "download")
        manifests = prepare(corpus, parts(corpus), arguments.output)
    except (OSError, tarfile.TarError) as error:
        sys.exit(f"Error: {error}")
    train_and_evaluate(manifests, arguments.output, [arguments.config, *training_options], metrics)


def parser(script: str, config: str, downloads: bool) -> argparse.ArgumentParser:
    """The options that every recipe has."""
    options = argparse.ArgumentParser(epilog="Other options go to `asr train`.", allow_abbrev=False)
    corpus_help = "the corpus (default: download it)" if downloads else "the corpus"
    options.add_argument("--corpus", type=Path, required=not downloads, help=corpus_help)
    options.add_argument("--config", type=Path, default=Path(script).with_name(config))
    options.add_argument("--output", type=Path, required=True, help="the folder for all results")
    return options


def train_and_evaluate(
    manifests: Mapping[str, Path],
    output: Path,
    training_options: Sequence[object],
    metrics: Sequence[str] = (),
) -> None:
    """Every manifest but train and valid is a test set."""
    tests = dict(manifests)
    data = ["--train", tests.pop("train"), "--valid", tests.pop("valid")]
    asr("train", *data, "--output", output, *training_options)
    scoring = ["--model", output / "model", "--json", *(f"--metric={name}" for name in metrics)]
    for name, manifest in tests.items():
        evaluation = asr("evaluate", manifest, *scoring, "--output", output / name)
        results = "results.json" if name == "test" else f"results.{name}.json"
        (output / results).write_bytes(evaluation.stdout)


def prepare(corpus: Path, parts: Mapping[str, Part], output: Path) -> dict[str, Path]:
    """Write the manifest of each part that does not have one yet."""
    manifests = {name: output / f"{name}.jsonl" for name in parts}
    for name, part in parts.items():
        manifest = manifests[name]
        if manifest.exists():
            continue
        if not part:
            sys.exit(f"Error: {corpus}: has no {name} utterances; check --corpus")
        if isinstance(part, Path):
            source = [part]
        else:
            source = [_write_table(output / "tables" / f"{name}.csv", part), "--audio-dir", corpus]
        held_out = [] if name == "train" else ["--held-out-from", manifests["train"]]
        status = asr("prepare", *source, "--output", manifest, *held_out, check=False).returncode
        # Training can do without a few bad rows. A score has to cover the whole of its set.
        if status and not (name == "train" and manifest.exists()):
            manifest.unlink(missing_ok=True)
            sys.exit(status)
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
    """Write a tar archive's files as plain files, and none outside the folder.

    tarfile's own filters came in Python 3.11.4, which is later than Debian 12's.
    """
    folder = folder.resolve()
    with tarfile.open(archive) as members:
        for member in members:
            path = (folder / member.name).resolve()
            if not path.is_relative_to(folder):
                raise tarfile.TarError(f"{archive}: {member.name} would be outside {folder}")
            try:
                content = members.extractfile(member)  # Of a link, that of the member it names
            except KeyError as error:
                raise tarfile.TarError(f"{archive}: {member.name} links to no member") from error
            if content:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)


def _write_table(path: Path, rows: Sequence[Mapping[str, str]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def asr(*arguments: object, check: bool = True) -> subprocess.CompletedProcess[bytes]:
    """Run the command and show what it prints. With `check`, its failure ends the recipe."""
    command = [sys.executable, "-m", "asr", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        # Training saves before it stops, so wait for it. Ctrl-C reaches it from the terminal.
        on_interrupt = signal.signal(signal.SIGINT, lambda *_: None)
        on_terminate = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        printed, _ = process.communicate()
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGTERM, on_terminate)
    sys.stdout.buffer.write(printed)
    sys.stdout.flush()
    if check and process.returncode:
        sys.exit(process.returncode)
    return subprocess.CompletedProcess(command, process.returncode, printed)
