"""Running asr and its peers on the same audio, each in a process and an environment of its own."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import soundfile

from asr.audio import SAMPLE_RATE
from scripts.measuring import Process
from scripts.speech_sets import Speech

OURS = "asr"
PARAKEET = "parakeet"


def add_peer_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpora", type=Path, help="holds librispeech/ and long/")
    parser.add_argument("--peer-python", type=Path, default=sys.executable)
    parser.add_argument(
        "--peer-models", type=Path, default="peer-models", help="holds MODEL/ from the converters"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use 1/N of the audio")


@dataclass(frozen=True)
class Contender:
    name: str
    model_name: str
    python: Path | str
    model: Path | str
    threads: int
    folder: Path  # For its diagnostics, and the audio

    @classmethod
    def of(cls, name: str, model: str, options: argparse.Namespace, folder: Path) -> "Contender":
        if name == OURS:
            return cls(name, model, sys.executable, model, options.threads, folder)
        converted = options.peer_models / model / name
        return cls(name, model, options.peer_python, converted, options.threads, folder)

    @property
    def is_parakeet_peer(self) -> bool:
        return self.name != OURS and self.model_name == PARAKEET

    def start(self, streams: int = 1) -> Process:
        flags = ["--threads", self.threads, "--streams", streams]
        flags += ["--parakeet"] * self.is_parakeet_peer
        return self.run("-m", "scripts.peers.worker", self.name, self.model, *flags)

    def run(self, *arguments: object) -> Process:
        return Process([self.python, *arguments], self.folder / f"{self.name}.txt")

    def ask(
        self, worker: Process, clips: Sequence[Speech], **request: object
    ) -> tuple[float, list[str]]:
        """The seconds taken, and the texts."""
        paths = [str(self.wav(clip)) for clip in clips]
        answer = json.loads(worker.ask(json.dumps({"paths": paths, **request})))
        return answer["seconds"], answer["texts"]

    def wav(self, clip: Speech) -> Path:
        path = self.folder / f"{clip.name}-{len(clip.samples)}.wav"
        if not path.exists():
            soundfile.write(path, clip.samples.clip(-1, 1), SAMPLE_RATE, subtype="PCM_16")
        return path
