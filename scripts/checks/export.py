"""Check a fine-tuned Whisper in transformers and faster-whisper, on clips and on a long recording.

    pip install transformers faster-whisper
    asr export runs/mine --output exported
    python -m scripts.checks.export exported test.jsonl

The long recording is the manifest's first clips with pauses between them. A clip is well timed if
the segment that covers its middle holds most of its text.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel
from rapidfuzz import fuzz

import asr
from asr.audio import SAMPLE_RATE, Samples, read_audio
from asr.corpus.manifest import read_manifest
from asr.evaluation.pairs import reference_field

PAUSE_SECONDS = 0.3, 2.0
CLOSE_PERCENT = 70

Segments = list[tuple[float, float, str]]


class Transformers:
    """Given no language or task, so that the export's own defaults are checked too."""

    def __init__(self, folder: Path) -> None:
        self.processor = transformers.WhisperProcessor.from_pretrained(folder)
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(
            folder, dtype=torch.float32
        )

    def text(self, clip: Samples) -> str:
        inputs = self.processor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return self._decode(self.model.generate(**inputs)[0])

    def segments(self, recording: Samples) -> Segments:
        inputs = self.processor(
            recording,
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            truncation=False,
            padding="longest",
            return_attention_mask=True,
        )
        [found] = self.model.generate(**inputs, return_timestamps=True, return_segments=True)[
            "segments"
        ]
        return [(float(s["start"]), float(s["end"]), self._decode(s["tokens"])) for s in found]

    def _decode(self, tokens: torch.Tensor) -> str:
        return self.processor.decode(tokens, skip_special_tokens=True).strip()


class FasterWhisper:
    def __init__(self, folder: Path) -> None:
        generation = json.loads((folder / "generation_config.json").read_bytes())
        self.request = {key: generation[key] for key in ("language", "task") if key in generation}
        copied = ["tokenizer.json", "preprocessor_config.json"]
        with tempfile.TemporaryDirectory() as converted:
            TransformersConverter(str(folder), copy_files=copied).convert(converted, force=True)
            self.model = WhisperModel(converted, "cpu", compute_type="float32")

    def text(self, clip: Samples) -> str:
        found = self.segments(clip, without_timestamps=True, beam_size=1, temperature=0)
        return " ".join(text for _, _, text in found)

    def segments(self, recording: Samples, **options: object) -> Segments:
        found, _ = self.model.transcribe(recording, **self.request, **options)
        return [(segment.start, segment.end, segment.text.strip()) for segment in found]


def joined(clips: list[Samples]) -> tuple[Samples, np.ndarray]:
    """One recording, and the start and end of each clip in it."""
    pauses = np.random.default_rng(0).uniform(*PAUSE_SECONDS, len(clips)) * SAMPLE_RATE
    parts = [np.pad(clip, (int(pause), 0)) for clip, pause in zip(clips, pauses, strict=True)]
    ends = np.cumsum([len(part) for part in parts])
    return np.concatenate(parts), np.c_[ends - list(map(len, clips)), ends] / SAMPLE_RATE


def is_shown(segments: Segments, text: str, span: np.ndarray) -> bool:
    shown = " ".join(words for start, end, words in segments if start < span.mean() < end)
    return fuzz.partial_ratio(text, shown) >= CLOSE_PERCENT and len(shown) > len(text) / 2


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="a folder from `asr export`")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=100)
    options = parser.parse_args()
    asr.tune_process()
    exact, default = (asr.load(options.model, device="cpu", exact=flag) for flag in (True, False))
    rows = read_manifest(options.manifest)[0][: options.clips]
    references = [getattr(row, reference_field(exact.model.task)) for row in rows]
    clips = [read_audio(row.clip) for row in rows]
    peers = {"transformers": Transformers(options.model)}
    peers |= {"faster-whisper": FasterWhisper(options.model)}

    texts = {
        "asr --exact": [result.text for result in exact.transcribe_all(clips)],
        "asr": [result.text for result in default.transcribe_all(clips)],
        **{name: list(map(peer.text, clips)) for name, peer in peers.items()},
    }
    for name, own in texts.items():
        same = sum(map(str.__eq__, own, texts["asr --exact"]))
        rate = asr.score(references, own, "cer").rate
        print(f"{name}, clips: CER {rate:.1%}, {same} of {len(clips)} the same as asr --exact")

    recording, spans = joined(clips)
    ours = [(s.start, s.end, s.text) for s in default.transcribe(recording).segments]
    results = {"asr": ours} | {name: peer.segments(recording) for name, peer in peers.items()}
    for name, segments in results.items():
        rate = asr.score(" ".join(references), " ".join(s[2] for s in segments), "cer").rate
        timed = sum(map(partial(is_shown, segments), references, spans))
        print(
            f"{name}, {spans[-1, 1]:.0f} s: CER {rate:.1%}, {len(segments)} segments, "
            f"{timed} of {len(clips)} clips well timed"
        )


if __name__ == "__main__":
    main()
