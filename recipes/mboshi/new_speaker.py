"""Mboshi from minutes of transcripts, tested on a speaker whom the model has not heard."""

import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import recipe
from mboshi.run import download, read

TEST_SPEAKER = "martial"
VALID_SHARE = 0.1
AUDIO_SUFFIXES = (".wav", ".opus")  # As published, and as it may have been re-encoded

Rows = list[dict[str, str]]


def divide(corpus: Path, count: int) -> tuple[dict[str, Rows], Rows, Rows]:
    """The parts, and the rows that give only their text and only their audio."""
    train = read(corpus, "train")
    test = [row for row in train + read(corpus, "dev") if row["speaker"] == TEST_SPEAKER]
    others = [row for row in train if row["speaker"] != TEST_SPEAKER]
    tested = {row["text"] for row in test}
    others = [row for row in others if row["text"] not in tested]
    random.Random(0).shuffle(others)
    held_out, rest = round(VALID_SHARE * count), others[count:]
    parts = {"train": others[held_out:count], "valid": others[:held_out], "test": test}
    return parts, rest[::2], rest[1::2]


def main() -> None:
    options = recipe.parser(__file__, "new-speaker.toml", downloads=True)
    options.add_argument("--utterances", type=int, default=300, help="300 are 15 minutes")
    options.add_argument("--extra", nargs="+", choices=["text", "audio"], default=[])
    arguments = options.parse_args()
    with recipe.reporting():
        settings, output = recipe.training_settings(arguments), arguments.output
        corpus = arguments.corpus or download(output / "download")
        parts, texts, recordings = divide(corpus, arguments.utterances)
        manifests = recipe.prepare(corpus, parts, output)
        if "text" in arguments.extra:
            sentences = [{"text": row["text"]} for row in texts]
            arguments.text.append(recipe.write_table(output / "tables" / "text.csv", sentences))
        if "audio" in arguments.extra:
            copies = (corpus / (row["audio"] + end) for row in recordings for end in AUDIO_SUFFIXES)
            arguments.untranscribed += filter(Path.exists, copies)
        recipe.train_and_evaluate(manifests, settings, arguments)


if __name__ == "__main__":
    main()
