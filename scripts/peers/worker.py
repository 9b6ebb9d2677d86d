"""One contender of the transcription benchmarks, which run this file in its own environment.

Each line of standard input is a JSON object: `paths`, of 16 kHz mono WAV files, and the fields of
`Request`. The answer is a line with their texts and the seconds from samples to text.
"""

import argparse
import json
import sys
import time
import wave
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from queue import SimpleQueue

import numpy as np

WINDOW_SAMPLES = 30 * 16_000


@dataclass(frozen=True)
class Request:
    beam_size: int = 1
    word_timestamps: bool = False


Transcribe = Callable[[np.ndarray, Request], str]
TranscribeAll = Callable[[list[np.ndarray], Request], list[str]]


def load_asr(options: argparse.Namespace) -> TranscribeAll:
    import asr

    asr.tune_process(threads=options.threads)
    model = asr.load(options.model, device="cpu", threads=options.threads)

    def transcribe_all(clips: list[np.ndarray], request: Request) -> list[str]:
        results = model.transcribe_all(clips, language="en", **vars(request))
        return [result.text for result in results]

    return transcribe_all


def load_openvino(options: argparse.Namespace) -> TranscribeAll:
    from openvino_genai import WhisperPipeline

    # A pipeline serves one call at a time, so each stream borrows one.
    idle = SimpleQueue()
    for _ in range(options.streams):
        pipeline = WhisperPipeline(
            options.model,
            "CPU",
            INFERENCE_NUM_THREADS=options.threads // options.streams,
            ENABLE_CPU_PINNING=False,  # Pipelines must not be pinned to the same core.
            CACHE_DIR=str(Path(options.model) / "compiled"),
        )
        idle.put(pipeline)

    def transcribe(clip: np.ndarray, _: Request) -> str:
        pipeline = idle.get()
        timed = len(clip) > WINDOW_SAMPLES
        result = pipeline.generate(
            clip, language="<|en|>", task="transcribe", return_timestamps=timed
        )
        idle.put(pipeline)
        return result.texts[0]

    return side_by_side(transcribe, options.streams)


def load_faster_whisper(options: argparse.Namespace) -> TranscribeAll:
    # CTranslate2 imports these for its converters if they are installed. Its users need neither.
    sys.modules["torch"] = sys.modules["transformers"] = None
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    model = WhisperModel(
        options.model,
        device="cpu",
        compute_type="int8",
        cpu_threads=options.threads // options.streams,
        num_workers=options.streams,
    )

    def transcribe(clip: np.ndarray, request: Request) -> str:
        # On a CPU, the batched pipeline is the faster only for long recordings.
        runner = BatchedInferencePipeline(model) if len(clip) > WINDOW_SAMPLES else model
        segments, _ = runner.transcribe(
            clip, language="en", temperature=0.0, without_timestamps=True, **vars(request)
        )
        return "".join(segment.text for segment in segments)

    return side_by_side(transcribe, options.streams)


def load_espnet(options: argparse.Namespace) -> TranscribeAll:
    import torch

    from scripts.peers.train_espnet import log_mel_of, recognizer

    torch.set_num_threads(options.threads // options.streams)
    idle = SimpleQueue()
    for _ in range(options.streams):
        idle.put(cache(lambda beam_size: recognizer(Path(options.model), beam_size)))

    def transcribe(clip: np.ndarray, request: Request) -> str:
        with_beam = idle.get()
        text = with_beam(request.beam_size)(log_mel_of(clip))[0][0]
        idle.put(with_beam)
        return text

    return side_by_side(transcribe, options.streams)


def load_parakeet(options: argparse.Namespace) -> TranscribeAll:
    from scripts.peers import parakeet

    transcribe_all = parakeet.load(
        options.contender, Path(options.model), options.threads, options.streams
    )
    return lambda clips, _: transcribe_all(clips)


def side_by_side(transcribe: Transcribe, streams: int) -> TranscribeAll:
    """The peers get through clips faster with a thread for each than with all threads on one."""
    pool = ThreadPoolExecutor(streams)
    return lambda clips, request: list(pool.map(transcribe, clips, [request] * len(clips)))


LOADERS = {
    "asr": load_asr,
    "openvino": load_openvino,
    "openvino-static": load_openvino,
    "faster-whisper": load_faster_whisper,
    "espnet": load_espnet,
}


def read_wav(path: str) -> np.ndarray:
    with wave.open(path) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(2**15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender")
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--streams", type=int, required=True, help="clips a peer takes at once")
    parser.add_argument("--parakeet", action="store_true", help="the model is a peer's Parakeet")
    options = parser.parse_args()

    answers, sys.stdout = sys.stdout, sys.stderr  # ESPnet prints as it loads.
    load = load_parakeet if options.parakeet else LOADERS[options.contender]
    transcribe_all = load(options)
    for line in sys.stdin:
        fields = json.loads(line)
        clips = [read_wav(path) for path in fields.pop("paths")]
        start = time.perf_counter()
        texts = transcribe_all(clips, Request(**fields))
        answer = {"seconds": time.perf_counter() - start, "texts": texts}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
