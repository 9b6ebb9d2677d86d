"""Recordings and videos with subtitles, beside them or inside them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from asr.audio import open_source
from asr.corpus.manifest import Problem, Row, SetAside, Utterance
from asr.corpus.patterns import matching
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.recordings import (
    Recordings,
    comparable,
    has_media_suffix,
    without_extension,
)
from asr.corpus.subtitles.cleaning import are_rolling, clean, one_line
from asr.corpus.subtitles.cues import Cue, Episode
from asr.corpus.subtitles.tracks import Track, choose_track, read_track
from asr.errors import AsrError

# If more cues than this share their time with one of another style, there are two languages.
MAX_DOUBLED_SHARE = 0.3

logger = logging.getLogger("asr")


Entry = Row | SetAside | Episode


def read_subtitled(
    files: Sequence[Path], recordings: Sequence[Path], nearby: Recordings, options: ReadOptions
) -> Iterator[Entry]:
    """The episodes of these subtitle `files`, and of the `recordings` that they leave over.

    Of several copies of a recording, the first in the list is searched for tracks.
    """
    tracks: dict[Path, list[Track]] = defaultdict(list)
    for file in files:
        # In `a.zh-TW.srt` the recording's name may end at either dot.
        parts = file.stem.split(".")
        names = [".".join(parts[:count]) for count in range(len(parts), 0, -1)]
        if recording := nearby.namesake(file, names):
            labels = parts[recording.stem.count(".") + 1 :]
            labels = [label for label in labels if not has_media_suffix(f"_.{label}")]
            tracks[recording].append(Track(file, tuple(labels)))
        else:
            yield Problem(str(file), "missing audio", "has no recording of the same name")

    claimed = {comparable(str(recording)) for recording in tracks}
    for recording in recordings:
        if (key := comparable(str(recording))) not in claimed:
            claimed.add(key)
            tracks[recording] = []
    for recording in sorted(tracks):
        name = without_extension(recording.as_posix().removeprefix(f"{nearby.folder.as_posix()}/"))
        try:
            yield from _episode(name, recording, tracks[recording], options)
        except AsrError as error:
            yield Problem(str(recording), "no usable subtitles", str(error))


def _episode(
    name: str, recording: Path, files: list[Track], options: ReadOptions
) -> Iterator[Entry]:
    track = choose_track(recording, files, options.subtitles)
    if len(files) > 1:
        logger.info(f"{recording}: reading the subtitles {track}")
    open_source(recording, track=options.audio_track)  # Tells the user of other audio tracks.
    cues, problems = read_track(track, options.encoding)
    cues = _of_styles(cues, options.tiers, track.path)
    spoken, dropped = clean(cues)
    yield from problems

    def as_row(cue: Cue) -> Utterance:
        return Utterance(
            audio_filepath=str(recording),
            text=one_line(cue.text),
            id=f"{name}-{cue.number:04}",
            offset=round(max(0, cue.start), 3),
            duration=round(max(0, cue.end - max(0, cue.start)), 3),
            speaker=cue.speaker,
            audio_track=options.audio_track,
            origin=f"{track.path}, cue {cue.number}",
        )

    yield from (SetAside(as_row(cue), reason) for cue, reason in dropped)
    rows = [as_row(cue) for cue in spoken]
    yield from (SetAside(row, "has no length") for row in rows if not row.duration)
    if not (rows := [row for row in rows if row.duration]):
        raise AsrError(f"{track.path}: has no cues with spoken text")
    yield Episode(rows, are_rolling(cues))


def _of_styles(cues: list[Cue], patterns: Sequence[str], path: Path) -> list[Cue]:
    """An ASS file often holds two languages, each in a style of its own."""
    styles = Counter(cue.style for cue in cues)
    wanted = matching(styles, patterns or ["*"])
    chosen = [cue for cue in cues if cue.style in wanted]
    doubled = sum(
        a.start == b.start and a.style != b.style and a.text != b.text for a, b in pairwise(chosen)
    )
    if (cues and not chosen) or doubled > max(1, MAX_DOUBLED_SHARE * len(chosen)):
        names = ", ".join(repr(style) for style, _ in styles.most_common())
        raise AsrError(f"{path}: choose the style of the wanted text with --tier, from {names}")
    return chosen
