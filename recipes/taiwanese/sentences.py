"""Taiwanese: read sentences, learned with the dictionary's words and its example phrases."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import recipe
from taiwanese.run import read

VALID_EVERY = 12  # 60 of the 720 training sentences


def parts(corpus: Path) -> dict[str, list[dict[str, str]]]:
    train, test = (
        [row | {"audio": f"sentences/{row['audio']}"} for row in read(corpus / "sentences" / name)]
        for name in ("train.tsv", "test.tsv")
    )
    valid = train[::VALID_EVERY]
    del train[::VALID_EVERY]
    return {"train": train + read(corpus / "train.tsv"), "valid": valid, "test": test}


def main() -> None:
    arguments = recipe.parser(__file__, "sentences.toml", downloads=False).parse_args()
    with recipe.reporting():
        settings, corpus = recipe.training_settings(arguments), arguments.corpus
        manifests = recipe.prepare(corpus, parts(corpus), arguments.output)
        phrases = read(corpus / "text.tsv")
        pairs = [{key: row[key] for key in ("text", "translation")} for row in phrases]
        arguments.text.append(recipe.write_table(arguments.output / "tables" / "text.csv", pairs))
        recipe.train_and_evaluate(manifests, settings, arguments, ["cer", "wer", "chrf", "bleu"])


if __name__ == "__main__":
    main()
