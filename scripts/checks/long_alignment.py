"""Join a manifest's clips into one recording, and align it with their texts, a line each.

A line is right if its first and last word lie within 0.2 s of its clip. With --changes, so many
lines are left out of the text, and as many others are put in that nobody reads.
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np

import asr
from asr.audio import SAMPLE_RATE, read_audio
from asr.corpus.manifest import read_manifest
from scripts.measuring import print_table

PAUSE_SECONDS, TOLERANCE_SECONDS = 0.5, 0.2


def check(options: argparse.Namespace) -> None:
    asr.tune_process(threads=1)
    rows, _ = read_manifest(options.manifest)
    read, unread = rows[: options.clips], rows[options.clips :][: options.changes]
    pause = np.zeros(int(PAUSE_SECONDS * SAMPLE_RATE), np.float32)
    parts = [np.r_[read_audio(row.clip), pause] for row in read]
    edges = np.cumsum([0, *map(len, parts)]) / SAMPLE_RATE
    spans = np.stack([edges[:-1], edges[1:] - PAUSE_SECONDS], axis=1)

    rng = random.Random(0)
    left_out = rng.sample(range(len(read)), options.changes)
    lines = [(row.text, spans[n]) for n, row in enumerate(read) if n not in left_out]
    for row in unread:
        lines.insert(rng.randrange(len(lines)), (row.text, None))

    model, start = asr.load(options.model, threads=1), time.process_time()
    text = "\n".join(line for line, _ in lines)
    result = asr.align(model, np.concatenate(parts), text, language=options.language)
    seconds = time.process_time() - start

    right = skipped = 0
    for number, (_, span) in enumerate(lines, start=1):
        timed = [s for s in result.segments if s.line == number and s.match != "skipped"]
        if span is None:
            skipped += all(segment.match == "differs" for segment in timed)
        elif timed:
            right += max(span[0] - timed[0].start, timed[-1].end - span[1]) <= TOLERANCE_SECONDS
    noticed = [*result.added, *(s for s in result.segments if s.match == "differs")]
    added = sum(any(s.start < spans[n].mean() < s.end for s in noticed) for n in left_out)
    figures = {
        "minutes": f"{edges[-1] / 60:.0f}",
        "lines right": f"{right} of {len(read) - len(left_out)}",
        "changes found": f"{skipped + added} of {len(unread) + len(left_out)}",
        "CPU s": f"{seconds:.0f}",
    }
    print_table([figures])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=80)
    parser.add_argument("--changes", type=int, default=0)
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--language")
    check(parser.parse_args())
