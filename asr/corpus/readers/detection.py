"""Telling what kind of corpus a file or a folder is."""

import glob
import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from asr.corpus import annotations
from asr.corpus.manifest import Problem, Row, Utterance, read_rows
from asr.corpus.readers import aishell, librispeech, sidecar
from asr.corpus.readers.annotated import read_annotated
from asr.corpus.readers.kaldi import read_kaldi
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings, comparable, is_audio, walk
from asr.corpus.readers.subtitled import Entry, read_subtitled
from asr.corpus.readers.table import read_json_table, read_table
from asr.corpus.subtitles import cues, tracks
from asr.errors import AsrError

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
# Common Voice and Hugging Face always give their tables these names.
KNOWN_TABLES = ("validated.tsv", "metadata.csv", "metadata.tsv", "metadata.jsonl")

logger = logging.getLogger("asr")


def read_corpus(source: Path, options: ReadOptions) -> Iterator[Entry]:
    return _read_folder(source, options) if source.is_dir() else _read_file(source, options)


def _read_file(path: Path, options: ReadOptions) -> Iterator[Entry]:
    suffix = path.suffix.lower()
    if path.name == "wav.scp":
        return read_kaldi(path.parent, options)
    if path.name.endswith(librispeech.TRANSCRIPT_SUFFIX):
        return librispeech.read_librispeech([path], options)
    if suffix in WORKBOOK_SUFFIXES:
        raise AsrError(f"{path}: save the sheet as CSV (UTF-8), and prepare that file")
    if suffix in annotations.SUFFIXES:
        return read_annotated(path.parent, [path], options)
    if suffix in cues.SUFFIXES:
        return read_subtitled(path.parent, [path], [], options)
    if suffix in tracks.PICTURE_SUFFIXES:
        raise AsrError(f"{path}: {tracks.OCR_ADVICE}")
    if is_audio(path.name):
        return _read_recording(path, options)
    if suffix in JSON_SUFFIXES:
        has_other_keys = options.columns or path.name in KNOWN_TABLES
        return (read_json_table if has_other_keys else _read_manifest)(path, options)
    if path.name == "validated.tsv" and path.with_name("test.tsv").exists():
        logger.warning(f"{path} includes the rows of test.tsv; to keep them apart, use train.tsv")
    return read_table(path, options)


def _read_recording(path: Path, options: ReadOptions) -> Iterator[Entry]:
    beside = path.parent.glob(f"{glob.escape(path.stem)}.*")
    files = sorted(file for file in beside if file.suffix.lower() in cues.SUFFIXES)
    if not files and path.suffix.lower() not in tracks.CONTAINERS:
        raise AsrError(f"{path}: is one recording; give the folder that holds it and its text")
    return read_subtitled(path.parent, files, [path.parent.resolve() / path.name], options)


def _read_folder(folder: Path, options: ReadOptions) -> Iterator[Entry]:
    if (folder / "wav.scp").exists():
        return read_kaldi(folder, options)
    if transcript := aishell.find_transcript(folder):
        return aishell.read_aishell(folder, transcript, options)

    names = list(walk(folder))

    def ending(*suffixes: str) -> list[Path]:
        return [folder / name for name in names if f"/{name}".lower().endswith(suffixes)]

    if transcripts := ending(librispeech.TRANSCRIPT_SUFFIX):
        return librispeech.read_librispeech(transcripts, options)
    if tables := ending(*(f"/{name}" for name in KNOWN_TABLES)):
        return chain.from_iterable(_read_file(table, options) for table in tables)

    tables = ending(*TABLE_SUFFIXES, "/wav.scp")
    audio = list(filter(is_audio, walk(options.audio_dir) if options.audio_dir else names))
    texts = sidecar.find_texts(names)
    annotated = {path.with_suffix(""): path for path in ending(".textgrid") + ending(".eaf")}
    subtitles = ending(*cues.SUFFIXES)
    recordings = [(options.audio_dir or folder).resolve() / name for name in audio]
    videos = [path for path in recordings if path.suffix.lower() in tracks.CONTAINERS]
    as_annotations = read_annotated(folder, sorted(annotated.values()), options)
    as_subtitles = read_subtitled(folder, subtitles, videos + recordings, options)
    if options.subtitles:
        return as_subtitles
    if annotated and (options.tiers or options.translation_tiers):
        return as_annotations

    # The kind of file that most recordings have is the corpus. In a tie, the later kinds are
    # usually made from the earlier ones: exported from ELAN, or written by a forced aligner.
    kinds: list[tuple[int, Iterator[Entry]]] = [
        (len(ending(".eaf")), as_annotations),
        (len(subtitles), as_subtitles),
        (sum(comparable(n) in texts for n in audio), sidecar.read_sidecars(folder, texts, options)),
        (len(annotated), as_annotations),
    ]
    count, entries = max(kinds, key=lambda kind: min(kind[0], len(audio) or 1))
    if count and (not tables or 2 * count > len(audio)):
        return entries
    if not tables and any(map(tracks.has_tracks, videos)):
        return as_subtitles
    # An earlier run may have left its manifest here, so manifests are the last resort.
    match tables or ending(*WORKBOOK_SUFFIXES) or ending(*JSON_SUFFIXES):
        case [table]:
            return _read_file(table, options)
        case []:
            advice = tracks.OCR_ADVICE if videos else "`asr prepare --help` lists what can be read"
            raise AsrError(f"{folder}: found no transcripts; {advice}")
        case several:
            examples = ", ".join(map(str, several[:5]))
            raise AsrError(f"{folder}: holds several corpora; name the one to read ({examples})")


def _read_manifest(path: Path, options: ReadOptions) -> Iterator[Row]:
    moved = Recordings(options.audio_dir) if options.audio_dir else None
    for written, row in read_rows(path, options.encoding):
        if moved and isinstance(row, Utterance):
            try:
                row = replace(row, audio_filepath=moved.find(str(written["audio_filepath"])))
            except ValueError as error:
                row = Problem(row.origin, "malformed row", str(error))
        yield row
