"""Real speech with its text, for the benchmarks of transcription."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asr.audio import SAMPLE_RATE, Samples, read_audio


@dataclass(frozen=True)
class Speech:
    name: str
    samples: Samples
    # The start, the end and the text of each utterance
    cues: tuple[tuple[float, float, str], ...]

    @classmethod
    def of(cls, path: Path, text: str) -> "Speech":
        samples = read_audio(path)
        return cls(path.stem, samples, ((0.0, len(samples) / SAMPLE_RATE, text),))

    @property
    def text(self) -> str:
        return " ".join(text for _, _, text in self.cues)

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE


def librispeech(folder: Path, count: int | None = None) -> list[Speech]:
    """All of the clips, or `count` of them spread evenly over the corpus."""
    texts = dict(
        line.split(" ", 1)
        for transcript in folder.rglob("*.trans.txt")
        for line in transcript.read_text(encoding="utf-8").splitlines()
    )
    paths = sorted(path for path in folder.rglob("*") if path.stem in texts)
    count = min(count or len(paths), len(paths))
    chosen = (paths[index * len(paths) // count] for index in range(count))
    return [Speech.of(path, texts[path.stem]) for path in chosen]


def common_voice(folder: Path) -> list[Speech]:
    with (folder / "validated.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [Speech.of(folder / "clips" / row["path"], row["sentence"]) for row in rows]


def subtitled(folder: Path) -> list[Speech]:
    """The recordings that have an SRT file beside them, with a cue for each utterance."""
    import pysubs2

    recordings = []
    for subtitles in sorted(folder.glob("*.srt")):
        cues = [
            (cue.start / 1000, cue.end / 1000, cue.plaintext) for cue in pysubs2.load(subtitles)
        ]
        siblings = folder.glob(f"{subtitles.stem}.*")
        [audio] = [path for path in siblings if path.suffix not in (".srt", ".txt")]
        recordings.append(Speech(audio.stem, read_audio(audio), tuple(cues)))
    return recordings


def joined(parts: Sequence[Speech]) -> Speech:
    starts = np.cumsum([0, *(part.seconds for part in parts)])
    cues = [
        (offset + start, offset + end, text)
        for offset, part in zip(starts, parts, strict=False)
        for start, end, text in part.cues
    ]
    return Speech(parts[0].name, np.concatenate([part.samples for part in parts]), tuple(cues))


def joined_by(parts: Sequence[Speech], seconds: float) -> list[Speech]:
    """The parts, in order, as recordings of about this length."""
    places = np.cumsum([part.seconds for part in parts]) // seconds
    return [
        joined([part for part, own in zip(parts, places, strict=True) if own == place])
        for place in np.unique(places)
    ]
