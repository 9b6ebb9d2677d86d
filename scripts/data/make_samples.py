"""Synthesize the speech samples in data/, and their manifest.

Run it in an environment of its own, as Piper is no dependency of the package:

    pip install piper-tts huggingface_hub soundfile soxr
    python -m scripts.data.make_samples data
"""

import argparse
import json
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SAMPLE_RATE = 16_000
MARGIN_SECONDS = 0.1  # Piper starts to speak at once, which no real recording does.
# Piper's noise cannot be seeded, so it is off and every run speaks alike.
DELIVERY = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0, volume=0.7)

# No numbers or names, so that each has one right spelling.
SENTENCES = (
    "The morning train was late again.",
    "Please leave the window open.",
    "She found a small key under the table.",
    "Can you hear the rain on the roof?",
    "We walked home along the river.",
    "My brother is making fresh bread.",
    "The children are playing in the garden.",
    "Where did you put the yellow box?",
    "A cold wind came down from the hills.",
    "He told us a very long story.",
    "The market is closed this evening.",
    "Thank you for your kind letter.",
)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path, help="the folder to write into")
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)

    files = [hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json")]
    voice = PiperVoice.load(*files)
    with (output / "samples.jsonl").open("w", encoding="utf-8") as manifest:
        for number, sentence in enumerate(SENTENCES, start=1):
            path = output / f"sample-{number:02}.flac"
            samples = speak(voice, sentence)
            soundfile.write(path, samples, SAMPLE_RATE, compression_level=1.0)
            row = {
                "id": path.stem,
                "audio_filepath": path.name,
                "duration": len(samples) / SAMPLE_RATE,
                "text": sentence,
                "language": "en",
            }
            print(json.dumps(row), file=manifest)


def speak(voice: PiperVoice, sentence: str) -> np.ndarray:
    (speech,) = voice.synthesize(sentence, DELIVERY)
    samples = soxr.resample(speech.audio_float_array, speech.sample_rate, SAMPLE_RATE)
    margin = round(MARGIN_SECONDS * SAMPLE_RATE)
    to_whole_hundredths = -len(samples) % (SAMPLE_RATE // 100)
    return np.pad(samples, (margin, margin + to_whole_hundredths))


if __name__ == "__main__":
    main()
