"""AISHELL-1: wav/PART/SPEAKER/ID.wav, and one file of transcripts for all the parts."""

import logging
from collections.abc import Iterator
from pathlib import Path

from asr.corpus.manifest import Row, Utterance
from asr.corpus.readers.kaldi import read_entries
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings
from asr.errors import AsrError

TRANSCRIPT = "transcript/aishell_transcript_v0.8.txt"

logger = logging.getLogger("asr")


def find_transcript(folder: Path) -> Path | None:
    """The folder may hold the corpus, be the corpus, or be one part or speaker of it."""
    roots = [folder / "data_aishell", folder, *folder.resolve().parents[:3]]
    return next((root / TRANSCRIPT for root in roots if (root / TRANSCRIPT).is_file()), None)


def read_aishell(folder: Path, transcript: Path, options: ReadOptions) -> Iterator[Row]:
    recordings = Recordings(folder)
    paths = {Path(name).stem: recordings.folder / name for name in recordings.by_key.values()}
    if not paths:
        raise AsrError(f"{folder}: has no audio; unpack each speaker's archive in its wav folder")
    untranscribed = set(paths)
    for name, words, origin in read_entries(transcript, options.encoding):
        if path := paths.get(name):
            untranscribed.discard(name)
            # The spaces mark words for a lexicon. Chinese is written, and scored, without them.
            text = "".join(words.split())
            speaker = path.parent.name
            yield Utterance(str(path), text, name, speaker=speaker, language="zh", origin=origin)
    if untranscribed:
        logger.info(f"Recordings left out for having no transcript: {len(untranscribed):,}")
