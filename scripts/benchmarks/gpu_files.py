"""From files to text on a GPU, beside transformers, with decoding and speech detection counted.

Both have the published weights in half precision, and search greedily. transformers reads files on
all cores, and takes batches of like lengths. For Whisper it has a static cache and `torch.compile`.
With --everything, the GPU tests, the other GPU benchmarks and the scaling over cores follow.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import torch
import transformers

import asr
from asr.audio import SAMPLE_RATE, read_audio
from asr.cores import available_cores
from asr.families.hub import find_model
from scripts.benchmarks.training import read_utterances
from scripts.measuring import print_table

BATCH, ROUNDS = 32, 3

Transcribe = Callable[[list[str]], list[str]]


def ours(name: str, device: str, threads: int | None = None) -> Transcribe:
    model = asr.load(name, device=device, threads=threads)
    return lambda paths: [result.text for result in model.transcribe_all(paths, language="en")]


def theirs(name: str, device: str) -> Transcribe:
    folder, is_parakeet = find_model(name), name == "parakeet"
    kind = transformers.ParakeetForTDT if is_parakeet else transformers.AutoModelForSpeechSeq2Seq
    dtype = torch.float32 if device == "cpu" else torch.half
    model = kind.from_pretrained(folder, dtype=dtype).to(device)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    settings = {} if is_parakeet else {"language": "en", "cache_implementation": "static"}

    def batch_texts(clips: list[np.ndarray]) -> list[str]:
        placing = {} if is_parakeet else {"device": device}
        inputs = processor(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt", **placing)
        written = model.generate(**inputs.to(device, dtype), **settings)
        tokens = getattr(written, "sequences", written)
        return processor.batch_decode(tokens, skip_special_tokens=True)

    def transcribe(paths: list[str]) -> list[str]:
        with ThreadPoolExecutor(available_cores()) as pool:
            clips = list(pool.map(read_audio, paths))
        order, texts = np.argsort(list(map(len, clips))), []
        for start in range(0, len(order), BATCH):
            texts += batch_texts([clips[index] for index in order[start : start + BATCH]])
        return [texts[place] for place in order.argsort()]

    return transcribe


def race(contenders: dict[str, Transcribe], rows: list[asr.Utterance]) -> None:
    paths, references = [row.audio_filepath for row in rows], [row.text for row in rows]
    seconds, rates = {name: [] for name in contenders}, {}
    for _ in range(1 + ROUNDS):  # The first round compiles.
        for name, transcribe in contenders.items():
            start = time.perf_counter()
            texts = transcribe(paths)
            seconds[name].append(time.perf_counter() - start)
            rates[name] = 100 * asr.score(references, texts, normalize="english").rate
    times = {name: median(own[1:]) for name, own in seconds.items()}
    first = next(iter(times.values()))
    cells = (
        {"": name, "s": f"{own:.2f}", "ratio": f"{own / first:.2f}", "WER": f"{rates[name]:.2f}"}
        for name, own in times.items()
    )
    print_table(list(cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="English, a file of at most 30 s for each row")
    parser.add_argument("--models", nargs="+", default=["base", "turbo", "parakeet"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--everything", action="store_true")
    options = parser.parse_args()
    asr.tune_process()
    rows, device = read_utterances(options.manifest), options.device
    for name in options.models:
        race({f"asr, {name}": ours(name, device), "transformers": theirs(name, device)}, rows)
    if options.everything:
        counts = [2**power for power in range(available_cores().bit_length())]
        race({f"base, {n} CPU threads": ours("base", "cpu", n) for n in counts}, rows[:100])
        others = (
            "scripts.benchmarks.gpu --sizes base turbo parakeet",
            "scripts.benchmarks.scoring --gpu",
        )
        runs = [[sys.executable, "-m", *each.split()] for each in ("pytest -m cuda", *others)]
        sys.exit(sum(subprocess.call(run) != 0 for run in runs))


if __name__ == "__main__":
    main()
