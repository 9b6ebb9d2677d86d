import tracemalloc

import pytest

from asr.errors import AsrError
from asr.limits import LINE_CHARACTERS
from asr.text.files import open_utf8, read_lines, read_text


def iterate(path):
    with open_utf8(path) as file:
        return list(file)


@pytest.mark.parametrize("read", [read_text, iterate, lambda path: list(read_lines(path))])
def test_a_line_past_the_limit_is_refused_before_it_is_in_memory(tmp_path, read):
    with (tmp_path / "a.txt").open("wb") as file:
        file.write(b"short\n")
        file.truncate(10 * LINE_CHARACTERS)
    tracemalloc.start()
    try:
        with pytest.raises(AsrError, match=r"a\.txt:2: .* limit of 10,000,000 characters"):
            read(tmp_path / "a.txt")
        assert tracemalloc.get_traced_memory()[1] < 3 * LINE_CHARACTERS
    finally:
        tracemalloc.stop()


def test_a_line_at_the_limit_is_read(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a" * LINE_CHARACTERS + b"\r\nb")
    assert [len(line) for _, line in read_lines(tmp_path / "a.txt")] == [LINE_CHARACTERS, 1]


def test_naming_utf8_still_drops_a_byte_order_mark(tmp_path):
    (tmp_path / "a.txt").write_text("é", "utf-8-sig")
    assert read_text(tmp_path / "a.txt", "UTF8") == "é"
