"""Live transcription of the recordings in long/: its errors, its delay, and hours of one stream.

accuracy: the word error rate of the final text, beside that of the same recordings as files, and
how much audio had been fed when each pause ended its utterance. No clock is read.

delay: the audio is fed at the pace of speech, with partial text on, and the wall clock gives the
time from the start of each pause to its final text. Run it on a quiet machine.

endurance: an excerpt and a pause are fed over and over as one stream. It prints the process's
memory, and how far each round's first and last word lie from their places in the second round.

A pause starts after the last frame that the file's speech detector takes for speech. Utterances
that were cut in mid-speech, or by the end of the stream, have no pause and no delay.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

import asr
from asr.audio import SAMPLE_RATE, Samples
from asr.vad.frames import FRAME_SECONDS, frames_in, runs
from asr.vad.options import DEFAULT_VAD
from asr.vad.silero import STEP_LENGTH, speech_probabilities
from scripts import speech_sets
from scripts.measuring import print_table
from scripts.speech_sets import Speech

BLOCK_SECONDS = 0.02
SHORTEST_PAUSE_SECONDS = 0.25
WORD_END_SLACK_SECONDS = 0.5  # Between the end of an utterance's last word and its pause
EXCERPT_SECONDS, ROUND_SECONDS, MEMORY_SAMPLES = 20, 32, 6

Arrival = tuple[float, asr.LiveUpdate]  # With its seconds since the stream began


def in_audio_time(live: asr.LiveSession, samples: Samples) -> Iterator[Arrival]:
    block = round(BLOCK_SECONDS * SAMPLE_RATE)
    for start in range(0, len(samples), block):
        for update in live.feed(samples[start : start + block]):
            yield (start + block) / SAMPLE_RATE, update


def in_real_time(live: asr.LiveSession, samples: Samples) -> Iterator[Arrival]:
    """As from a microphone, each call takes all that has come since the last."""
    began, fed = time.perf_counter(), 0
    while fed < len(samples):
        time.sleep(BLOCK_SECONDS)
        spoken = int((time.perf_counter() - began) * SAMPLE_RATE)
        updates, fed = live.feed(samples[fed:spoken]), spoken
        yield from ((time.perf_counter() - began, update) for update in updates)


def final_delays(samples: Samples, arrivals: list[Arrival]) -> list[float]:
    pauses = runs(speech_probabilities([samples]) < DEFAULT_VAD.neg_threshold)
    pauses = pauses[pauses[:, 1] - pauses[:, 0] >= frames_in(SHORTEST_PAUSE_SECONDS)]
    starts, delays = pauses[:, 0] * FRAME_SECONDS, []
    for seconds, update in arrivals:
        nearest = starts[np.abs(starts - update.end).argmin()]
        if update.is_final and abs(nearest - update.end) <= WORD_END_SLACK_SECONDS:
            delays.append(seconds - nearest)
    return delays


def delay_columns(delays: list[float], finals: int) -> dict[str, str]:
    median, slow = np.quantile(delays, [0.5, 0.9])
    return {
        "utterances that end at a pause": f"{len(delays)} of {finals}",
        "median delay": f"{median:.2f} s",
        "90th percentile": f"{slow:.2f} s",
    }


def accuracy(model: asr.Recognizer, recordings: list[Speech], options: argparse.Namespace) -> None:
    texts, delays, finals = [], [], 0
    for recording in recordings:
        live = model.listen(
            language=options.language, partial_seconds=None, vad_min_silence=options.pause
        )
        arrivals = list(in_audio_time(live, recording.samples))
        updates = [update for _, update in arrivals] + live.finish()
        texts.append(" ".join(update.text for update in updates))
        delays += final_delays(recording.samples, arrivals)
        finals += len(updates)
    files = model.transcribe_all([own.samples for own in recordings], language=options.language)
    references = [own.text for own in recordings]
    row = {"model": options.model}
    for name, hypotheses in ("file", [own.text for own in files]), ("live", texts):
        errors = asr.score(references, hypotheses, metric="wer", normalize="english")
        row |= {"words": str(errors.reference_length), f"WER, {name}": f"{100 * errors.rate:.2f}"}
    print_table([row | delay_columns(delays, finals)])


def delay(model: asr.Recognizer, recordings: list[Speech], options: argparse.Namespace) -> None:
    samples = recordings[0].samples[: round(options.seconds * SAMPLE_RATE)]
    model.transcribe(samples[: 5 * SAMPLE_RATE], language=options.language)  # To warm up
    live = model.listen(language=options.language, vad_min_silence=options.pause)
    used = time.process_time()
    arrivals = list(in_real_time(live, samples))
    cores = (time.process_time() - used) * SAMPLE_RATE / len(samples)
    finals = sum(update.is_final for _, update in arrivals)
    row = {"model": options.model, **delay_columns(final_delays(samples, arrivals), finals)}
    print_table([row | {"partials": str(len(arrivals) - finals), "cores busy": f"{cores:.2f}"}])


def endurance(model: asr.Recognizer, recordings: list[Speech], options: argparse.Namespace) -> None:
    assert ROUND_SECONDS * SAMPLE_RATE % STEP_LENGTH == 0  # Each round then has the same frames.
    excerpt = recordings[0].samples[: EXCERPT_SECONDS * SAMPLE_RATE]
    samples = np.pad(excerpt, (0, ROUND_SECONDS * SAMPLE_RATE - len(excerpt)))
    live, rounds = (
        model.listen(language=options.language),
        int(options.hours * 3600 / ROUND_SECONDS),
    )
    spans, rows = [], []
    for number in range(rounds + 1):
        updates = [update for half in np.split(samples, 2) for update in live.feed(half)]
        finals = [update for update in updates if update.is_final]
        spans.append(np.array([finals[0].start, finals[-1].end]) - number * ROUND_SECONDS)
        if number and (rounds - number) % max(1, rounds // MEMORY_SAMPLES) == 0:
            rows.append(
                {
                    "hours": f"{(number + 1) * ROUND_SECONDS / 3600:.2f}",
                    "resident MB": f"{psutil.Process().memory_info().rss / 1e6:.0f}",
                    "largest shift so far": f"{np.abs(spans[1:] - spans[1]).max():.3f} s",
                    "shift now": f"{np.abs(spans[-1] - spans[1]).max():.3f} s",
                }
            )
    print_table(rows)


def main() -> None:
    checks = {check.__name__: check for check in (accuracy, delay, endurance)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--model", default="base")
    parser.add_argument("--language", default="en", help="An empty one is detected.")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--pause", type=float, help="The seconds that end an utterance.")
    parser.add_argument("--seconds", type=float, default=150, help="Of audio, for delay.")
    parser.add_argument("--hours", type=float, default=3, help="Of audio, for endurance.")
    options = parser.parse_args()

    options.language = options.language or None
    asr.tune_process(threads=options.threads)
    model = asr.load(options.model, threads=options.threads)
    checks[options.check](model, speech_sets.subtitled(options.corpora / "long"), options)


if __name__ == "__main__":
    main()
