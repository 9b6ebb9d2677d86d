"""Mboshi: field recordings of three speakers, with transcripts and French translations."""

import html
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import recipe

URL = "https://github.com/besacier/mboshi-french-parallel-corpus/archive/HEAD.tar.gz"
VALID_ROWS = 100  # Published results validate on the first training rows, and test on dev.


def download(folder: Path) -> Path:
    recipe.fetch(URL, folder)
    return next(folder.glob("mboshi-french-parallel-corpus-*"))


def parts(corpus: Path) -> dict[str, list[dict[str, str]]]:
    train, test = read(corpus, "train"), read(corpus, "dev")
    # A sentence that training holds too can be recalled, where the others have to be translated.
    seen = {row["translation"] for row in train}
    unseen = [row for row in test if row["translation"] not in seen]
    valid, train = train[:VALID_ROWS], train[VALID_ROWS:]
    return {"train": train, "valid": valid, "test": test, "unseen": unseen}


def read(corpus: Path, part: str) -> list[dict[str, str]]:
    """The corpus may be the publisher's repository, or just its folder of utterances."""
    folder = next(corpus.glob(f"full_corpus_newsplit/{part}"), corpus / part)
    names = sorted(
        path.name.removesuffix(".mb.cleaned") for path in folder.glob("[!.]*.mb.cleaned")
    )
    return [
        {
            "id": name,
            "audio": str(folder.relative_to(corpus) / name),
            "text": (folder / f"{name}.mb.cleaned").read_text("utf-8").strip(),
            "translation": french((folder / f"{name}.fr.cleaned.noPunct").read_text("utf-8")),
            "speaker": name.partition("_")[0],
            "language": "mdw",
        }
        for name in names
    ]


def french(tokenized: str) -> str:
    """The corpus writes `qu&apos; on` for qu'on. Scored like that, `apos` would be a free word."""
    text = html.unescape(tokenized).replace('"', "").lower()
    return " ".join(re.sub(r"'\s+", "'", text).split())


if __name__ == "__main__":
    recipe.run(__file__, download, parts)
