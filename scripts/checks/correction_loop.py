"""Plays the fieldworker's loop on Mboshi, correcting the least sure first and in random order.

    python -m scripts.checks.correction_loop mboshi --output loop

A first model learns from a few transcribed utterances and fills a TextGrid over a session of other
ones. In each round, some minutes of its segments get the corpus's transcript through Praat, a new
model is trained on all that is checked, and it writes the unchecked segments again. Both orders
correct the same amount of speech, and each model is scored on utterances from `dev`.
"""

import argparse
import random
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
from parselmouth.praat import call

import asr
from asr.audio import SAMPLE_RATE, read_audio
from asr.corpus.manifest import write_manifest
from asr.corpus.readers.recordings import Recordings
from asr.text.characters import canonical

ORDERS = ("least-sure", "random")
PAUSE_SAMPLES = SAMPLE_RATE // 2
TEXT_TIER, STATUS_TIER = 2, 4  # After the session's own tier, and with the confidence between them


def shuffled(corpus: Path, part: str, seed: int) -> Iterator[asr.Utterance]:
    folder = next(corpus.glob(f"full_corpus_newsplit/{part}"), corpus / part).resolve()
    texts = sorted(folder.glob("[!.]*.mb.cleaned"))
    recordings = Recordings(folder)
    for path in random.Random(seed).sample(texts, len(texts)):
        name = path.name.removesuffix(".mb.cleaned")
        yield asr.Utterance(recordings.find(name), path.read_text("utf-8").strip(), name)


def write_session(rows: Sequence[asr.Utterance], folder: Path) -> list[str]:
    """One recording, and a TextGrid with its utterances marked. Gives each interval's text."""
    folder.mkdir(exist_ok=True)
    clips = [read_audio(row.clip) for row in rows]
    parts = [part for clip in clips for part in (clip, np.zeros(PAUSE_SAMPLES, np.float32))]
    soundfile.write(folder / "session.wav", np.concatenate(parts), SAMPLE_RATE)
    *edges, end = (np.cumsum(list(map(len, parts))) / SAMPLE_RATE).tolist()
    grid = parselmouth.TextGrid(0, end, ["speech"])
    for edge in edges:
        call(grid, "Insert boundary", 1, edge)
    for number in range(len(rows)):
        call(grid, "Set interval text", 1, 2 * number + 1, "x")
    grid.save(str(folder / "session.TextGrid"))
    return [text for row in rows for text in (canonical(row.text or ""), "")]


def choose(drafts: Path, order: str, minutes: float, rng: random.Random) -> list[asr.DraftSegment]:
    review = asr.review(drafts, minutes=minutes)
    if order == "least-sure":
        return review.segments
    by_time = sorted(review.unchecked, key=lambda segment: segment.start)
    drawn = rng.sample(by_time, len(by_time))
    ends = np.cumsum([segment.seconds for segment in drawn])
    return drawn[: np.searchsorted(ends, 60 * minutes) + 1]


def correct(segments: Sequence[asr.DraftSegment], truth: Sequence[str]) -> float:
    """Type the right text, or ok where there is nothing to change. Gives the drafts' CER."""
    path = str(segments[0].path)
    grid, references = parselmouth.read(path), []
    for segment in segments:
        number = call(grid, "Get interval at time", TEXT_TIER, (segment.start + segment.end) / 2)
        references.append(text := truth[number - 1])
        tier, label = (STATUS_TIER, "ok") if text == segment.text else (TEXT_TIER, text)
        call(grid, "Set interval text", tier, number, label)
    grid.save(path)
    return asr.score(references, [segment.text for segment in segments], "cer").rate


def train(manifest: Path, folder: Path, options: argparse.Namespace) -> asr.Recognizer:
    settings = {
        "start_from": options.start_from,
        "epochs": options.epochs,
        "seed": options.seed,
        "cache_dir": str(options.output / "cache"),
    }
    valid = options.output / "valid.jsonl"
    return asr.load(asr.train(manifest, folder / "run", valid=valid, settings=settings))


def play(
    order: str, first: asr.Recognizer, truth: Sequence[str], options: argparse.Namespace
) -> None:
    output, rng = options.output, random.Random(options.seed)
    model, earlier = first, output / "round-0/drafts"
    for number in range(1, options.rounds + 1):
        folder = output / f"{order}-{number}"
        if number == 1:
            shutil.copytree(earlier, folder / "drafts")
        else:
            asr.fill_tiers(model, earlier, folder / "drafts", redo_unchecked=True)
        earlier = folder / "drafts"
        chosen = choose(earlier, order, options.minutes, rng)
        drafts_cer = correct(chosen, truth)
        corpus = asr.prepare([output / "seed.jsonl", earlier], folder / "train.jsonl")
        model = train(corpus.manifest, folder, options)
        cer = asr.evaluate(model, output / "test.jsonl", folder, metrics="cer").scores["cer"]
        minutes = sum(row.duration or 0 for row in corpus.utterances) / 60
        print(
            f"{order} {number}: corrected {len(chosen)} segments that had CER {drafts_cer:.1%}; "
            f"trained on {minutes:.1f} minutes; test CER {cer.rate:.1%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path, help="the Mboshi corpus, with train and dev")
    parser.add_argument("--output", type=Path, required=True, help="a new folder")
    parser.add_argument("--from", dest="start_from", default="small")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=4, help="of speech corrected in a round")
    parser.add_argument("--seed", type=int, default=0)
    for name, count in {"first": 100, "valid": 30, "session": 500, "test": 200}.items():
        parser.add_argument(f"--{name}-utterances", type=int, default=count)
    options = parser.parse_args()
    output = options.output
    output.mkdir(parents=True)

    rows = shuffled(options.corpus, "train", options.seed)
    write_manifest(output / "seed.jsonl", islice(rows, options.first_utterances))
    write_manifest(output / "valid.jsonl", islice(rows, options.valid_utterances))
    truth = write_session(list(islice(rows, options.session_utterances)), output / "session")
    test = islice(shuffled(options.corpus, "dev", options.seed), options.test_utterances)
    write_manifest(output / "test.jsonl", test)

    first = train(output / "seed.jsonl", output / "round-0", options)
    scores = asr.evaluate(first, output / "test.jsonl", output / "round-0", metrics="cer").scores
    print(f"first model: test CER {scores['cer'].rate:.1%}", flush=True)
    asr.fill_tiers(first, output / "session/session.TextGrid", output / "round-0/drafts")
    for order in ORDERS:
        play(order, first, truth, options)

    for number in range(1, options.rounds + 1):
        ours, other = (output / f"{order}-{number}/hypotheses.jsonl" for order in ORDERS)
        result = asr.score_files(output / "test.jsonl", ours, baseline=other, metrics="cer")
        print(f"round {number}, least-sure against random: {result.headlines()[0].comparison}")


if __name__ == "__main__":
    main()
