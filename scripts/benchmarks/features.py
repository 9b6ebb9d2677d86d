"""Time every feature through Python, the command line and the server, on two sizes of input.

Each cell is one run: its seconds, and the process's peak resident memory. A command's time includes
starting and loading the model. Python and the server are loaded and warm, and each is one process
throughout, so their memory includes whatever the rows above have left behind.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import psutil
import soundfile

import asr
from asr.audio import SAMPLE_RATE
from asr.formats import FORMATS
from scripts import speech_sets
from scripts.benchmarks.server_client import Server, form, serving
from scripts.measuring import Cost, MemoryWatch, Process, print_table
from scripts.speech_sets import Speech

GROWTH = 10  # From the small input to the large one
SCORED_LINES_PER_CLIP = 1000
EPOCHS = 2
RESPONSE_FORMATS = {"txt": "text", "json": "verbose_json", "srt": "srt", "vtt": "vtt"}
MEMORY_INTERVAL_SECONDS = 0.02

Costs = Iterator[tuple[str, Cost]]


@dataclass(frozen=True)
class Corpus:
    """The same speech in the forms that the features read. Their outputs go beside it."""

    folder: Path
    speech: Sequence[Speech]

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    @property
    def clips(self) -> list[Path]:
        return [self / "clips" / f"{clip.name}.flac" for clip in self.speech]

    @property
    def texts(self) -> list[str]:
        return [clip.text for clip in self.speech]

    def write(self) -> None:
        (self / "clips").mkdir(parents=True)
        rows = []
        for clip, path in zip(self.speech, self.clips, strict=True):
            soundfile.write(path, clip.samples, SAMPLE_RATE)
            path.with_suffix(".txt").write_text(clip.text)
            rows.append({"audio_filepath": str(path), "text": clip.text, "duration": clip.seconds})
        soundfile.write(self / "talk.flac", speech_sets.joined(self.speech).samples, SAMPLE_RATE)
        references = list(islice(cycle(self.texts), SCORED_LINES_PER_CLIP * len(self.speech)))
        for name, lines in {
            "clips.jsonl": map(json.dumps, rows),
            "talk.txt": self.texts,
            "references.txt": references,
            "hypotheses.txt": (line.replace(" THE ", " A ") for line in references),
        }.items():
            (self / name).write_text("".join(f"{line}\n" for line in lines))


def cost_of(work: Callable[[], object], process: psutil.Process) -> Cost:
    memory = MemoryWatch(process, MEMORY_INTERVAL_SECONDS)
    start = time.perf_counter()
    work()
    return Cost(time.perf_counter() - start, memory.stop())


def command_costs(corpus: Corpus, flags: Sequence[str], *, is_small: bool) -> Costs:
    talk, manifest, picture = corpus / "talk.flac", corpus / "clips.jsonl", corpus / "picture.png"
    transcribing = ["transcribe", talk, *flags]
    scoring = ["score", corpus / "references.txt", corpus / "hypotheses.txt"]
    training = ["--train", manifest, "--valid", manifest, "--epochs", EPOCHS]
    excerpt = ["--duration", 30 / GROWTH if is_small else 30]
    drawing = ["-o", picture, "--overwrite"]
    commands: dict[str, list[object]] = {
        **{f"transcribe to {name}": [*transcribing, "-f", name] for name in RESPONSE_FORMATS},
        "transcribe to all formats": [*transcribing, "-f", "all", "-o", corpus / "formats"],
        "transcribe clips": ["transcribe", corpus / "clips", *flags],
        "align": ["align", talk, corpus / "talk.txt", *flags],
        "align a corpus": ["align", manifest, "--output-dir", corpus / "aligned", *flags],
        "listen": ["listen", "-", *flags],
        "evaluate": ["evaluate", manifest, *flags],
        "score WER": [*scoring, "--metric=wer"],
        "score chrF": [*scoring, "--metric=chrf"],
        "score BLEU": [*scoring, "--metric=bleu"],
        "score with a report": [*scoring, "--report", corpus / "report.html"],
        "prepare": ["prepare", corpus / "clips", "--output", corpus / "prepared.jsonl"],
        "train": ["train", *training, "--output", corpus / "run"],
        "plot spectrogram": ["plot", "spectrogram", talk, *drawing, *flags],
        "plot attention": ["plot", "attention", talk, *excerpt, *drawing, *flags],
    }
    if is_small:
        commands["plot positions"] = ["plot", "positions", *drawing, flags[0]]
        commands["plot curves"] = ["plot", "curves", corpus / "run", *drawing]
        commands["--help"] = ["--help"]
    for feature, words in commands.items():
        command = Process([sys.executable, "-m", "asr", *words], corpus / "console.log")
        if feature == "listen":
            command.child.stdin.buffer.write(soundfile.read(talk, dtype="int16")[0].tobytes())
        yield feature, command.finish()


def server_costs(corpus: Corpus, server: Server) -> Costs:
    def post(paths: Sequence[Path], format: str) -> None:
        bodies = [form(path.read_bytes(), format) for path in paths]
        with ThreadPoolExecutor(16) as clients:
            for status, answer in clients.map(server.post, bodies):
                if status != 200:
                    sys.exit(f"The server answered {status}: {answer}")

    post(corpus.clips[:1], "text")
    for name, format in RESPONSE_FORMATS.items():
        work = partial(post, [corpus / "talk.flac"], format)
        yield f"transcribe to {name}", cost_of(work, server.process)
    yield "transcribe clips", cost_of(partial(post, corpus.clips, "text"), server.process)


def python_costs(corpus: Corpus, model: "asr.Recognizer") -> Costs:
    talk, manifest = corpus / "talk.flac", corpus / "clips.jsonl"
    pairs = [
        (corpus / name).read_text().splitlines() for name in ("references.txt", "hypotheses.txt")
    ]

    def transcribe(format: str) -> None:
        words = FORMATS[format].needs_words
        asr.render(model.transcribe(talk, language="en", word_timestamps=words), format, media=talk)

    def listen() -> None:
        live = model.listen(language="en")
        for block in soundfile.blocks(talk, SAMPLE_RATE // 10):
            live.feed(block)
        live.finish()

    calls: dict[str, Callable[[], object]] = {
        **{f"transcribe to {name}": partial(transcribe, name) for name in FORMATS},
        "transcribe clips": partial(model.transcribe_all, corpus.clips, language="en"),
        "align": partial(asr.align, model, talk, corpus / "talk.txt", language="en"),
        "listen": listen,
        "score WER": partial(asr.score, *pairs, "wer"),
        "score chrF": partial(asr.score, *pairs, "chrf"),
        "score BLEU": partial(asr.score, *pairs, "bleu"),
        "train": partial(
            asr.train, manifest, corpus / "second-run", valid=manifest, settings={"epochs": EPOCHS}
        ),
    }
    model.transcribe(corpus.clips[0], language="en")
    for feature, call in calls.items():
        yield feature, cost_of(call, psutil.Process())


def all_costs(corpora: dict[str, Corpus], model: str, folder: Path) -> Iterator[tuple[str, Costs]]:
    """Each column of the table, which is measured as it is read."""
    flags = [f"--model={model}", "--language=en"]
    for size, corpus in corpora.items():
        yield f"command, {size}", command_costs(corpus, flags, is_small=size == "small")
    with serving(flags, folder) as server:
        for size, corpus in corpora.items():
            yield f"server, {size}", server_costs(corpus, server)
    asr.tune_process()
    recognizer = asr.load(model)
    for size, corpus in corpora.items():
        yield f"Python, {size}", python_costs(corpus, recognizer)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("librispeech", type=Path, help="A folder of LibriSpeech, or a part of one.")
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--clips", type=int, default=2, help="In the small input.")
    options = parser.parse_args()

    speech = speech_sets.librispeech(options.librispeech, GROWTH * options.clips)
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    cells |= {f"transcribe to {name}": {} for name in FORMATS}  # These rows stay together.
    with tempfile.TemporaryDirectory() as name:
        sizes = {"small": speech[::GROWTH], "large": speech}
        corpora = {size: Corpus(Path(name, size), clips) for size, clips in sizes.items()}
        for size, corpus in corpora.items():
            corpus.write()
            count, seconds = len(corpus.speech), sum(clip.seconds for clip in corpus.speech)
            lines = SCORED_LINES_PER_CLIP * count
            print(f"{size}: {count} clips, {seconds:.0f} s in all, and {lines} lines to score")
        for column, costs in all_costs(corpora, options.model, Path(name)):
            for feature, cost in costs:
                cells[feature][column] = f"{cost.seconds:.2f} s, {cost.peak_megabytes:.0f} MB"
                print(f"{feature}, {column}: {cells[feature][column]}", file=sys.stderr)
    empty = {f"{way}, {size}": "" for way in ("Python", "command", "server") for size in sizes}
    print_table([{"feature": feature} | empty | row for feature, row in cells.items()])


if __name__ == "__main__":
    main()
