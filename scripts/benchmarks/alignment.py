"""Word times on Griko, from `asr align` and from the Montreal Forced Aligner.

CORPUS has `wavs`, `transcriptions` and `wav2gr`, the word times, from the Griko corpus of Boito et
al. (SLTU 2018). Each side is given all of the recordings and transcripts, and none of the times.

asr  `asr prepare` and `asr align`, with their defaults.
mfa  `mfa train`, with its default stages or, with --monophones, only the first. Its dictionary
     spells each word by its letters, without case or accents. Speakers are not named, and it does
     better with one for each utterance than with one for all. It is given WAV files, which are
     made before its clock starts.

In order of their numbers, every other utterance from the first is for tuning, and the rest are for
reporting. Each side has one thread, and is timed from start to exit with its child processes.

With --wrong-texts, every other pair of the half's utterances, in order of length, swap their texts.
It then counts the rows that asr flags, and times nothing.
"""

import argparse
import csv
import os
import resource
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

import asr
from asr.alignment.text import folded
from asr.audio import SAMPLE_RATE, read_audio
from asr.batch import fit_list
from asr.corpus.annotations import read_annotations
from asr.corpus.manifest import write_manifest
from scripts.measuring import Process, print_table

HALVES = {"tuning": slice(0, None, 2), "reporting": slice(1, None, 2)}
TOLERANCES_MS = (20, 50, 100)


def asr_commands(corpus: Path, model: str, folder: Path) -> list[list[object]]:
    program, manifest = [sys.executable, "-m", "asr"], folder / "corpus.jsonl"
    outputs = ["--output-format", "textgrid", "--output-dir", folder / "aligned"]
    return [
        [*program, "prepare", corpus, "--output", manifest, "--threads", 1],
        [*program, "align", manifest, "--model", model, *outputs, "--threads", 1],
    ]


def mfa_commands(
    corpus: Path, program: Path, folder: Path, *, monophones: bool
) -> list[list[object]]:
    (copies := folder / "corpus").mkdir()
    vocabulary = set()
    for audio in (corpus / "wavs").iterdir():
        text = (corpus / "transcriptions" / f"{audio.stem}.words").read_text(encoding="utf-8")
        words = ["".join(filter(str.isalpha, folded(word))) for word in text.split()]
        vocabulary.update(filter(None, words))
        (copies / f"{audio.stem}.lab").write_text(" ".join(words), encoding="utf-8")
        soundfile.write(copies / f"{audio.stem}.wav", read_audio(audio), SAMPLE_RATE)
    dictionary = folder / "letters.dict"
    lines = (f"{word}\t{' '.join(word)}\n" for word in sorted(vocabulary))
    dictionary.write_text("".join(lines), encoding="utf-8")
    settings = [f"PATH={program.parent}:{os.environ['PATH']}", f"MFA_ROOT_DIR={folder / 'work'}"]
    train = ["env", "-u", "PYTHONPATH", *settings, program, "train", copies, dictionary]
    train += ["--speaker_characters", 3]  # All of a file's name
    if monophones:
        (config := folder / "stages.yaml").write_text("training:\n  - monophone: {}\n")
        train += ["--config_path", config]
    return [[*train, folder / "model.zip", "--output_directory", folder / "aligned", "-j", 1]]


def timed(commands: Sequence[Sequence[object]], folder: Path) -> dict[str, str]:
    before = cpu_seconds()
    wall = sum(Process(command, folder / "console.txt").finish().seconds for command in commands)
    return {"CPU s": f"{cpu_seconds() - before:.0f}", "wall s": f"{wall:.0f}"}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def edge_errors(reference: Path, aligned: Path) -> NDArray[np.float64]:
    """In milliseconds, for each start and end. Those of a file that was not aligned are endless."""
    lines = filter(str.strip, reference.read_text(encoding="utf-8").splitlines())
    true = 10 * np.array([line.split()[-2:] for line in lines], float)
    if not aligned.exists():
        return np.full(true.size, np.inf)
    [tier] = read_annotations(aligned).choose(["words"])
    found = 1000 * np.array([(word.start, word.end) for word in tier.filled])
    if found.shape != true.shape:
        sys.exit(f"{aligned} has {len(found)} words, and {reference} has {len(true)}")
    return np.abs(found.round() - true).flatten()


def accuracy(references: Sequence[Path], folder: Path) -> dict[str, str]:
    by_file = [edge_errors(path, folder / f"{path.stem}.TextGrid") for path in references]
    errors = np.concatenate(by_file)
    return {
        "aligned": f"{sum(np.isfinite(each).all() for each in by_file)} of {len(by_file)}",
        "edges": str(len(errors)),
        **{f"within {most} ms": f"{np.mean(errors <= most):.1%}" for most in TOLERANCES_MS},
        "median ms": f"{np.median(errors):.0f}",
    }


def compare(options: argparse.Namespace, work: Path) -> None:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    everything = sorted((options.corpus / "wav2gr").glob("*.words"), key=lambda p: int(p.stem))
    sides = [(f"asr, {model}", asr_commands, model) for model in options.model]
    if options.mfa:
        peer = partial(mfa_commands, monophones=options.monophones)
        sides.append(("mfa", peer, options.mfa.resolve()))
    table = []
    for name, commands, argument in sides:
        folder = Path(tempfile.mkdtemp(prefix=f"{Path(argument).name}-", dir=work))
        cost = timed(commands(options.corpus, argument, folder), folder)
        scores = accuracy(everything[HALVES[options.half]], folder / "aligned")
        table.append({"aligner": name, **scores, **cost})
    print_table(table)


def count_flagged(options: argparse.Namespace, work: Path) -> None:
    prepared = asr.prepare(options.corpus, work / "right.jsonl").utterances
    rows = {row.id: row for row in sorted(prepared, key=lambda row: int(row.id))}
    half = sorted(list(rows.values())[HALVES[options.half]], key=lambda row: len(row.text))
    for one, other in zip(half[::4], half[1::4], strict=False):
        rows[one.id], rows[other.id] = replace(one, text=other.text), replace(other, text=one.text)
    wrong = {row.id for row in half if rows[row.id].text != row.text}
    right = {row.id for row in half} - wrong
    write_manifest(manifest := work / "wrong.jsonl", rows.values())
    table = []
    for model in options.model:
        asr.align_corpus(model, manifest, folder := work / Path(model).name, threads=1)
        with (folder / fit_list.NAME).open(encoding="utf-8") as file:
            lines = list(csv.DictReader(file, delimiter="\t"))
        flagged = {line["output"] for line in lines if line["match"] != "matched"}
        table.append(
            {
                "model": model,
                "wrong rows flagged": f"{len(wrong & flagged)} of {len(wrong)}",
                "right rows flagged": f"{len(right & flagged)} of {len(right)}",
            }
        )
    print_table(table)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", nargs="*", default=["small"], help="for asr")
    parser.add_argument("--mfa", type=Path, help="the program, in its conda environment")
    parser.add_argument("--monophones", action="store_true")
    parser.add_argument("--half", choices=HALVES, default="reporting")
    parser.add_argument("--wrong-texts", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave each side's files")
    options = parser.parse_args()
    if not (options.model or options.mfa):
        parser.error("give a --model or --mfa")
    with tempfile.TemporaryDirectory() as folder:
        run = count_flagged if options.wrong_texts else compare
        run(options, (options.keep or Path(folder)).resolve())


if __name__ == "__main__":
    main()
