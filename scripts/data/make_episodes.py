"""Join a manifest's utterances into episodes with music and badly timed subtitles.

    python -m scripts.data.make_episodes train.jsonl --output episodes
    asr prepare episodes/media --task translate --output retimed.jsonl
    python -m scripts.checks.retiming episodes/truth.jsonl retimed.jsonl

`media/` gets the recordings and the translations as SRT, `reference/` the subtitles as they should
be, `clean.jsonl` the same clips uncut and without transcripts, and `truth.jsonl` the time of each
cue's speech.
"""

import argparse
import html
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from asr.audio import SAMPLE_RATE, Samples, read_audio
from asr.corpus.manifest import Utterance, read_manifest, write_manifest
from asr.formats.timeline import clock, milliseconds

EPISODE_SECONDS = 1200
OPENING_SECONDS = 5
GAP_SECONDS = (0.3, 3)
SPEECH_LEVEL = 0.05  # Root mean square
MUSIC_DECIBELS = -15
OFFSET_SECONDS = (1, 3)
MAX_DRIFT = 0.04
JUMP_SECONDS = 20
JITTER_SECONDS = 0.2  # The standard deviation of each start and of each end
WRONG_TEXT_SHARE = 0.1

# Speech is found by loudness in the clean clip, so no voice detector judges its own work.
FRAME_LENGTH = 320
SPEECH_RANGE_DECIBELS = 25
SHORTEST_SPEECH_FRAMES = 5  # A tap on the recorder is shorter.

Span = tuple[float, float]


@dataclass(frozen=True)
class Line:
    text: str
    samples: Samples
    speech: Span  # Seconds in the clip


