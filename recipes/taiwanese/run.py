"""Taiwanese: dictionary words, with their Tâi-lô spelling and a Mandarin equivalent."""

import csv
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import recipe

VALID_EVERY = 20  # 110 of the 2,200 training words
UNSPOKEN_LABEL = re.compile("【.*?】")  # Such as 【白】, for a colloquial reading


def parts(corpus: Path) -> dict[str, list[dict[str, str]]]:
    train, test = read(corpus / "train.tsv"), read(corpus / "test.tsv")
    valid = train[::VALID_EVERY]
    del train[::VALID_EVERY]
    # The other rows' Mandarin is another word or a definition, which no sound gives away.
    cognates = [row for row in test if row["han"] == row["translation"]]
    return {"train": train, "valid": valid, "test": test, "cognates": cognates}


def read(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8", newline="") as file:
        return [
            {
                "audio": row.get("audio", ""),
                "text": UNSPOKEN_LABEL.sub("", row["tailo"]).lower(),
                "translation": row["mandarin"],
                "han": row["han"],
                "language": "nan",
            }
            for row in csv.DictReader(file, delimiter="\t")
        ]


if __name__ == "__main__":
    recipe.run(__file__, None, parts, config="tailo.toml", metrics=["cer", "wer", "chrf", "bleu"])
