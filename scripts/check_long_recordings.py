"""How far long recordings can be trusted: error rates, word times, and speech under noise.

The recordings are those with subtitles in long/, and each LibriSpeech chapter with its
clips joined. They are transcribed as they are, by asr and by faster-whisper's batched pipeline, and
again with two minutes of synthesized music and one of silence spliced into each. An utterance is
in place if its first and last words lie within its cue, with 0.2 s to spare.
"""

import argparse
import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np
import speech_sets
from contenders import Contender, add_peer_arguments
from make_episodes import music
from measuring import print_table
from rapidfuzz.distance import Levenshtein
from speech_sets import Speech

import asr
from asr.audio import SAMPLE_RATE
from asr.text.normalize import basic

SPARE_SECONDS = 0.2
NOISE_DB = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser)
    options = parser.parse_args()
    clips = speech_sets.librispeech(options.corpora / "librispeech")
    by_chapter = groupby(clips, key=lambda clip: clip.name.rpartition("-")[0])
    chapters = [speech_sets.joined(list(own)) for _, own in by_chapter]
    recordings = speech_sets.subtitled(options.corpora / "long") + chapters
    model = asr.load("base", threads=options.threads)
    random = np.random.default_rng(0)

    rows = [judged("asr", model, recordings)]
    spliced = [with_interludes(recording, random) for recording in recordings]
    rows.append(judged("asr, with music and silence spliced in", model, spliced))
    with tempfile.TemporaryDirectory() as folder:
        peer = Contender.whisper("faster-whisper", "base", options, Path(folder))
        worker = peer.start(streams=options.threads)
        rows.append(row("faster-whisper, batched", recordings, peer.ask(worker, recordings)[1]))
        worker.finish()
    noisy = [with_noise(clip, random) for clip in clips[::4]]
    for name, vad in (("asr", True), ("asr --no-vad", False)):
        texts = [own.text for own in model.transcribe_all([c.samples for c in noisy], vad=vad)]
        rows.append(row(f"{name}, clips with noise at {NOISE_DB} dB", noisy, texts))
    print_table(rows)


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
    said = [(word, cue) for cue in recording.cues for word in basic(cue[2]).split()]
    written = [word for segment in transcript.segments for word in segment.words]
    steps = Levenshtein.opcodes([word for word, _ in said], [basic(own.word) for own in written])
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


if __name__ == "__main__":
    main()
