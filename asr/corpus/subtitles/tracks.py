"""The subtitles that a recording has, in files beside it or inside it, and choosing among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from av.subtitles.subtitle import AssSubtitle

from asr.audio import ffmpeg
from asr.corpus.manifest import Problem
from asr.corpus.patterns import matching
from asr.corpus.subtitles.cues import SUFFIXES, Cue, read_cues
from asr.errors import AsrError

# The containers that can carry subtitles.
CONTAINERS = (
    *(".mkv", ".mka", ".webm", ".mp4", ".m4v", ".mov", ".3gp"),
    *(".ts", ".mts", ".m2ts", ".m2t", ".mpg", ".mpeg", ".vob"),
)
PICTURE_SUFFIXES = (".sup", ".idx")
OCR_ADVICE = (
    "subtitles that are pictures need an OCR tool first, such as Subtitle Edit for a track or "
    "VideOCR for those burned into the video"
)


@dataclass(frozen=True)
class Track:
    path: Path
    labels: tuple[str, ...]  # What it can be chosen by: its language, title or number
    stream: int | None = None  # Its index, if it is inside a video
    is_text: bool = True

    def __str__(self) -> str:
        return " ".join(self.labels) or self.path.name

    @property
    def is_forced(self) -> bool:
        """Such a track has only signs and foreign lines."""
        return any("forced" in label.lower() for label in self.labels)

    def is_called(self, pattern: str) -> bool:
        """`zh` is a name of `zh-TW` too."""
        names = [*self.labels, str(self), self.path.name]
        return bool(matching(names, [pattern, f"{pattern}-*"]))


def embedded_tracks(video: Path) -> list[Track]:
    if video.suffix.lower() not in CONTAINERS:
        return []
    tracks = []
    with ffmpeg.open_file(video) as container:
        for number, stream in enumerate(container.streams.subtitles, start=1):
            forced = "forced" if stream.disposition & av.stream.Disposition.forced else None
            labels = str(number), stream.language, stream.metadata.get("title"), forced
            is_text = stream.codec_context is not None and stream.codec_context.codec.text_sub
            tracks.append(Track(video, tuple(filter(None, labels)), stream.index, is_text))
    return tracks


def has_tracks(video: Path) -> bool:
    try:
        return bool(embedded_tracks(video))
    except AsrError:
        return False


def choose_track(recording: Path, files: Sequence[Track], wanted: str | None) -> Track:
    """A file is preferred to what is inside the recording, and one with no label to the others."""
    by_label: dict[tuple[Path, tuple[str, ...]], Track] = {}
    for file in sorted(files, key=lambda file: SUFFIXES.index(file.path.suffix.lower())):
        by_label.setdefault((file.path.parent, file.labels), file)
    files = list(by_label.values())

    def fitting(tracks: Sequence[Track]) -> list[Track]:
        tracks = [track for track in tracks if not wanted or track.is_called(wanted)]
        return [track for track in tracks if wanted or not track.is_forced]

    inside = [] if fitting(files) else embedded_tracks(recording)
    found = fitting(files) or fitting(inside)
    readable = [track for track in found if track.is_text]
    readable = [track for track in readable if not track.is_forced] or readable
    readable = [track for track in readable if not track.labels] or readable
    if len(readable) == 1:
        return readable[0]
    if not (files or inside):
        raise AsrError(f"{recording}: has no subtitle file of the same name and no subtitle track")
    if found and not readable:
        raise AsrError(f"{recording}: {OCR_ADVICE}")
    names = ", ".join(repr(str(track)) for track in readable or [*files, *inside])
    fault = f"has no subtitles called {wanted}" if wanted and not found else "needs a choice"
    raise AsrError(f"{recording}: {fault}; name one of {names} with --subtitles")


def read_track(track: Track, encoding: str) -> tuple[list[Cue], list[Problem]]:
    """The cues, on the clock that a player shows."""
    if track.stream is None:
        return read_cues(track.path, encoding)
    with ffmpeg.open_file(track.path) as container:
        return _decode(container, track), []


def _decode(container: InputContainer, track: Track) -> list[Cue]:
    """FFmpeg gives every kind of text track as ASS events."""
    cues: list[Cue] = []
    origin = ffmpeg.clock_origin(container)
    try:
        for packet in container.demux(container.streams[track.stream or 0]):
            if packet.pts is None or packet.time_base is None:
                continue
            start = float(packet.pts * packet.time_base) - origin
            end = start + float((packet.duration or 0) * packet.time_base)
            for event in packet.decode():
                if isinstance(event, AssSubtitle):
                    _, _, style, name, *_, text = event.ass.decode(errors="replace").split(",", 8)
                    text = text.replace(r"\N", "\n")
                    cues.append(Cue(len(cues) + 1, start, end, text, style, name or None))
    except (av.FFmpegError, ValueError) as error:
        raise AsrError(f"{track.path}: the subtitle track {track} is damaged") from error
    return cues
