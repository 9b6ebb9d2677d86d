"""Recordings that each have a text file of the same name beside them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from asr.corpus.manifest import Problem, Row, Utterance
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings, comparable, without_extension
from asr.errors import AsrError
from asr.text.files import read_lines

TEXT_SUFFIXES = (".txt", ".lab")
NOT_TRANSCRIPTS = ("readme", "license", "licence", "notes")


def find_texts(names: Iterable[str]) -> dict[str, str]:
    """The text files, by the recording that each would belong to. `a.wav.txt` counts too."""
    return {
        comparable(name.rpartition(".")[0]): name
        for name in names
        if name.lower().endswith(TEXT_SUFFIXES)
    }


def read_sidecars(
    folder: Path, texts: dict[str, str], recordings: Recordings, options: ReadOptions
) -> Iterator[Row]:
    unclaimed = dict(texts)
    for key, name in recordings.by_key.items():
        path = str(recordings.folder / name)
        text_name = unclaimed.pop(key, None) or unclaimed.pop(comparable(name), None)
        if text_name is None:
            yield Problem(path, "no text file", "has no text file of the same name")
            continue
        source = folder / text_name
        try:
            text = " ".join(line for _, line in read_lines(source, options.encoding))
        except AsrError as error:
            yield Problem(path, "unreadable text", str(error))
        else:
            yield Utterance(path, text, without_extension(name), origin=f"{source}:1")
    for name in unclaimed.values():
        if Path(name).stem.lower() not in NOT_TRANSCRIPTS:
            yield Problem(str(folder / name), "missing audio", "has no recording of the same name")
