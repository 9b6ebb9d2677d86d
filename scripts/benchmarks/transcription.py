"""Time asr beside OpenVINO, faster-whisper, onnx-asr, transformers and ESPnet, and print one table.

In a row, every contender has the same samples, threads and search. A model's name means the same
weights or, for ESPnet, a model of the same size that was trained alike. The audio is dealt into
three rounds, in each of which the contenders take turns. Times and ratios are medians over the
rounds, and error rates are pooled over them. Warm rows are timed from samples to text, and cold
rows from the start of a process to its end, with whatever it keeps on disk already there.

`openvino`, `faster-whisper` and `onnx-asr` have int8 weights, and `transformers` has float32.
`openvino-static` has calibrated int8 activations in its encoder as well, which trades some accuracy
for speed. The converters in scripts/peers say how to set up their environment, and make their
models. The character models are those that the training benchmark's `accuracy` leaves.

Parakeet's share of the int8 rate is the time that its encoder's matrix products would take at the
processor's best rate, for all of the row's audio, over the time that was taken.
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import fmean, median

import asr
from asr.corpus.manifest import read_manifest
from asr.families.hub import BY_LANGUAGE
from scripts import speech_sets
from scripts.benchmarks import int8_rate
from scripts.measuring import Cost, print_table
from scripts.peers.contenders import OURS, PARAKEET, Contender, add_peer_arguments
from scripts.speech_sets import Speech

ROUNDS = 3
LONG_SECONDS = 600
WARM_UP_SAMPLES = 40 * 16_000
CHOOSING = "choosing a model"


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


@dataclass(frozen=True)
class Row:
    work: str
    contender: str
    model: str
    threads: int
    seconds: float
    times_real_time: float
    lead: float | None  # That of the work's first contender over this one
    metric: str
    error_rate: float | None
    peak_megabytes: float
    int8_share: float | None

    def cells(self) -> dict[str, str]:
        rate = self.error_rate
        return {
            "work": "" if self.lead else self.work,
            "contender": self.contender,
            "model": self.model,
            "seconds": f"{self.seconds:.3g}",
            "asr's lead": f"{self.lead:.2f}x" if self.lead else "",
            "errors": "" if rate is None else f"{self.metric.upper()} {100 * rate:.2f}",
            "peak MB": f"{self.peak_megabytes:.0f}",
            "int8 rate": f"{self.int8_share:.0%}" if self.int8_share else "",
        }


def main() -> None:
    options = parse_arguments()
    best_rate = int8_rate.multiply_adds_per_second(options.threads)
    print(f"int8 products on {options.threads} threads: {2 * best_rate / 1e9:,.0f} GOP/s")
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as folder:
        for work in chosen(plan(options, Path(folder)), options):
            results = measure_cold(work) if work.cold else measure_warm(work)
            rows += report(work, results, best_rate)
            print(*(row.cells() for row in rows[-len(results) :]), sep="\n", file=sys.stderr)
            if options.json:
                options.json.write_text(json.dumps(list(map(asdict, rows)), indent=2) + "\n")
    if not rows:
        sys.exit("No row has that in its name.")
    print_table([row.cells() for row in rows])


def chosen(works: Iterator[Work], options: argparse.Namespace) -> Iterator[Work]:
    for work in works:
        if not options.only or any(re.search(part, work.name) for part in options.only):
            names = options.contenders and [OURS, *options.contenders]
            contenders = [own for own in work.contenders if not names or own.name in names]
            rounds = [share[:: options.every] for share in work.rounds]
            yield replace(work, contenders=contenders, rounds=rounds)


def plan(options: argparse.Namespace, folder: Path) -> Iterator[Work]:
    def running(model: str, *peers: str) -> list[Contender]:
        return [Contender.of(name, model, options, folder) for name in (OURS, *peers)]

    if run := options.character_run:
        rows, _ = read_manifest(run / "valid.jsonl")
        utterances = dealt([Speech.of(Path(row.audio_filepath), row.text) for row in rows])
        pair = [
            Contender(name, "characters", python, run / name, options.threads, folder)
            for name, python in ((OURS, sys.executable), ("espnet", options.espnet_python))
        ]
        yield Work("characters, beam 10", pair, utterances, {"beam_size": 10}, metric="cer")
        yield Work("characters, greedy", pair, utterances, metric="cer")

    clips = speech_sets.librispeech(options.corpora / "librispeech")
    recordings = speech_sets.subtitled(options.corpora / "long")
    recordings += speech_sets.joined_by(clips, LONG_SECONDS)
    long = dealt(recordings[:ROUNDS])
    five_seconds = dealt([clip for clip in clips if abs(clip.seconds - 5) < 0.5][:30])
    yield Work("base, clips", running("base", "openvino", "openvino-static"), dealt(clips[1::2]))
    yield Work("base, ten minutes", running("base", "openvino", "faster-whisper"), long)
    yield Work("small, clips", running("small", "openvino"), dealt(clips[1::3]))
    yield Work("small, ten minutes", running("small", "openvino"), long)
    yield Work("base, one 5 s clip", running("base", "openvino"), five_seconds, one_at_a_time=True)
    batched = running("base", "faster-whisper")
    yield Work("base, ten minutes, beam 5", batched, long, {"beam_size": 5})
    yield Work("base, ten minutes, word times", batched, long, {"word_timestamps": True})
    yield Work("base, ten minutes, cold", running("base", "openvino"), long, cold=True)
    one_clip = [share[:1] for share in five_seconds]
    bare = Contender("import torch", "", sys.executable, "", options.threads, folder)
    yield Work("base, one clip, cold", [*running("base", "openvino"), bare], one_clip, cold=True)

    parakeets = running(PARAKEET, "onnx-asr", "openvino", "transformers")
    yield Work("parakeet, clips", parakeets + running("small"), dealt(clips[1::3]))
    yield Work("parakeet, ten minutes", parakeets + running("small"), long)
    starting = running(PARAKEET, "onnx-asr") + running("small") + running(BY_LANGUAGE)
    yield Work("parakeet, one clip, cold", starting, one_clip, cold=True)
    others = running("tiny") + running("base", "openvino", "faster-whisper")
    others += running("small", "openvino") + running("wav2vec2")
    yield Work(CHOOSING, parakeets + others, dealt(clips[2::3]))


def dealt(clips: Sequence[Speech]) -> list[Sequence[Speech]]:
    return [clips[index::ROUNDS] for index in range(ROUNDS)]


def opening(clip: Speech) -> Speech:
    return replace(clip, samples=clip.samples[:WARM_UP_SAMPLES])


def measure_warm(work: Work) -> list[Result]:
    has_many = len(work.rounds[0]) > 1 and not work.one_at_a_time
    asks, workers = [], []
    for contender in work.contenders:
        in_streams = has_many or contender.is_parakeet_peer  # It shares out a recording's segments.
        workers.append(contender.start(streams=contender.threads if in_streams else 1))
        asks.append(partial(contender.ask, workers[-1], **work.request))
        asks[-1](list(map(opening, work.rounds[-1][:4])))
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
    for contender in work.contenders:  # Untimed, so that it has what it keeps on disk
        run_cold(contender, opening(work.rounds[-1][0]))
    results = [Result() for _ in work.contenders]
    for [clip] in work.rounds:
        for contender, result in zip(work.contenders, results, strict=True):
            cost, texts = run_cold(contender, clip)
            result.seconds.append(cost.seconds)
            result.texts += texts
            result.peak_megabytes = max(result.peak_megabytes, cost.peak_megabytes)
    return results


def run_cold(contender: Contender, clip: Speech) -> tuple[Cost, list[str]]:
    """Ours is the command that people type. The peers have none, so theirs is the worker."""
    wav = contender.wav(clip)
    if contender.name == OURS:
        flags = ["--model", contender.model, "--threads", contender.threads, "--device", "cpu"]
        if contender.model != BY_LANGUAGE:
            flags += ["--language", "en"]
        process = contender.run("-m", "asr", "transcribe", wav, *flags)
        texts = [process.child.stdout.read()]
    elif contender.model:
        process = contender.start()
        _, texts = contender.ask(process, [clip])
    else:
        process, texts = contender.run("-c", contender.name), []
    return process.finish(), texts


def report(work: Work, results: list[Result], best_rate: float) -> Iterator[Row]:
    references = [clip.text for share in work.rounds for clip in share]
    total = fmean if work.one_at_a_time else sum
    audio_seconds = [total(clip.seconds for clip in share) for share in work.rounds]
    normalize = "english" if work.metric == "wer" else "basic"
    score = partial(asr.score, references, metric=work.metric, normalize=normalize)
    for contender, result in zip(work.contenders, results, strict=True):
        speed = median(map(truediv, audio_seconds, result.seconds))
        lead = median(map(truediv, result.seconds, results[0].seconds))
        share = speed * int8_rate.PARAKEET_MULTIPLY_ADDS_PER_SECOND / best_rate
        yield Row(
            work=work.name,
            contender=contender.name,
            model=contender.model_name,
            threads=contender.threads,
            seconds=median(result.seconds),
            times_real_time=speed,
            lead=None if result is results[0] else lead,
            metric=work.metric,
            error_rate=score(result.texts).rate if result.texts else None,
            peak_megabytes=result.peak_megabytes,
            int8_share=share if contender.model_name == PARAKEET and not work.cold else None,
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_peer_arguments(parser)
    parser.add_argument("--character-run", type=Path, help="holds asr/, espnet/ and valid.jsonl")
    parser.add_argument("--espnet-python", type=Path)
    parser.add_argument("--only", nargs="+", metavar="REGEX", help="rows with this in their name")
    parser.add_argument("--contenders", nargs="+", metavar="NAME", help="asr and only these")
    parser.add_argument("--json", type=Path, help="write the rows here too, for plot_models.py")
    return parser.parse_args()


if __name__ == "__main__":
    main()
