"""The error rates of the default path beside those of --exact, on LibriSpeech and Common Voice.

LibriSpeech is scored by WER under Whisper's English normalizer. Common Voice is scored by the mixed
rate, which counts Chinese and Japanese by character, with the two Chinese scripts as one. The
language is given unless --detect is. The texts are kept in OUTPUT, and only those that are not
there yet are made, so that the slow reference path can be run once, or on another device.
A language that a model lacks is skipped, and is then no part of its Common Voice rate.
"""

import argparse
import json
from pathlib import Path

import asr
from scripts import speech_sets
from scripts.measuring import print_table

LIBRISPEECH = "LibriSpeech"
PATHS = ("exact", "default")


def main() -> None:
    options = parse_arguments()
    asr.tune_process()
    sets = {LIBRISPEECH: speech_sets.librispeech(options.corpora / "librispeech")}
    for folder in sorted((options.corpora / "common-voice").iterdir()):
        sets[folder.name] = speech_sets.common_voice(folder)
    sets = {name: clips[:: options.every] for name, clips in sets.items()}
    voices = [clip for name, clips in sets.items() if name != LIBRISPEECH for clip in clips]
    groups = sets | {"Common Voice": voices}
    rows = []
    for model in options.models:
        for path in options.paths:
            texts = transcribe(model, path, sets, options)
            rates = {name: error_rate(name, clips, texts) for name, clips in groups.items()}
            rows.append({"model": Path(model).name, "path": path} | rates)
    print_table(rows)


def transcribe(
    model: str, path: str, sets: dict[str, list[speech_sets.Speech]], options: argparse.Namespace
) -> dict[str, str]:
    file = options.output / f"{Path(model).name}-{path}{'-detect' * options.detect}.json"
    texts = json.loads(file.read_bytes()) if file.exists() else {}
    recognizer = None
    for name, clips in sets.items():
        if waiting := [clip for clip in clips if clip.name not in texts]:
            recognizer = recognizer or asr.load(model, device=options.device, exact=path == "exact")
            language = "en" if name == LIBRISPEECH else name[:2]
            if not recognizer.knows_language(language):
                continue
            samples = [clip.samples for clip in waiting]
            results = recognizer.transcribe_all(
                samples, language=None if options.detect else language
            )
            texts |= {clip.name: own.text for clip, own in zip(waiting, results, strict=True)}
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(texts))
    return texts


def error_rate(name: str, clips: list[speech_sets.Speech], texts: dict[str, str]) -> str:
    clips = [clip for clip in clips if clip.name in texts]
    if not clips:
        return ""
    pair = [clip.text for clip in clips], [texts[clip.name] for clip in clips]
    if name == LIBRISPEECH:
        errors = asr.score(*pair, metric="wer", normalize="english")
    else:
        errors = asr.score(*pair, metric="mer", fold_chinese=True)
    return f"{100 * errors.rate:.2f}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="holds librispeech/ and common-voice/LANGUAGE/")
    parser.add_argument("output", type=Path)
    parser.add_argument("--models", nargs="+", default=["tiny", "base", "small"])
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth clip")
    parser.add_argument("--detect", action="store_true")
    parser.add_argument("--device")
    return parser.parse_args()


if __name__ == "__main__":
    main()
