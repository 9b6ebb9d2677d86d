"""How far long recordings can be trusted: error rates, word times, and speech under noise.

The recordings are those with subtitles in long/, and each LibriSpeech chapter with its
clips joined. They are transcribed as they are, by asr and by any peers, and again with two minutes
of synthesized music and one of silence spliced into each. An utterance is in place if its first and
last words lie within its cue, with 0.2 s to spare.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

import asr
from asr.audio import SAMPLE_RATE
from asr.text.normalize import without_punctuation
from scripts import speech_sets
from scripts.data.make_episodes import music
from scripts.measuring import print_table
from scripts.peers.contenders import Contender, add_peer_arguments
from scripts.speech_sets import Speech

SPARE_SECONDS = 0.2
NOISE_DB = 5
PATHS = "default", "exact"
CONDITIONS = "plain", "spliced", "noisy"


def main() -> None:
    options = parse_arguments()
    asr.tune_process(threads=options.threads)
    clips = speech_sets.librispeech(options.corpora / "librispeech")
    by_chapter = groupby(clips, key=lambda clip: clip.name.rpartition("-")[0])
    chapters = [speech_sets.joined(list(own)) for _, own in by_chapter]
    recordings = (speech_sets.subtitled(options.corpora / "long") + chapters)[:: options.every]

    rows = []
    for path in options.paths:
        model = asr.load(options.model, exact=path == "exact")
        if not model.knows_language("en"):
            sys.exit(f"{options.model} lacks English, which all of the recordings are in")
        name = "asr --exact" if path == "exact" else "asr"
        rows += our_rows(name, model, recordings, clips[:: 4 * options.every], options.conditions)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.peers:
            peer = Contender.of(name, options.model, options, Path(folder))
            worker = peer.start(streams=options.threads)
            rows.append(row(name, recordings, peer.ask(worker, recordings)[1]))
            worker.finish()
    print_table(rows)


def our_rows(
    name: str,
    model: asr.Recognizer,
    recordings: list[Speech],
    clips: list[Speech],
    conditions: list[str],
) -> Iterator[dict[str, str]]:
    random = np.random.default_rng(0)
    if "plain" in conditions:
        yield judged(name, model, recordings)
    if "spliced" in conditions:
        spliced = [with_interludes(recording, random) for recording in recordings]
        yield judged(f"{name}, with music and silence spliced in", model, spliced)
    if "noisy" in conditions:
        noisy = [with_noise(clip, random) for clip in clips]
        for flag, vad in ("", True), (" --no-vad", False):
            texts = [own.text for own in model.transcribe_all([c.samples for c in noisy], vad=vad)]
            yield row(f"{name}{flag}, clips with noise at {NOISE_DB} dB", noisy, texts)


def judged(name: str, model: asr.Recognizer, recordings: list[Speech]) -> dict[str, str]:
    results = model.transcribe_all([own.samples for own in recordings], word_timestamps=True)
    placed = sum(map(utterances_in_place, recordings, results))
    return row(name, recordings, [result.text for result in results]) | {
        "utterances in place": f"{placed / sum(len(own.cues) for own in recordings):.1%}",
        "spans reported missing": str(sum(len(result.missing) for result in results)),
    }


def row(name: str, recordings: list[Speech], texts: list[str]) -> dict[str, str]:
    errors = asr.score([own.text for own in recordings], texts, metric="wer", normalize="english")
    return {
        "": name,
        "words": str(errors.reference_length),
        "WER": f"{100 * errors.rate:.2f}",
        "utterances in place": "",
        "spans reported missing": "",
    }


def utterances_in_place(recording: Speech, transcript: asr.Transcript) -> int:
    """Written words are matched to the reference's by edit distance."""
    said = [(word, cue) for cue in recording.cues for word in without_punctuation(cue[2]).split()]
    written = [word for segment in transcript.segments for word in segment.words]
    steps = Levenshtein.opcodes(
        [word for word, _ in said], [without_punctuation(own.word) for own in written]
    )
    pairs = [
        (said[step.src_start + offset][1], written[step.dest_start + offset])
        for step in steps
        if step.tag in ("equal", "replace")
        for offset in range(step.src_end - step.src_start)
    ]
    count = 0
    for (start, end, _), own in groupby(pairs, key=lambda pair: pair[0]):
        words = [word for _, word in own]
        count += start - SPARE_SECONDS <= words[0].start and words[-1].end <= end + SPARE_SECONDS
    return count


def with_interludes(recording: Speech, random: np.random.Generator) -> Speech:
    tune = music(120 * SAMPLE_RATE, random)
    interludes = tune * (recording.samples.std() / tune.std()), np.zeros(60 * SAMPLE_RATE)
    samples, cues = recording.samples, recording.cues
    for thirds, sound in enumerate(interludes, start=1):
        place = thirds * len(cues) // 3
        samples = np.insert(samples, round(cues[place][0] * SAMPLE_RATE), sound)
        delay = len(sound) / SAMPLE_RATE
        cues = (
            *cues[:place],
            *((start + delay, end + delay, text) for start, end, text in cues[place:]),
        )
    return Speech(recording.name, samples, cues)


def with_noise(clip: Speech, random: np.random.Generator) -> Speech:
    noise = random.normal(0, clip.samples.std() / 10 ** (NOISE_DB / 20), len(clip.samples))
    return Speech(clip.name, clip.samples + noise.astype(np.float32), clip.cues)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser)
    parser.add_argument("--model", default="base")
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS[:1])
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--peers", nargs="+", default=[], help="such as faster-whisper or onnx-asr")
    return parser.parse_args()


if __name__ == "__main__":
    main()
