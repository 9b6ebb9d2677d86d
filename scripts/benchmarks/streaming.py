"""A model from `asr train --streaming` on a test manifest: its errors, its delay, and many streams.

accuracy: the default search and the greedy one that gives partial text, on whole utterances and
with attention masked to chunks, which gives just what a stream's encoder does.

delay: the utterances, a second apart, are fed at the pace of speech. A word's delay runs from its
end, by `asr.align` with whisper-base, until partial text first holds all of it. Words that are
never right in partial text have none.

streams: so many clients each send that audio to `asr serve`, from other starting points. They
share the machine with it. A final text's wait runs from the end of its utterance's audio.
"""

import argparse
import asyncio
import base64
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein
from websockets.asyncio.client import connect

import asr
from asr.audio import SAMPLE_RATE, Samples, read_audio
from scripts.benchmarks.live import in_real_time
from scripts.benchmarks.server_client import serving
from scripts.benchmarks.training import read_utterances
from scripts.measuring import print_table

GAP_SECONDS, MESSAGE_SECONDS = 1.0, 0.1


def accuracy(rows: list[asr.Utterance], options: argparse.Namespace) -> None:
    recognizer, table = asr.load(options.model), []
    model, clips = recognizer.model, [read_audio(row.clip) for row in rows]
    greedy = {"beam_size": 1, "ctc_weight": float(model.network.transducer is None), "lm_weight": 0}
    for seconds in 0, 0.64, 0.32:
        model.network.encoder.chunk_frames = round(seconds / model.frame_seconds)
        table.append({"chunks": f"{1000 * seconds:.0f} ms" if seconds else "none"})
        for name, search in ("default", {}), ("greedy", greedy):
            texts = [result.text for result in recognizer.transcribe_all(clips, **search)]
            for metric in "cer", "wer":
                rate = asr.score([row.text for row in rows], texts, metric).rate
                table[-1][f"{metric.upper()}, {name}"] = f"{100 * rate:.2f}"
    print_table(table)


def one_stream(rows: list[asr.Utterance], seconds: float) -> tuple[Samples, list[float]]:
    """The first utterances, for at least so long, and when each starts."""
    parts, starts = [], [0.0]
    for row in rows:
        parts.append(np.pad(read_audio(row.clip), (0, round(GAP_SECONDS * SAMPLE_RATE))))
        starts.append(starts[-1] + len(parts[-1]) / SAMPLE_RATE)
        if starts[-1] >= seconds:
            break
    return np.concatenate(parts), starts[:-1]


def delay(rows: list[asr.Utterance], options: argparse.Namespace) -> None:
    (samples, starts), aligner = one_stream(rows, options.seconds), asr.load("base")
    words = [
        (word.word.strip(), start + word.end)
        for row, start in zip(rows, starts, strict=False)
        for segment in asr.align(aligner, row.clip, row.text, trust_text=True).segments
        for word in segment.words
    ]
    live, shown = asr.load(options.model).listen(), {}
    for seconds, update in in_real_time(live, samples):
        spoken = [word for word in words if update.start < word[1] < seconds + GAP_SECONDS]
        matches = Levenshtein.opcodes([text for text, _ in spoken], update.text.split())
        for block in matches.as_matching_blocks() if not update.is_final else ():
            for word in spoken[block.a : block.a + block.size]:
                shown.setdefault(word, seconds - word[1])
    print_table([{"words": f"{len(shown)} of {len(words)}", **spread("delay", [*shown.values()])}])


async def client(url: str, samples: Samples, wait: float, events: Counter[str]) -> list[float]:
    """The wait for each final text."""
    size, waits, ended = round(MESSAGE_SECONDS * SAMPLE_RATE), [], {}
    pcm = (samples * 32767).astype("<i2")
    audio = {"input": {"format": {"type": "audio/pcm", "rate": SAMPLE_RATE}}}
    await asyncio.sleep(wait)
    async with connect(url, proxy=None, compression=None) as socket:
        session = {"type": "transcription", "audio": audio}
        await socket.send(json.dumps({"type": "session.update", "session": session}))
        began = time.perf_counter()

        async def speak() -> None:
            for start in range(0, len(pcm), size):
                await asyncio.sleep(began + (start + size) / SAMPLE_RATE - time.perf_counter())
                block = base64.b64encode(pcm[start : start + size]).decode()
                await socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": block}))
            await socket.send(json.dumps({"type": "input_audio_buffer.clear"}))

        speaking, is_over = asyncio.create_task(speak()), False
        while ended or not is_over:
            event = json.loads(await socket.recv())
            kind = event["type"].rpartition(".")[2]
            events[event["error"]["code"] if "error" in event else kind] += 1
            if kind == "speech_stopped":
                ended[event["item_id"]] = began + event["audio_end_ms"] / 1000
            elif kind in ("completed", "failed"):
                waits.append(time.perf_counter() - ended.pop(event["item_id"]))
            is_over |= kind == "cleared"
        await speaking
    return waits


def streams(rows: list[asr.Utterance], options: argparse.Namespace) -> None:
    samples, starts = one_stream(rows, 5 * options.seconds)
    length, events = round(options.seconds * SAMPLE_RATE), Counter()

    async def all_clients(url: str) -> list[list[float]]:
        firsts = np.random.default_rng(0).choice(starts, options.streams) * SAMPLE_RATE
        parts = (np.roll(samples, -int(first))[:length].copy() for first in firsts)
        waits = np.linspace(0, 3, options.streams)
        return await asyncio.gather(
            *(client(url, *own, events) for own in zip(parts, waits, strict=True))
        )

    flags = [f"--model={options.model}", f"--max-requests={options.streams}", *options.flag]
    with tempfile.TemporaryDirectory() as folder, serving(flags, Path(folder)) as server:
        used = sum(server.process.cpu_times()[:2])
        waits = np.concatenate(asyncio.run(all_clients(f"ws://{server.address}/v1/realtime")))
        cores = (sum(server.process.cpu_times()[:2]) - used) / options.seconds
    counts = {name: str(events[name]) for name in ("completed", "delta", "falling_behind")}
    row = {"streams": str(options.streams), **counts, **spread("wait", waits.tolist())}
    print_table([row | {"cores busy": f"{cores:.2f}"}])


def spread(name: str, seconds: list[float]) -> dict[str, str]:
    median, slow = np.quantile(seconds, [0.5, 0.9])
    return {f"median {name}": f"{median:.2f} s", "90th percentile": f"{slow:.2f} s"}


def main() -> None:
    checks = {check.__name__: check for check in (accuracy, delay, streams)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("model")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--seconds", type=float, default=90, help="Of audio in a stream.")
    parser.add_argument("--streams", type=int, default=50)
    parser.add_argument("--flag", action="append", default=[], help="For the server.")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    asr.tune_process(threads=options.threads)
    checks[options.check](read_utterances(options.manifest), options)


if __name__ == "__main__":
    main()
