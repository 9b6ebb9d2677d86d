"""LibriSpeech: a folder for each chapter, with its clips and one file of their transcripts."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from asr.corpus.manifest import Row, Utterance
from asr.corpus.readers.kaldi import read_entries
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings

TRANSCRIPT_SUFFIX = ".trans.txt"


def read_librispeech(transcripts: Iterable[Path], options: ReadOptions) -> Iterator[Row]:
    for transcript in transcripts:
        recordings = Recordings(transcript.parent)
        for name, text, origin in read_entries(transcript, options.encoding):
            speaker = name.partition("-")[0]
            path = recordings.find(f"{name}.flac")
            yield Utterance(path, text, name, speaker=speaker, language="en", origin=origin)
