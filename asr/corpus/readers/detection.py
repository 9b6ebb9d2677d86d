"""Telling what kind of corpus a file or a folder is."""

import glob
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from asr.audio import is_media
from asr.corpus import annotations
from asr.corpus.manifest import JSON_SUFFIXES, WORKBOOK_SUFFIXES, Problem, Row, Utterance, read_rows
from asr.corpus.readers import aishell, kaldi, librispeech, sidecar
from asr.corpus.readers.annotated import read_annotated
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings, recording_key, walk
from asr.corpus.readers.subtitled import Entry, read_subtitled
from asr.corpus.readers.table import read_json_table, read_table
from asr.corpus.subtitles import cues, tracks
from asr.errors import AsrError
from asr.output_files import INDEX_NAME, OutputFiles, digest

TABLE_SUFFIXES = (".csv", ".tsv")
# Common Voice and Hugging Face always give their tables these names.
KNOWN_TABLES = ("validated.tsv", "metadata.csv", "metadata.tsv", "metadata.jsonl")
_OTHER_TEXTS = "name any text files with --transcripts, or see what `asr prepare --help` lists"

logger = logging.getLogger("asr")


class Source(NamedTuple):
    """A corpus that has been recognized. Nothing is read until `entries` is iterated."""

    files: Sequence[Path]  # Those that hold its text and times
    entries: Iterator[Entry]


def find_corpus(path: Path, options: ReadOptions) -> Source:
    if not path.exists():
        raise AsrError(f"{path}: no such file or folder")
    if path.is_dir():
        return _folder(path, options)
    if options.transcripts or options.translations:
        raise sidecar.NoTextsError(f"{path}: --transcripts and --translations are for a folder")
    return _file(path, options)


def find_corpora(paths: Sequence[Path], options: ReadOptions) -> list[Source]:
    """A choice of text files is for those of the sources that have such files."""
    sources, errors = [], []
    for path in paths:
        try:
            sources.append(find_corpus(path, options))
        except sidecar.NoTextsError as error:
            errors.append(error)
            if len(errors) == len(paths):
                raise errors[0] from None
            sources.append(find_corpus(path, replace(options, transcripts=None, translations=None)))
    return sources


def as_transcribed(files: Iterable[Path]) -> set[str]:
    """The text and subtitle files among these that a model wrote, and nobody has edited."""
    outputs, found = OutputFiles(""), set()
    has_index = cache(lambda folder: Path(folder, INDEX_NAME).exists())
    for name in map(str, files):
        if name.endswith((".txt", ".srt", ".vtt")) and has_index(name[: name.rfind(os.sep) + 1]):
            entry = outputs.entry(Path(name))
            is_model = entry and entry.job.startswith(("transcribe", "translate"))
            if entry and is_model and entry.digest == digest(Path(name)):
                found.add(name)
    return found


def _file(path: Path, options: ReadOptions) -> Source:
    suffix = path.suffix.lower()
    nearby = Recordings(options.audio_dir or path.parent)
    if path.name == "wav.scp":
        return _kaldi(path.parent, options)
    if path.name.endswith(librispeech.TRANSCRIPT_SUFFIX):
        return Source([path], librispeech.read_librispeech([path], options))
    if suffix in WORKBOOK_SUFFIXES:
        raise AsrError(f"{path}: save the sheet as CSV (UTF-8), and prepare that file")
    if suffix in annotations.SUFFIXES:
        return Source([path], read_annotated(path.parent, [path], nearby, options))
    if suffix in cues.SUFFIXES:
        return Source([path], read_subtitled([path], [], nearby, options))
    if suffix in tracks.PICTURE_SUFFIXES:
        raise AsrError(f"{path}: {tracks.OCR_ADVICE}")
    if is_media(path):
        beside = path.parent.glob(f"{glob.escape(path.stem)}.*")
        files = sorted(file for file in beside if file.suffix.lower() in cues.SUFFIXES)
        if not files and suffix not in tracks.CONTAINERS:
            raise AsrError(f"{path}: is one recording; give the folder that holds it and its text")
        recording = path.parent.resolve() / path.name
        return Source([path, *files], read_subtitled(files, [recording], nearby, options))
    if suffix in JSON_SUFFIXES:
        has_other_keys = options.columns or path.name.lower() in KNOWN_TABLES
        read = read_json_table if has_other_keys else _read_manifest
        return Source([path], read(path, options))
    if path.name == "validated.tsv" and path.with_name("test.tsv").exists():
        logger.warning(f"{path} includes the rows of test.tsv; to keep them apart, use train.tsv")
    return Source([path], read_table(path, options))


def _kaldi(folder: Path, options: ReadOptions) -> Source:
    return Source([folder / name for name in kaldi.FILES], kaldi.read_kaldi(folder, options))


