import pytest

import asr
from asr.corpus.texts import Text, read_texts

PAIRS = [Text("lí hó", "你好"), Text("guá, lí", "我，你")]


def read(folder, name, content, target="text"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_texts([folder / name], target)


@pytest.mark.parametrize("target", ["text", "translation"])
def test_a_plain_line_is_in_the_language_of_the_output_whatever_marks_it_has(tmp_path, target):
    texts = read(tmp_path, "a.txt", '\ufeffWell, yes; "no\r\n\r\n  text, translation \r\n', target)
    assert texts == [Text(**{target: line}) for line in ('Well, yes; "no', "text, translation")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "text\ttranslation\nlí hó\t你好\nguá, lí\t我，你\n"),
        ("a.txt", "Translation\tTranscript\n你好\tlí hó\n我，你\tguá, lí\n"),
        ("a.CSV", 'Phrases,,\n\nid,Text,Translation\n1,lí hó,你好\n2,"guá, lí",我，你\n,,\n'),
        ("a.csv", "text;translation\r\nlí hó;你好\r\ntext;translation\r\nguá, lí;我，你"),
        ("a.jsonl", "\n".join(f'{{"text": "{a}", "translation": "{b}"}}' for a, b in PAIRS)),
    ],
)
def test_a_table_gives_pairs_however_it_was_saved(tmp_path, name, content):
    assert read(tmp_path, name, content, "translation") == PAIRS


@pytest.mark.parametrize("cell", ["guá, lí", '"guá, lí"'])
def test_a_table_of_one_column_keeps_its_commas(tmp_path, cell):
    assert read(tmp_path, "a.csv", f"sentence\n{cell}\n") == [Text("guá, lí")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "lí hó\t你好\nguá\t我\n", r"a\.txt: has no column called text; .*'lí hó'"),
        ("a.csv", "text,translation\nguá,lí,我\n", r"a\.csv:2: has 3 cells for 2 columns"),
        ("a.txt", "\n \n", r"a\.txt: has no text"),
        ("a.txt", "lí".encode("cp1252"), r"a\.txt: not UTF-8"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nhó\n", "save it as plain text"),
        ("a.jsonl", '{"text": "hó"}\n{', r"a\.jsonl:2: "),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, name, content, message):
    with pytest.raises(asr.AsrError, match=message):
        read(tmp_path, name, content)
