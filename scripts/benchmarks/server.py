"""Compare `asr serve` with `transcribe_all`, then try it with a long run of mixed requests.

Throughput: in each round, `transcribe_all` does a manifest's clips in this process, and then the
clients post the same files over loopback, each as soon as its last is answered. Both sides are
loaded and warm, and are timed from files to text. The figures are medians over the rounds.

Soak: the clients send short and long recordings in every response format, corrupt files, and
requests that they abandon. Each answer is compared with what the library gives for that file.
Use --exact for this: in reduced precision, rounding can change a word with a clip's batch mates.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import soundfile

import asr
from asr.audio import SAMPLE_RATE, measure_duration, read_audio
from asr.corpus.manifest import read_manifest
from scripts.benchmarks.server_client import Server, form, serving
from scripts.measuring import print_table

SHARES = {"short": 78, "long": 1, "corrupt": 10, "dropped in upload": 5, "dropped waiting": 6}
FORMATS = ("json", "text", "srt", "vtt", "verbose_json", "stream")
LONG_SECONDS = 150
MEMORY_SAMPLES = 10


def compare_throughput(
    recognizer: asr.Recognizer, server: Server, paths: list[Path], options: argparse.Namespace
) -> None:
    def post(path: Path) -> str:
        return json.loads(server.post(form(path.read_bytes()))[1])["text"]

    seconds, rounds = sum(map(measure_duration, paths)), []
    with ThreadPoolExecutor(options.clients) as clients:
        for _ in range(1 + options.rounds):  # The first warms both up.
            start = time.perf_counter()
            transcripts = recognizer.transcribe_all(paths, language=options.language)
            middle = time.perf_counter()
            texts = list(clients.map(post, paths))
            rounds.append((seconds / (middle - start), seconds / (time.perf_counter() - middle)))
    library, served = zip(*rounds[1:], strict=True)
    ratios = [ours / base for base, ours in rounds[1:]]
    same = sum(text == own.text for text, own in zip(texts, transcripts, strict=True))
    row = {
        "model": options.model,
        "audio": f"{len(paths)} clips, {seconds:.0f} s",
        "transcribe_all": f"{median(library):.1f}× real time",
        f"{options.clients} clients": f"{median(served):.1f}× real time",
        "ratio": f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        "same text": f"{same} of {len(paths)}",
    }
    print_table([row])


def is_right(answer: str, format: str, transcript: asr.Transcript) -> bool:
    if format in ("text", "srt", "vtt"):
        return answer == asr.render(transcript, format)
    last_object = answer.strip().split("\n")[-1].removeprefix("data: ")
    return json.loads(last_object).get("text") == transcript.text


def write_long_recording(paths: list[Path], target: Path) -> Path:
    samples, pause = np.zeros(0, np.float32), np.zeros(SAMPLE_RATE, np.float32)
    for path in cycle(paths):
        samples = np.concatenate([samples, read_audio(path), pause])
        if len(samples) > LONG_SECONDS * SAMPLE_RATE:
            break
    soundfile.write(target, samples, SAMPLE_RATE)
    return target


def soak(
    recognizer: asr.Recognizer, server: Server, paths: list[Path], options: argparse.Namespace
) -> bool:
    long = write_long_recording(paths, server.temporary.with_name("long.wav"))
    files = [*paths, long]
    transcripts = recognizer.transcribe_all(files, language=options.language, word_timestamps=True)
    expected = dict(zip(files, transcripts, strict=True))
    megabytes: dict[int, float] = {}

    def attempt(number: int) -> tuple[str, bool]:
        if number % max(1, options.requests // MEMORY_SAMPLES) == 0:
            megabytes[number] = server.process.memory_info().rss / 1e6
        lot = random.Random(number)
        [kind], format = lot.choices(list(SHARES), list(SHARES.values())), lot.choice(FORMATS)
        if kind == "corrupt":
            content = lot.choice([b"", lot.randbytes(5000), long.read_bytes()[:100_000]])
            status, answer = server.post(form(content, format))
            return kind, status == 400 and json.loads(answer)["error"]["code"] == "invalid_audio"
        is_long = kind == "long" or (kind != "short" and lot.random() < 0.3)
        path = long if is_long else lot.choice(paths)
        body = form(path.read_bytes(), format)
        if kind.startswith("dropped"):
            sent_bytes = len(body) if kind == "dropped waiting" else lot.randrange(len(body))
            server.abandon(body, sent_bytes, lot.uniform(0, 0.5))
            return kind, True
        status, answer = server.post(body)
        return kind, status == 200 and is_right(answer, format, expected[path])

    with ThreadPoolExecutor(options.clients) as clients:
        outcomes = Counter(clients.map(attempt, range(options.requests)))
    time.sleep(2)  # For the server to notice the last clients that left
    megabytes[options.requests] = server.process.memory_info().rss / 1e6
    print_table(
        [
            {
                "requests": kind,
                "sent": str(outcomes[kind, True] + outcomes[kind, False]),
                "wrong": "no answer" if kind.startswith("dropped") else str(outcomes[kind, False]),
            }
            for kind in SHARES
        ]
    )
    print_table(
        [{"after": "resident MB"} | {str(n): f"{size:.0f}" for n, size in megabytes.items()}]
    )
    kept = [*server.temporary.glob("asr-*")]
    held = [file for file in server.process.open_files() if str(server.temporary) in file.path]
    print(f"Uploads left on disk: {len(kept)}. Uploads still open: {len(held)}.")
    return all(right for _, right in outcomes) and not kept


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifest", type=Path, help="Its audio files are sent whole.")
    parser.add_argument("--model", default="base")
    parser.add_argument("--language")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--exact", action="store_true")
    parser.add_argument("--clips", type=int, default=160, help="A random sample of this many.")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3, help="0 skips the throughput.")
    parser.add_argument("--requests", type=int, default=1000, help="0 skips the soak.")
    options = parser.parse_args()

    paths = sorted({row.clip.path for row in read_manifest(options.manifest)[0]})
    paths = random.Random(0).sample(paths, min(options.clips, len(paths)))
    asr.tune_process(threads=options.threads)
    recognizer = asr.load(options.model, threads=options.threads, exact=options.exact)
    given = {name: getattr(options, name) for name in ("model", "language", "threads")}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
    flags += ["--exact"] * options.exact
    with tempfile.TemporaryDirectory() as folder, serving(flags, Path(folder)) as server:
        if options.rounds:
            compare_throughput(recognizer, server, paths, options)
        if options.requests and not soak(recognizer, server, paths, options):
            sys.exit("The soak failed.")


if __name__ == "__main__":
    main()
