"""Time `asr.score` beside jiwer, RapidFuzz and sacreBLEU, on seeded text with 15% word errors.

Contenders take turns, from strings to totals, and the median of the repeats is reported.
"""

import argparse
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from zlib import crc32

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

import asr

WORD_ERROR_RATE = 0.15
VOCABULARY_SIZE = 10_000
Texts = list[str]


def make_pairs(count: int, fewest_words: int, most_words: int) -> tuple[Texts, Texts]:
    """Words are as frequent and as long as in English: 5.4 characters with the space."""
    generator = random.Random(0)
    letters = "eeeeeetttttaaaaooooiiiinnnsssrrrhhhlldducmfpgwybvk"
    ranks = range(1, VOCABULARY_SIZE + 1)
    vocabulary = ["".join(generator.choices(letters, k=2 + r.bit_length() // 2)) for r in ranks]
    draw = partial(
        generator.choices, vocabulary, cum_weights=list(accumulate(1 / r for r in ranks))
    )

    def misheard(word: str) -> list[str]:
        if generator.random() > WORD_ERROR_RATE:
            return [word]
        return generator.choice([draw(), draw(), draw(), [], [word, *draw()]])

    sentences = [draw(k=generator.randint(fewest_words, most_words)) for _ in range(count)]
    hypotheses = [" ".join(w for word in words for w in misheard(word)) for words in sentences]
    return [" ".join(words) for words in sentences], hypotheses


def ours(references: Texts, hypotheses: Texts, metric: str, device: str | None) -> int:
    return asr.score(references, hypotheses, metric, "none", device).errors


def with_jiwer(references: Texts, hypotheses: Texts, metric: str) -> int:
    import jiwer

    process = jiwer.process_words if metric == "wer" else jiwer.process_characters
    output = process(references, hypotheses)
    return output.substitutions + output.deletions + output.insertions


def bare_loop(references: Texts, hypotheses: Texts, metric: str) -> int:
    if metric == "wer":
        pairs = zip(references, hypotheses, strict=True)
        return sum(Levenshtein.distance(said.split(), heard.split()) for said, heard in pairs)
    return sum(map(Levenshtein.distance, references, hypotheses))


def on_all_cores(references: Texts, hypotheses: Texts, metric: str, with_counts: bool) -> int:
    """Unit weights are bit-parallel but give the total alone; the others give all four counts."""
    error = 1 << 32 if with_counts else 1
    distances = cpdist(
        references,
        hypotheses,
        scorer=Levenshtein.distance,
        processor=str.split if metric == "wer" else None,
        scorer_kwargs={"weights": (error, error, error + with_counts)},
        dtype=np.int64,
        workers=-1,
    )
    return int((distances // error).sum())


def with_sacrebleu(references: Texts, hypotheses: Texts, metric: str, tokenizer: str) -> float:
    from sacrebleu.metrics import BLEU, CHRF

    scorer = BLEU(tokenize=tokenizer) if metric == "bleu" else CHRF()
    return scorer.corpus_score(hypotheses, [references]).score


def translation_score(references: Texts, hypotheses: Texts, metric: str) -> float:
    return asr.score(references, hypotheses, metric, "none").score


def as_sentences(texts: Texts) -> Texts:
    return [text.capitalize().replace(" ", ", ", 1) + "." for text in texts]


def as_chinese(texts: Texts) -> Texts:
    """A character for each word."""
    words = (map(str.encode, text.split()) for text in texts)
    return ["".join(chr(0x4E00 + crc32(word) % 4000) for word in each) + "。" for each in words]


def race(title: str, contenders: dict[str, Callable[[], float]], repeats: int) -> None:
    """Ratios are to the first contender, and all must find the same number of errors, or score."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    totals = set()
    for _ in range(repeats):
        for name, run in contenders.items():
            start = time.perf_counter()
            totals.add(run())
            seconds[name].append(time.perf_counter() - start)
    if len(totals) > 1:
        sys.exit(f"{title}: the contenders disagree: {totals}")
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    first = next(iter(medians.values()))
    print(title)
    for name, median in medians.items():
        print(f"  {name:<36}{median:8.3f} s{median / first:8.2f}x", flush=True)


def time_command(title: str, references: Texts, hypotheses: Texts, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "references"), Path(folder, "hypotheses")]
        for file, texts in zip(files, (references, hypotheses), strict=True):
            file.write_text("\n".join(texts))
        command = [sys.executable, "-m", "asr", "score", *map(str, files), *flags]
        run = partial(subprocess.check_call, command, stdout=subprocess.DEVNULL)
        race(title, {"asr score, from a cold start": run}, repeats=3)
    peak_megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"  peak memory {peak_megabytes:.0f} MB")


def benchmark_cpu(repeats: int) -> None:
    time_command("100 pairs", *make_pairs(100, 5, 35))
    long_pair = ([texts[0][:150_000]] for texts in make_pairs(1, 30_000, 30_000))
    time_command("One pair of 150,000 characters", *long_pair, "--metric", "cer")
    pairs = make_pairs(200_000, 5, 35)
    for metric in ("wer", "cer"):
        contenders = {
            "asr.score": partial(ours, *pairs, metric, "cpu"),
            "jiwer": partial(with_jiwer, *pairs, metric),
            "RapidFuzz loop, total only": partial(bare_loop, *pairs, metric),
        }
        race(f"{metric}, 200,000 pairs of 5 to 35 words", contenders, repeats)
    for tokenizer, written in ("13a", as_sentences), ("zh", as_chinese):
        texts = [written(side[:20_000]) for side in pairs]
        for metric in ("bleu", "chrf"):
            contenders = {
                "asr.score": partial(translation_score, *texts, metric),
                "sacreBLEU": partial(with_sacrebleu, *texts, metric, tokenizer),
            }
            race(f"{metric}, 20,000 pairs, {written.__name__}", contenders, repeats)


def benchmark_gpu(repeats: int) -> None:
    start = time.perf_counter()
    ours(["a b"], ["a c"], "wer", "cuda")
    print(f"Importing torch and starting CUDA: {time.perf_counter() - start:.1f} s")
    for count, fewest_words, most_words in (200_000, 5, 35), (2_000, 400, 800):
        pairs = make_pairs(count, fewest_words, most_words)
        for metric in ("wer", "cer"):
            contenders = {
                "asr.score on the GPU": partial(ours, *pairs, metric, "cuda"),
                "asr.score on the CPU": partial(ours, *pairs, metric, "cpu"),
                "asr.score choosing": partial(ours, *pairs, metric, None),
                "RapidFuzz, all cores, four counts": partial(on_all_cores, *pairs, metric, True),
                "RapidFuzz, all cores, total only": partial(on_all_cores, *pairs, metric, False),
            }
            title = f"{metric}, {count:,} pairs of {fewest_words} to {most_words} words"
            race(title, contenders, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="race CUDA against all the CPU's cores")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} CPU cores")
    (benchmark_gpu if arguments.gpu else benchmark_cpu)(arguments.repeats)
