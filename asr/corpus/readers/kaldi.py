"""Kaldi data folders, and their files of an id, a space and a value, which other corpora share."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from asr.corpus.channels import channel_count, channel_index, first_unless_zero
from asr.corpus.manifest import Problem, Row, Utterance
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import Recordings, has_media_suffix
from asr.errors import AsrError
from asr.limits import RECORDING_SECONDS
from asr.text.files import read_lines

FILES = ("wav.scp", "text", "segments", "utt2spk", "utt2lang", "reco2file_and_channel")

# No command is ever run. With only these arguments and numbers, one just converts a file's
# format, so the file is read in its place. Anything else may, for one, change the speed.
CONVERSIONS = {
    "flac": r"-[cds]+|--(decode|stdout|silent)",
    "sph2pipe": r"-[fp]|wav|rif",
    "sox": r"-[tbcer]?|wav|signed(-integer)?|\d+k?",
    "ffmpeg": r"-(i|f|ar|ab|ac)?|wav|pipe:1?|\d+k?",
}
# How a conversion picks one channel. Both programs count from 1.
CHANNEL_ARGUMENTS = {"sph2pipe": r" -c ?([12])(?= |$)", "sox": r" remix ([1-9]\d?)$"}
MIXING_ARGUMENT = re.compile(r" -a?c 1 .*\|$")


class Entry(NamedTuple):
    key: str
    value: str
    origin: str


def read_entries(path: Path, encoding: str) -> Iterator[Entry]:
    for number, line in read_lines(path, encoding):
        key, *value = line.split(maxsplit=1) or [""]
        yield Entry(key, "".join(value).strip(), f"{path}:{number}")


def read_kaldi(folder: Path, options: ReadOptions) -> Iterator[Row]:
    def table(name: str) -> dict[str, Entry]:
        return _read_table(folder / name, options.encoding) if (folder / name).exists() else {}

    sources, segments = table("wav.scp"), table("segments")
    speakers, languages = table("utt2spk"), table("utt2lang")
    recordings = Recordings(options.audio_dir or _working_folder(folder, sources))
    sides = _sides(table("reco2file_and_channel"), sources, recordings)
    untranscribed = dict(segments or sources)
    for name, text, origin in read_entries(folder / "text", options.encoding):
        untranscribed.pop(name, None)
        recording, offset, duration, channel = name, 0.0, None, None
        try:
            if segments:
                recording, offset, duration, channel = _span(_entry(segments, name, "segments"))
            source = _entry(sources, recording, "wav.scp")
            file, picked = _file_and_channel(source.value)
            channels = (picked, channel, sides.get(recording))
            if file:
                yield Utterance(
                    recordings.find(file),
                    text,
                    name,
                    offset,
                    duration,
                    speaker=speakers[name].value if name in speakers else None,
                    language=languages[name].value if name in languages else None,
                    channel=next((each for each in channels if each is not None), None),
                    origin=origin,
                )
            else:
                detail = f"`{source.value}` is never run; save its output and name that file"
                yield Problem(source.origin, "shell command", detail)
        except ValueError as error:
            yield Problem(origin, "malformed row", str(error))
    for name, _, origin in untranscribed.values():
        yield Problem(origin, "empty text", f"{name} has no line in {folder / 'text'}")


def _read_table(path: Path, encoding: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for entry in read_entries(path, encoding):
        first = entries.setdefault(entry.key, entry)
        if first.value != entry.value:
            raise AsrError(f"{entry.origin}: {entry.key} is already at {first.origin}; keep one")
    return entries


def _entry(table: dict[str, Entry], key: str, file_name: str) -> Entry:
    if key not in table or not table[key].value:
        raise ValueError(f"{key} is not in {file_name}")
    return table[key]


def _span(segment: Entry) -> tuple[str, float, float | None, int | None]:
    """A segment's recording, offset, duration and channel.

    An end of -1 is the end of the recording. Kaldi's extract-segments counts channels from 0.
    """
    with suppress(ValueError):
        recording, start_text, end_text, *label = segment.value.split()
        start, end = float(start_text), float(end_text)
        channel = channel_index(" ".join(label))
        is_timed = 0 <= start <= RECORDING_SECONDS and (end == -1 or start < end)
        if is_timed and end <= RECORDING_SECONDS and (channel is not None or not label):
            return recording, start, None if end == -1 else round(end - start, 6), channel
    raise ValueError(
        f"{segment.origin} must give a recording, a start and a later end in seconds (up to the "
        f"limit of {RECORDING_SECONDS:,}), and may add a channel from 0"
    )


def _sides(
    entries: dict[str, Entry], sources: dict[str, Entry], recordings: Recordings
) -> dict[str, int]:
    """The channels in reco2file_and_channel, for the recordings that wav.scp leaves with several.

    It names the side of the original call, which has often been saved as a mono file since.
    """
    labels = {key: "".join(entry.value.split()[1:]) for key, entry in entries.items()}
    first = first_unless_zero(labels.values())
    sides = {}
    for key, label in labels.items():
        source = sources[key].value if key in sources else ""
        file, picked = _file_and_channel(source)
        if not file or picked is not None or MIXING_ARGUMENT.search(source):
            continue
        with suppress(ValueError):  # A name that fits several recordings is reported by row.
            if (channel_count(recordings.find(file)) or 1) > 1:
                if (side := channel_index(label, first)) is None:
                    raise AsrError(f"{entries[key].origin}: must give a file and its side, A or B")
                sides[key] = side
    return sides


def _file_and_channel(source: str) -> tuple[str | None, int | None]:
    """What an entry of wav.scp stands for. A command that does more has no file."""
    if not source.endswith("|"):
        return source, None
    command = " ".join(source.removesuffix("|").split())
    program, channel = Path(command.partition(" ")[0]).name, None
    if not (harmless := CONVERSIONS.get(program)):
        return None, None
    if program in CHANNEL_ARGUMENTS and (pick := re.search(CHANNEL_ARGUMENTS[program], command)):
        command, channel = command[: pick.start()] + command[pick.end() :], int(pick[1]) - 1
    others = [word.strip("'\"") for word in command.split()[1:] if not re.fullmatch(harmless, word)]
    return others[0] if len(others) == 1 and has_media_suffix(others[0]) else None, channel


def _working_folder(folder: Path, sources: dict[str, Entry]) -> Path:
    """Relative paths start where Kaldi was run, which is usually above the data folder."""
    candidates = [folder, *folder.resolve().parents, Path()]
    for source in sources.values():
        if (file := _file_and_channel(source.value)[0]) and not Path(file).is_absolute():
            for candidate in candidates:
                if (candidate / file).is_file():
                    return candidate
    return folder