def _folder(folder: Path, options: ReadOptions) -> Source:
    recordings = Recordings(options.audio_dir or folder)
    if options.transcripts or options.translations:
        names = list(walk(folder))
        texts, translations = (
            sidecar.named_texts(folder, names, recordings, pattern) if pattern else None
            for pattern in (options.transcripts, options.translations)
        )
        chosen = _sidecars(texts, translations, recordings, options)
        return _with_audio(folder, names, chosen, recordings)
    if (folder / "wav.scp").exists():
        return _kaldi(folder, options)
    if transcript := aishell.find_transcript(folder):
        return Source([transcript], aishell.read_aishell(folder, transcript, options))

    names = list(walk(folder))
    if transcripts := _ending(folder, names, librispeech.TRANSCRIPT_SUFFIX):
        return Source(transcripts, librispeech.read_librispeech(transcripts, options))
    if tables := _ending(folder, names, *(f"/{name}" for name in KNOWN_TABLES)):
        return Source(tables, chain.from_iterable(_file(t, options).entries for t in tables))

    tables = _ending(folder, names, *TABLE_SUFFIXES, "/wav.scp")
    if source := _beside_recordings(folder, names, recordings, bool(tables), options):
        return _with_audio(folder, names, source, recordings)
    # An earlier run may have left its manifest here, so manifests are the last resort.
    workbooks = _ending(folder, names, *WORKBOOK_SUFFIXES)
    match tables or workbooks or _ending(folder, names, *JSON_SUFFIXES):
        case [table]:
            return _file(table, options)
        case []:
            has_videos = any(name.lower().endswith(tracks.CONTAINERS) for name in recordings.files)
            advice = tracks.OCR_ADVICE if has_videos else _OTHER_TEXTS
            if not recordings.files and names:
                raise AsrError(f"{folder}: found no recordings; name their folder with --audio-dir")
            raise AsrError(f"{folder}: found no transcripts; {advice}")
        case several:
            examples = ", ".join(map(str, several[:5]))
            raise AsrError(f"{folder}: holds several corpora; name the one to read ({examples})")


def _beside_recordings(
    folder: Path, names: list[str], recordings: Recordings, has_tables: bool, options: ReadOptions
) -> Source | None:
    """The corpus, if it is one in which each recording has a file or a track of its own."""
    audio = [recordings.folder / name for name in recordings.files]
    videos = [path for path in audio if path.suffix.lower() in tracks.CONTAINERS]
    textgrids, elan_files = _ending(folder, names, ".textgrid"), _ending(folder, names, ".eaf")
    annotated = textgrids + elan_files
    subtitles = _ending(folder, names, *cues.SUFFIXES)
    texts = sidecar.texts_beside(folder, names, recordings)

    as_annotations = Source(annotated, read_annotated(folder, annotated, recordings, options))
    as_subtitles = Source(subtitles, read_subtitled(subtitles, videos + audio, recordings, options))
    as_sidecars = _sidecars(texts, None, recordings, options)
    if options.subtitles:
        return as_subtitles
    # Subtitles or texts that were transcribed with the annotations cannot show what was checked.
    rivals = [*subtitles[:1], *texts.paths[:1]]
    is_transcribed = rivals and len(as_transcribed(rivals)) == len(rivals)
    if annotated and (options.tiers or options.translation_tiers or is_transcribed):
        return as_annotations

    # The kind of file that most recordings have is the corpus. In a tie, the later kinds are
    # usually made from the earlier ones: exported from ELAN, or written by a forced aligner.
    kinds = [
        (len(elan_files), as_annotations),
        (len(subtitles), as_subtitles),
        (sum(recording_key(name) in texts.by_recording for name in recordings.files), as_sidecars),
        (len(annotations.group_copies(annotated)), as_annotations),
    ]
    count, source = max(kinds, key=lambda kind: min(kind[0], len(audio) or 1))
    if count and 2 * count > len(audio):
        return source
    if has_tables:
        return None
    others = sidecar.find_texts(folder, names, recordings, options.encoding)
    if any(len(kind.by_recording) > count for kind in others):
        return _sidecars(*sidecar.choose_texts(folder, others), recordings, options)
    if count:
        return source
    return as_subtitles if any(map(tracks.has_tracks, videos)) else None


def _sidecars(
    texts: sidecar.TextFiles | None,
    translations: sidecar.TextFiles | None,
    recordings: Recordings,
    options: ReadOptions,
) -> Source:
    files = [path for kind in (texts, translations) if kind for path in kind.paths]
    return Source(files, sidecar.read_sidecars(texts, translations, recordings, options))


def _with_audio(folder: Path, names: list[str], source: Source, recordings: Recordings) -> Source:
    _report_passed_over(folder, names, source.files, recordings)
    audio = [recordings.folder / name for name in recordings.files]
    return Source([*source.files, *audio], source.entries)


def _ending(folder: Path, names: list[str], *suffixes: str) -> list[Path]:
    return [folder / name for name in names if f"/{name}".lower().endswith(suffixes)]


def _report_passed_over(
    folder: Path, names: list[str], texts: Sequence[Path], recordings: Recordings
) -> None:
    read = set(texts)
    others = (folder / name for name in sorted(set(names).difference(recordings.files)))
    counts = Counter(path.suffix.lower() or "no extension" for path in others if path not in read)
    if total := counts.total():
        kinds = ", ".join(f"{suffix}: {count:,}" for suffix, count in counts.most_common(5))
        logger.info(f"{folder}: passed over {total:,} other file{'s' * (total > 1)} ({kinds})")


def _read_manifest(path: Path, options: ReadOptions) -> Iterator[Row]:
    moved = Recordings(options.audio_dir) if options.audio_dir else None
    for written, row in read_rows(path, options.encoding):
        if isinstance(row, Utterance) and row.text == "":  # It may be only tags, and so no error.
            row = replace(row, text=written["text"])
        if moved and isinstance(row, Utterance):
            try:
                name = written.get("audio_filepath") or written["audio_filename"]
                row = replace(row, audio_filepath=moved.find(str(name)))
            except ValueError as error:
                row = Problem(row.origin, "malformed row", str(error))
        yield row
