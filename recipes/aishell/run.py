"""AISHELL-1: 178 hours of read Mandarin."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import recipe

URL = "https://www.openslr.org/resources/33/data_aishell.tgz"


def download(folder: Path) -> Path:
    recipe.fetch(URL, folder)
    corpus = folder / "data_aishell"
    # The archive holds an archive for each speaker.
    for archive in sorted(corpus.glob("wav/*.tar.gz")):
        recipe.unpack(archive, archive.parent)
        archive.unlink()
    return corpus


def parts(corpus: Path) -> dict[str, Path]:
    audio = corpus / "wav"
    return {"train": audio / "train", "valid": audio / "dev", "test": audio / "test"}


if __name__ == "__main__":
    recipe.run(__file__, download, parts)
