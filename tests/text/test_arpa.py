import gzip
import math
from itertools import product

import pytest

from asr.errors import AsrError
from asr.text.arpa import read_arpa

# Pruned as SRILM prunes: "a b c" is there, and its suffix "b c" is not.
ARPA = """\
\\data\\
ngram 1=6
ngram 2=4
ngram 3=3

\\1-grams:
-0.9\tc
-1.5\t<unk>
-99\t<s>\t-0.3
-0.7\t</s>
-0.5\ta\t-0.2
-0.6\tb\t0.1

\\2-grams:
-0.4\tb a\t-0.05
-0.2\t<s> a\t-0.15
-0.3\ta b\t-0.25
-0.1\tc </s>

\\3-grams:
-0.11\ta b c
-0.12\t<s> a b
-0.13\tb a b

\\end\\
"""


def by_definition(gram):
    rows = [[*line.split("\t"), "0"] for line in ARPA.splitlines() if "\t" in line]
    table = {tuple(row[1].split()): (float(row[0]), float(row[2])) for row in rows}
    if gram in table:
        return table[gram][0]
    return table.get(gram[:-1], (0, 0))[1] + by_definition(gram[1:])


def read(tmp_path, data, name="lm.arpa"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_arpa(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("lm.arpa", ARPA),
        ("lm.arpa.gz", gzip.compress(ARPA.encode(), mtime=0)),
        ("windows.lm", "\ufeff" + ARPA.replace("\n", "\r\n")),
        ("irstlm.lm", "\n" + ARPA.replace("=", "=     ").replace("\n\n\\end\\\n", "\n\\end\\")),
        ("sphinx.lm", "Made from a corpus\n\n" + ARPA.replace("\t", " ")),
    ],
    ids=["plain", "gzip", "windows", "irstlm", "sphinx"],
)
def test_every_sentence_scores_as_the_format_defines(tmp_path, name, data):
    model = read(tmp_path, data, name)
    for sentence in product(["a", "b", "c", "<unk>"], repeat=3):
        line = ("<s>", *sentence, "</s>")
        total = sum(by_definition(line[max(0, end - 3) : end]) for end in range(2, 6))
        assert model.perplexity([sentence]) == pytest.approx(10 ** (-total / 4), rel=1e-5)


def test_a_closed_vocabulary_rules_no_word_out(tmp_path):
    model = read(tmp_path, ARPA.replace("-1.5\t<unk>\n", "").replace("1=6", "1=5"))
    assert model.unigrams[model.indices["<unk>"]] == pytest.approx(-0.9 * math.log(10))


def test_a_word_may_hold_a_wide_space(tmp_path):
    assert "c\u3000d" in read(tmp_path, ARPA.replace("c", "c\u3000d")).symbols


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"mmap lm http://kheafield.com/code format version 5\n\0\0", ":1: is a KenLM binary"),
        ("iARPA\n\n" + ARPA, ":1: .*compile-lm"),
        ("", ": is not an ARPA file"),
        ("only some sentences\n", ": is not an ARPA file"),
        (ARPA[: ARPA.index("-0.3\ta b")], ":16: the file is cut off after 2 of its 2-grams"),
        (ARPA[: ARPA.index(" b\t-0.25")], ":17: the file is cut off"),
        (ARPA.removesuffix("\\end\\\n"), ":24: the file is cut off"),
        (ARPA.replace("2=4", "2=5"), ":14: 4 2-grams follow, and the header counts 5"),
        (ARPA.replace("ngram 3=3\n", ""), r":19: the file has \\3-grams: where \\end\\"),
        (ARPA.replace("-0.4", "-0,4"), ":15: must be a log probability"),
        (ARPA.replace("-0.4", "nan"), ":15: has a weight that is not a number"),
        (ARPA.replace("b a\t", "b z\t"), ":15: has 'z', which is not among the 1-grams"),
        (ARPA.replace("b a b", "c a b"), ":23: has an n-gram whose context is not listed"),
        (ARPA.replace("b a b", "a b c"), ":23: repeats an earlier n-gram"),
        (ARPA.replace("c", "é").encode("latin-1"), ":7: is not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith(":") else "",
)
def test_a_bad_file_is_named_with_its_line(tmp_path, data, message):
    with pytest.raises(AsrError, match=r"lm\.arpa" + message):
        read(tmp_path, data)


@pytest.mark.parametrize("kept", [-30, -4])
def test_a_download_that_was_cut_off_is_named(tmp_path, kept):
    with pytest.raises(AsrError, match=r"lm\.arpa\.gz: .*ended before"):
        read(tmp_path, gzip.compress(ARPA.encode())[:kept], "lm.arpa.gz")