def read_line(row: Utterance) -> Line:
    """The clip at the common level. Its speech runs from its first loud stretch to its last."""
    samples = read_audio(row.clip)
    frames = samples[: len(samples) // FRAME_LENGTH * FRAME_LENGTH].reshape(-1, FRAME_LENGTH)
    power = frames.var(axis=1)
    loud = power > np.quantile(power, 0.95) * 10 ** (-SPEECH_RANGE_DECIBELS / 10)
    lasting = np.flatnonzero(sliding_window_view(loud, SHORTEST_SPEECH_FRAMES).all(axis=1))
    first, last = (lasting[0], lasting[-1] + SHORTEST_SPEECH_FRAMES) if len(lasting) else (0, None)
    gain = SPEECH_LEVEL / np.sqrt(power[first:last].mean())
    seconds = np.array([first, last or len(power)]) * FRAME_LENGTH / SAMPLE_RATE
    return Line(row.translation or "", samples * gain, (seconds[0], seconds[1]))


def fill_episodes(
    rows: Sequence[Utterance], random: Generator
) -> Iterator[list[tuple[float, Line]]]:
    """The lines of each episode, each with the time at which it starts."""
    episode: list[tuple[float, Line]] = []
    time = float(OPENING_SECONDS)
    for index in random.permutation(len(rows)):
        line = read_line(rows[index])
        episode.append((time, line))
        time += len(line.samples) / SAMPLE_RATE + random.uniform(*GAP_SECONDS)
        if time >= EPISODE_SECONDS:
            yield episode
            episode, time = [], OPENING_SECONDS
    if episode:
        yield episode


def music(length: int, random: Generator) -> Samples:
    """Chords, a bass, a tune and a drum in a random key and tempo, with a level of one."""
    beat = int(SAMPLE_RATE * 60 / random.uniform(80, 130))
    time = np.arange(4 * beat) / SAMPLE_RATE
    key_hz = 110 * 2 ** random.uniform(0, 1)
    scale = [12 * octave + step for octave in range(-1, 3) for step in (0, 2, 4, 5, 7, 9, 11)]
    tones = [
        sum(np.sin(2 * np.pi * key_hz * 2 ** (step / 12) * n * time) / n for n in range(1, 7))
        for step in scale
    ]
    attack = np.minimum(1, time / 0.01)
    held, plucked = attack * np.exp(-time), (attack * np.exp(-6 * time))[:beat]
    drum = random.normal(size=beat) * np.exp(-40 * time[:beat])
    bars = []
    for root in random.choice([0, 3, 4, 5], length // len(time) + 1):
        chord = tones[root] + tones[root + 7] + tones[root + 9] + tones[root + 11]
        tune = [tones[note][:beat] * plucked + drum for note in random.integers(14, 25, 4)]
        bars.append((0.5 * chord * held + np.concatenate(tune)).astype(np.float32))
    track = np.concatenate(bars)[:length]
    return track / track.std(dtype=np.float64).astype(np.float32)


def write_srt(path: Path, spans: np.ndarray, texts: Sequence[str]) -> None:
    def stamp(seconds: float) -> str:
        return clock(max(0, milliseconds(seconds)), ",")

    cues = (
        f"{number}\n{stamp(start)} --> {stamp(end)}\n{text}\n\n"
        for number, ((start, end), text) in enumerate(zip(spans, texts, strict=True), start=1)
    )
    path.write_text("".join(cues), encoding="utf-8")


def write_episode(
    output: Path, name: str, episode: list[tuple[float, Line]], texts: list[str], random: Generator
) -> Iterator[dict[str, object]]:
    """Write the recording and its subtitles, and give the truth about each cue."""
    lines = [line for _, line in episode]
    spans = np.array([(time, time + len(line.samples) / SAMPLE_RATE) for time, line in episode])
    offset = random.choice([-1, 1]) * random.uniform(*OFFSET_SECONDS)
    shown = offset + spans * (1 + random.uniform(-MAX_DRIFT, MAX_DRIFT))
    shown += random.normal(0, JITTER_SECONDS, spans.shape)
    # Either the recording has a break that the subtitles lack, or the other way round.
    with_break = spans if random.random() < 0.5 else shown
    with_break[int(len(lines) * random.uniform(0.1, 0.9)) :] += JUMP_SECONDS

    samples = music(int((spans[-1, 1] + OPENING_SECONDS) * SAMPLE_RATE), random)
    samples *= SPEECH_LEVEL * 10 ** (MUSIC_DECIBELS / 20)
    for line, (start, _) in zip(lines, spans, strict=True):
        samples[round(start * SAMPLE_RATE) :][: len(line.samples)] += line.samples
    soundfile.write(output / f"media/{name}.wav", samples.clip(-1, 1), SAMPLE_RATE)

    right = [line.text for line in lines]
    written = list(right)
    for index in random.choice(len(lines), round(WRONG_TEXT_SHARE * len(lines)), replace=False):
        written[index] = texts[random.integers(len(texts))]
    write_srt(output / f"media/{name}.srt", shown, written)
    write_srt(output / f"reference/{name}.srt", spans, right)
    for index, (line, (start, end)) in enumerate(zip(lines, spans, strict=True)):
        yield {
            "id": f"{name}-{index + 1:04}",
            "episode": name,
            "clip": [round(start, 3), round(end, 3)],
            "speech": [round(start + seconds, 3) for seconds in line.speech],
            "translation": line.text,
            "wrong_text": written[index] != line.text,
        }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    rows, problems = read_manifest(arguments.manifest)
    if problems:
        parser.error(str(problems[0]))
    # Subtitles are read as markup, so `&apos;` has to be an apostrophe on the clean side too.
    texts = [html.unescape(row.translation or row.text or "") for row in rows]
    rows = [
        replace(row, text=None, translation=text) for row, text in zip(rows, texts, strict=True)
    ]
    for folder in ("media", "reference"):
        (arguments.output / folder).mkdir(parents=True, exist_ok=True)
    write_manifest(arguments.output / "clean.jsonl", rows)
    random = np.random.default_rng(arguments.seed)
    with (arguments.output / "truth.jsonl").open("w", encoding="utf-8") as truth:
        for number, episode in enumerate(fill_episodes(rows, random), start=1):
            for cue in write_episode(arguments.output, f"e{number:02}", episode, texts, random):
                print(json.dumps(cue, ensure_ascii=False), file=truth)


if __name__ == "__main__":
    main()
