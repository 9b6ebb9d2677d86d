import io
import runpy
import tarfile
from pathlib import Path

import pytest

RECIPE = Path(__file__).parents[2] / "recipes" / "recipe.py"


@pytest.fixture
def fetch(tmp_path):
    """Fetches an archive of files and links."""

    def fetch(files, links=()):
        with tarfile.open(archive := tmp_path / "corpus.tgz", "w:gz") as tar:
            for name in files:
                member = tarfile.TarInfo(name)
                member.size = 4
                tar.addfile(member, io.BytesIO(b"text"))
            for name, target in dict(links).items():
                member = tarfile.TarInfo(name)
                member.type, member.linkname = tarfile.SYMTYPE, target
                tar.addfile(member)
        runpy.run_path(str(RECIPE))["fetch"](archive.as_uri(), tmp_path / "download")

    return fetch


def test_a_corpus_is_unpacked_with_its_links(fetch, tmp_path):
    fetch(["./corpus/a.txt"], {"corpus/b.txt": "a.txt"})
    assert [path.read_text() for path in (tmp_path / "download/corpus").iterdir()] == ["text"] * 2


@pytest.mark.parametrize(("files", "links"), [(["../outside"], {}), ([], {"link": "../outside"})])
def test_nothing_in_an_archive_reaches_outside_its_folder(fetch, tmp_path, files, links):
    with pytest.raises(tarfile.TarError):
        fetch(files, links)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["corpus.tgz", "download"]
