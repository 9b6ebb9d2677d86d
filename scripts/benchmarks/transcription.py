"""Time asr beside OpenVINO GenAI, faster-whisper and ESPnet, and print one table.

In a row, every contender has the same samples, threads and search, and the same weights or, for
ESPnet, a model of the same size that was trained alike. The audio is dealt into three rounds, in
each of which the contenders take turns. Times and ratios are medians over the rounds, and error
rates are pooled over them. Warm rows are timed from samples to text, and cold rows from the start
of a process to its end, with whatever it keeps on disk already there.

`openvino` and `faster-whisper` have int8 weights. `openvino-static` has calibrated int8
activations in its encoder as well, which trades some accuracy for speed. peers/convert_whisper.py
says how to set up their environment, and makes their models. The character models are those that
`benchmarks/training.py accuracy` leaves.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median

import asr
from asr.corpus.manifest import read_manifest
from scripts import speech_sets
from scripts.measuring import print_table
from scripts.peers.contenders import OURS, Contender, add_peer_arguments
from scripts.speech_sets import Speech

ROUNDS = 3
LONG_SECONDS = 600
WARM_UP_SECONDS = 40


@dataclass(frozen=True)
class Work:
    name: str
    contenders: Sequence[Contender]
    rounds: Sequence[Sequence[Speech]]
    request: dict[str, object] = field(default_factory=dict)
    one_at_a_time: bool = False
    cold: bool = False
    metric: str = "wer"


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)  # One for each round
    texts: list[str] = field(default_factory=list)
    peak_megabytes: float = 0.0


def main() -> None:
    options = parse_arguments()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for work in plan(options, Path(folder)):
            if not options.only or any(part in work.name for part in options.only):
                results = measure_cold(work) if work.cold else measure_warm(work)
                rows += report(work, results)
                print(*rows[-len(results) :], sep="\n", file=sys.stderr)
    print_table(rows)


def plan(options: argparse.Namespace, folder: Path) -> Iterator[Work]:
    def whisper(size: str, *peers: str) -> list[Contender]:
        return [Contender.of(name, size, options, folder) for name in (OURS, *peers)]

    if run := options.character_run:
        rows, _ = read_manifest(run / "valid.jsonl")
        utterances = dealt([Speech.of(Path(row.audio_filepath), row.text) for row in rows])
        pair = [
            Contender(OURS, sys.executable, run / "asr", options.threads, folder),
            Contender("espnet", options.espnet_python, run / "espnet", options.threads, folder),
        ]
        yield Work("characters, beam 10", pair, utterances, {"beam_size": 10}, metric="cer")
        yield Work("characters, greedy", pair, utterances, metric="cer")

    clips = speech_sets.librispeech(options.corpora / "librispeech")
    recordings = speech_sets.subtitled(options.corpora / "long")
    recordings += speech_sets.joined_by(clips, LONG_SECONDS)
    long = dealt(recordings[:ROUNDS])
    five_seconds = dealt([clip for clip in clips if abs(clip.seconds - 5) < 0.5][:30])
    yield Work("base, clips", whisper("base", "openvino", "openvino-static"), dealt(clips[1::2]))
    yield Work("base, ten minutes", whisper("base", "openvino", "faster-whisper"), long)
    yield Work("small, clips", whisper("small", "openvino"), dealt(clips[1::3]))
    yield Work("small, ten minutes", whisper("small", "openvino"), long)
    yield Work("base, one 5 s clip", whisper("base", "openvino"), five_seconds, one_at_a_time=True)
    batched = whisper("base", "faster-whisper")
    yield Work("base, ten minutes, beam 5", batched, long, {"beam_size": 5})
    yield Work("base, ten minutes, word times", batched, long, {"word_timestamps": True})
    yield Work("base, ten minutes, cold", whisper("base", "openvino"), long, cold=True)
    one_clip = [share[:1] for share in five_seconds]
    bare = Contender("import torch", sys.executable, "", options.threads, folder)
    yield Work("base, one clip, cold", [*whisper("base", "openvino"), bare], one_clip, cold=True)


def dealt(clips: Sequence[Speech]) -> list[Sequence[Speech]]:
    return [clips[index::ROUNDS] for index in range(ROUNDS)]


def measure_warm(work: Work) -> list[Result]:
    has_many = len(work.rounds[0]) > 1 and not work.one_at_a_time
    asks, workers = [], []
    for contender in work.contenders:
        workers.append(contender.start(streams=contender.threads if has_many else 1))
        asks.append(partial(contender.ask, workers[-1], **work.request))
        samples = WARM_UP_SECONDS * 16_000
        asks[-1]([replace(clip, samples=clip.samples[:samples]) for clip in work.rounds[-1][:4]])
    results = [Result() for _ in work.contenders]
    for share in work.rounds:
        for ask, result in zip(asks, results, strict=True):
            answers = [ask([clip]) for clip in share] if work.one_at_a_time else [ask(share)]
            result.seconds.append(sum(seconds for seconds, _ in answers) / len(answers))
            result.texts += [text for _, texts in answers for text in texts]
    for worker, result in zip(workers, results, strict=True):
        result.peak_megabytes = worker.finish().peak_megabytes
    return results


def measure_cold(work: Work) -> list[Result]:
    results = [Result() for _ in work.contenders]
    for [clip] in work.rounds:
        for contender, result in zip(work.contenders, results, strict=True):
            wav = contender.wav(clip)
            # Ours is the command that people type. The peers have none, so theirs is the worker.
            if contender.name == OURS:
                process = contender.run(
                    *("-m", "asr", "transcribe", wav, "--model", contender.model),
                    *("--language", "en", "--threads", contender.threads, "--device", "cpu"),
                )
                result.texts.append(process.child.stdout.read())
            elif contender.model:
                process = contender.start()
                result.texts += contender.ask(process, [clip])[1]
            else:
                process = contender.run("-c", contender.name)
            cost = process.finish()
            result.seconds.append(cost.seconds)
            result.peak_megabytes = max(result.peak_megabytes, cost.peak_megabytes)
    return results


def report(work: Work, results: list[Result]) -> Iterator[dict[str, str]]:
    references = [clip.text for share in work.rounds for clip in share]
    normalize = "english" if work.metric == "wer" else "basic"
    for contender, result in zip(work.contenders, results, strict=True):
        ratios = (own / ours for own, ours in zip(result.seconds, results[0].seconds, strict=True))
        is_ours, rate = contender.name == OURS, ""
        if result.texts:
            errors = asr.score(references, result.texts, metric=work.metric, normalize=normalize)
            rate = f"{work.metric.upper()} {100 * errors.rate:.2f}"
        yield {
            "work": work.name if is_ours else "",
            "contender": contender.name,
            "seconds": f"{median(result.seconds):.3g}",
            "asr's lead": "" if is_ours else f"{median(ratios):.2f}x",
            "errors": rate,
            "peak MB": f"{result.peak_megabytes:.0f}",
        }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_peer_arguments(parser)
    parser.add_argument("--character-run", type=Path, help="holds asr/, espnet/ and valid.jsonl")
    parser.add_argument("--espnet-python", type=Path)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="rows with this in their name")
    return parser.parse_args()


if __name__ == "__main__":
    main()
