"""Recordings that each have a text file of the same name, beside them or in a parallel folder."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from posixpath import commonpath

from asr.corpus.manifest import Problem, Row, Utterance
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings, comparable, walk, without_extension
from asr.errors import AsrError
from asr.text.files import read_lines
from asr.text.normalize import caseless

TEXT_SUFFIXES = (".txt", ".lab")
BESIDE = "*.txt or *.lab"
NOT_TRANSCRIPTS = ("readme", "license", "licence", "notes")
# Text that programs keep for each recording, and that is not what was said
OTHER_SUFFIXES = (
    *(".eaf", ".textgrid", ".srt", ".vtt", ".ass", ".ssa", ".csv", ".tsv", ".jsonl", ".ctm"),
    *(".stm", ".rttm", ".cha", ".cue", ".log", ".md5", ".sha1", ".sha256", ".nfo", ".bak"),
    *(".yaml", ".yml", ".toml", ".ini", ".pdf"),
)
SAMPLED_FILES, SAMPLED_LINES = 5, 20
_TIME = r"\d[\d.:]*"
_TIMED_LINE = re.compile(rf"\s*{_TIME}\s+{_TIME}(\s.*)?|.*\s{_TIME}\s+{_TIME}\s*|[-+\d\s.,e]+")
_MARKUP = re.compile(r'\s*(<\?xml|<!DOCTYPE|<html|\[?\{\s*("|$)|\{\\rtf|File type = )|.*\0', re.I)

logger = logging.getLogger("asr")


class NoTextsError(AsrError):
    """A source has none of the text files that the user chose."""


@dataclass
class TextFiles:
    """Files of one kind, such as `transcriptions/*.words`, and the recordings that they are for."""

    pattern: str
    by_recording: dict[str, Path] = field(default_factory=dict)  # By its `recording_key`
    unpaired: dict[Path, str] = field(default_factory=dict)  # With the reason

    @property
    def paths(self) -> list[Path]:
        return [*self.by_recording.values(), *self.unpaired]


def texts_beside(folder: Path, names: Iterable[str], recordings: Recordings) -> TextFiles:
    """`a.wav` takes the `a.txt`, `a.lab` or `a.wav.txt` in its own folder."""
    unclaimed = {
        comparable(name.rpartition(".")[0]): folder / name
        for name in names
        if name.lower().endswith(TEXT_SUFFIXES)
    }
    texts = TextFiles(BESIDE)
    for key, name in recordings.by_key.items():
        if path := unclaimed.pop(key, None) or unclaimed.pop(comparable(name), None):
            texts.by_recording[key] = path
    texts.unpaired = dict.fromkeys(unclaimed.values(), "has no recording of the same name")
    return texts


def find_texts(
    folder: Path, names: Sequence[str], recordings: Recordings, encoding: str
) -> list[TextFiles]:
    """Each kind of file that is named like the recordings and holds plain sentences."""
    kinds = _kinds(folder, names, recordings)
    kinds = [
        kind
        for kind in kinds
        if not kind.pattern.lower().endswith(OTHER_SUFFIXES) and _is_prose(kind, encoding)
    ]
    most = max((len(kind.by_recording) for kind in kinds), default=0)
    return [kind for kind in kinds if 2 * len(kind.by_recording) > most or _is_named(kind)]


def choose_texts(
    folder: Path, kinds: Sequence[TextFiles]
) -> tuple[TextFiles | None, TextFiles | None]:
    """The transcripts and the translations, where their names or the lack of rivals tell."""
    translations = [kind for kind in kinds if _is_named(kind) == "translation"]
    others = [kind for kind in kinds if kind not in translations]
    transcripts = [kind for kind in others if _is_named(kind)] or others
    if len(transcripts) > 1 or (not transcripts and len(translations) > 1):
        raise AsrError(
            f"{folder}: its recordings have several kinds of text file ({_listed(kinds)}); "
            "name one with --transcripts, in quotes, and any translations with --translations"
        )
    texts = transcripts[0] if transcripts else None
    translated = translations[0] if len(translations) == 1 else None
    for role, kind in (("transcripts", texts), ("translations", translated)):
        if kind:
            logger.info(f"{folder}: taking the {role} from {kind.pattern}")
    return texts, translated


def named_texts(
    folder: Path, names: Sequence[str], recordings: Recordings, pattern: str
) -> TextFiles:
    """Those that the user chose: by their folder, by their ending, or as `FOLDER/*ENDING`."""
    place, star, ending = pattern.rpartition("*")
    if not star:
        is_ending = re.fullmatch(r"(\.[^./\\]+)+", pattern)
        place, ending = ("", pattern) if is_ending else (pattern, "")
    part = caseless(f"/{Path(place).as_posix().lstrip('*/')}/") if place.strip("*/") else "/"
    root, within = folder, [name for name in names if part in caseless(f"/{name}")]
    if not within and Path(place).is_dir():  # It starts at the working folder.
        root, within = Path(place), list(walk(Path(place)))
    kinds = _kinds(root, within, recordings)
    if ending:
        exact = [kind for kind in kinds if caseless(kind.pattern) == caseless(f"{place}*{ending}")]
        kinds = exact or [_paired(pattern, root, _stems(within, ending), recordings)]
    match [kind for kind in kinds if kind.by_recording]:
        case [kind]:
            return kind
        case []:
            there = _listed(_kinds(folder, names, recordings))
            advice = f"there are {there}" if there else "name their folder with --audio-dir"
            raise NoTextsError(
                f"{folder}: nothing in {pattern} is named like a recording; {advice}"
            )
        case several:
            raise AsrError(f"{folder}: {pattern} could be any of {_listed(several)}; choose one")


def read_sidecars(
    texts: TextFiles | None,
    translations: TextFiles | None,
    recordings: Recordings,
    options: ReadOptions,
) -> Iterator[Row]:
    needed = texts or translations
    assert needed
    # A folder that only keeps the audio apart from the texts, such as wavs/, is no part of an id.
    folders = [name.rpartition("/")[0] for name in recordings.by_key.values()]
    common = "" if needed.pattern == BESIDE else commonpath(folders)

    def read(kind: TextFiles | None, key: str) -> str | None:
        path = kind.by_recording.get(key) if kind else None
        return " ".join(line for _, line in read_lines(path, options.encoding)) if path else None

    for key, name in recordings.by_key.items():
        path = str(recordings.folder / name)
        sources = [kind.by_recording.get(key) for kind in (texts, translations) if kind]
        if not (source := next(filter(None, sources), None)):
            yield Problem(path, "no text file", "has no text file of the same name")
            continue
        try:
            text, translation = read(texts, key), read(translations, key)
        except AsrError as error:
            yield Problem(path, "unreadable text", str(error))
        else:
            name = without_extension(name.removeprefix(f"{common}/"))
            yield Utterance(path, text, name, translation=translation, origin=f"{source}:1")
    for source, reason in needed.unpaired.items():
        if source.stem.lower() not in NOT_TRANSCRIPTS:
            yield Problem(str(source), "missing audio", reason)


def _kinds(folder: Path, names: Sequence[str], recordings: Recordings) -> list[TextFiles]:
    """Files are of one kind if they share an ending, and a folder that the recordings lack."""
    stems = {key.rpartition("/")[2] for key in recordings.by_key}
    audio_folders = _folder_names(recordings.by_key)
    audio = set(recordings.files)
    by_folder: dict[str, list[str]] = defaultdict(list)
    endings: dict[tuple[str, str], str] = {}
    for name in (name for name in names if name not in audio):
        *folders, stem = name.split("/")
        own = next((f"{each}/" for each in folders if caseless(each) not in audio_folders), "")
        by_folder[own].append(name)
        ending = ""
        while caseless(stem) not in stems and "." in stem:
            stem, _, extension = stem.rpartition(".")
            ending = f".{extension}{ending}"
        if caseless(stem) in stems:
            endings.setdefault((own, ending.lower()), ending)
    kinds = (
        _paired(f"{own}*{ending}", folder, _stems(by_folder[own], ending), recordings)
        for (own, _), ending in endings.items()
    )
    return [kind for kind in kinds if kind.by_recording]


def _stems(names: Iterable[str], ending: str) -> dict[str, str]:
    """By name, the path without its ending of each file that has it."""
    return {
        name: caseless(name[: len(name) - len(ending)])
        for name in names
        if name.lower().endswith(ending.lower())
    }


def _paired(
    pattern: str, folder: Path, stems: Mapping[str, str], recordings: Recordings
) -> TextFiles:
    """Folders that both sides have, such as a speaker's, must agree. The others mean nothing."""
    shared = _folder_names(stems.values()) & _folder_names(recordings.by_key)

    def place(key: str) -> tuple[str, ...]:
        *folders, stem = key.split("/")
        return *(each for each in folders if each in shared), stem

    audio, texts = defaultdict(list), defaultdict(list)
    for key in recordings.by_key:
        audio[place(key)].append(key)
    for name, stem in stems.items():
        texts[place(stem)].append(name)
    kind = TextFiles(pattern)
    for name, stem in stems.items():
        keys, rivals = audio[place(stem)], texts[place(stem)]
        if stem in recordings.by_key:
            kind.by_recording[stem] = folder / name
        elif len(keys) == len(rivals) == 1:
            kind.by_recording[keys[0]] = folder / name
        elif keys:
            several = rivals if len(rivals) > 1 else [recordings.by_key[key] for key in keys]
            kind.unpaired[folder / name] = (
                f"{several[0]} and {several[1]} have one name; "
                "give the texts' folders the names of the recordings' folders"
            )
        else:
            kind.unpaired[folder / name] = "has no recording of the same name"
    return kind


def _folder_names(paths: Iterable[str]) -> set[str]:
    return {name for path in paths for name in path.split("/")[:-1]}


def _is_prose(kind: TextFiles, encoding: str) -> bool:
    """Not so for word times, measurements, markup or binary data."""
    lines: list[str] = []
    for path in islice(kind.by_recording.values(), SAMPLED_FILES):
        # A wrong encoding is no reason to pass them over. It is reported when they are read.
        with suppress(OSError), path.open(encoding=encoding, errors="replace") as file:
            lines += filter(str.strip, file.read(2000).splitlines()[:SAMPLED_LINES])
    timed = sum(bool(_TIMED_LINE.fullmatch(line)) for line in lines)
    return not any(map(_MARKUP.match, lines)) and 2 * timed < len(lines)


def _is_named(kind: TextFiles) -> str | None:
    """What its folder or its ending says that it is."""
    found = re.search("transcri|translat", kind.pattern.lower())
    return found and ("transcript" if found[0] == "transcri" else "translation")


def _listed(kinds: Iterable[TextFiles]) -> str:
    return ", ".join(kind.pattern for kind in kinds)
