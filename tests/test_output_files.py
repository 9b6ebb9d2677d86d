import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from asr.errors import AsrError
from asr.output_files import INDEX_NAME, OutputFiles

posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and devices")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text, job="job", overwrite=False, inputs=(), **keywords):
    files = OutputFiles(job, overwrite)
    files.claim([Path(name)], inputs=map(Path, inputs), **keywords)
    files.write_text(Path(name), text)


def test_a_job_replaces_its_own_untouched_file_even_after_a_move():
    write("a/out.txt", "one")
    shutil.move("a", "b")
    write(Path("b/out.txt").absolute(), "two")
    assert Path("b/out.txt").read_text() == "two"


@pytest.mark.parametrize("cause", ["no record", "edited", "another job"])
def test_any_other_file_is_kept_unless_asked(cause):
    if cause != "no record":
        write("out.txt", "one", job="other" if cause == "another job" else "job")
    if cause != "another job":
        Path("out.txt").write_text("uno")
    before, files = Path("out.txt").read_text(), OutputFiles("job")
    with pytest.raises(AsrError, match=f"out.txt: .*{cause}"):
        files.claim([Path("out.txt")])
    assert not files.remove(Path("out.txt"))
    assert Path("out.txt").read_text() == before
    write("out.txt", "two", overwrite=True)
    write("out.txt", "three")
    assert files.remove(Path("absent.txt")) and OutputFiles("job").remove(Path("out.txt"))
    assert not Path("out.txt").exists()


def test_an_edit_made_during_the_work_is_kept():
    write("out.txt", "one")
    files = OutputFiles("job")
    files.claim([Path("out.txt")])
    Path("out.txt").write_text("corrected")
    with pytest.raises(AsrError, match="edited"):
        files.write_text(Path("out.txt"), "two")
    assert Path("out.txt").read_text() == "corrected"


def test_a_file_that_no_index_knows_is_taken_over_if_its_bytes_stay_the_same():
    Path("out.txt").write_text("one")
    with pytest.raises(AsrError, match="no record"):
        write("out.txt", "two", allow_identical=True)
    write("out.txt", "one", allow_identical=True)
    write("out.txt", "two")


@posix
@pytest.mark.parametrize("route", ["in.txt", "sub/../in.txt", "soft", "hard", "here/in.txt"])
def test_an_input_is_never_replaced_or_removed(route):
    write("in.txt", "one")
    Path("sub").mkdir(), Path("soft").symlink_to("in.txt"), os.link("in.txt", "hard")
    Path("here").symlink_to(".")
    files = OutputFiles("job", overwrite=True)
    with pytest.raises(AsrError, match="is an input"):
        files.claim([Path(route)], inputs=[Path("absent"), Path("in.txt")])
    assert not files.remove(Path(route))


@posix
def test_links_pipes_and_devices_are_written_through():
    Path("link").symlink_to("elsewhere/out.txt")
    write("link", "one"), write("link", "two")
    assert Path("link").is_symlink() and Path("elsewhere/out.txt").read_text() == "two"

    os.mkfifo("pipe")
    read = []
    reader = threading.Thread(target=lambda: read.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    write("pipe", "three")
    reader.join(5)
    assert read == ["three"] and Path("pipe").is_fifo()

    terminal, device = os.openpty()
    write(os.ttyname(device), "four")
    assert os.read(terminal, 100) == b"four"
    assert not Path(INDEX_NAME).exists()


@posix
def test_standard_output_that_goes_to_a_file_is_added_to():
    program = (
        "from pathlib import Path; from asr.output_files import OutputFiles\n"
        "files, path = OutputFiles('job'), Path('/dev/stdout'); files.claim([path])\n"
        "print('two'); files.write_text(path, 'three\\n'); print('four')"
    )
    Path("log").write_text("one\n")
    with Path("log").open("a") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert Path("log").read_text().split() == ["one", "two", "three", "four"]


@posix
def test_a_private_file_stays_private_and_a_long_name_can_be_written():
    name = "會" * 83 + ".txt"
    write(name, "one")
    Path(name).chmod(0o600)
    write(name, "two")
    assert Path(name).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["file/out.txt", "folder", "x" * 300])
def test_a_place_that_cannot_be_written_is_found_by_the_claim(name):
    Path("file").touch(), Path("folder").mkdir()
    with pytest.raises(AsrError, match="cannot be written"):
        OutputFiles("job", overwrite=True).claim([Path(name)])


def test_a_kill_between_the_index_and_the_file_leaves_the_file_ours(monkeypatch):
    write("out.txt", "one")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "fsync", sys.exit)
        write("out.txt", "two")
    write("out.txt", "three")


def test_the_index_does_not_grow_with_the_number_of_runs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    write("kept.txt", "one")
    for number in range(300):
        write(f"{number}.txt", "text")
        Path(f"{number}.txt").unlink()
    assert len(Path(INDEX_NAME).read_text().splitlines()) < 120
    write("kept.txt", "two")
