"""Every other format, and the sound of videos, through FFmpeg's libraries."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate, chain, groupby
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from asr.audio import framing
from asr.audio.clip import (
    SLACK_SECONDS,
    Block,
    DamagedAudioError,
    File,
    Samples,
    cached_per_file,
    check_sample_rate,
    open_bytes,
)
from asr.audio.tracks import Track, candidates
from asr.errors import AudioError

# Lossy codecs need some audio before a seek's target to decode it properly.
PREROLL_SECONDS = 0.5
# A jump in the timestamps is a silence, which keeps later times right. A shorter one is jitter,
# and a longer one is a broadcast's clock being set.
MIN_GAP_SECONDS, MAX_GAP_SECONDS = 0.1, 600
# For other formats, FFmpeg estimates the length.
FORMATS_THAT_STATE_LENGTH = {"mov", "matroska", "flac", "aiff", "mp3"}
# MP3 files that were joined end to end have tags among their frames.
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
# Playlists and scripts hold no sound, only the names of other files. A live one also never ends.
PLAYLIST_FORMATS = {"concat", "dash", "hls", "imf", "sdp"}
# FFmpeg is handed one open file, and no protocol by which to open another or reach the network.
CONFINEMENT = {
    "protocol_whitelist": "none",
    "format_whitelist": ",".join(av.formats_available - PLAYLIST_FORMATS),
}
# Old files have tags in any encoding. PyAV 19, which needs Python 3.12, takes them unasked.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
READ_ERRORS = (av.FFmpegError, OSError)


class _File(io.FileIO):
    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        """A damaged index can point anywhere, and FFmpeg knows what to do about a result of -1."""
        try:
            return super().seek(offset, whence)
        except OSError:
            return -1


@contextmanager
def open_file(path: File) -> Iterator[InputContainer]:
    with ExitStack() as opened:
        try:
            file = opened.enter_context(
                _File(os.fspath(path)) if isinstance(path, Path) else open_bytes(path)
            )
            container = av.open(file, "r", options=CONFINEMENT, **ANY_TAGS)
        except READ_ERRORS as error:
            raise AudioError(f"{path}: not an audio or video file that can be read") from error
        opened.enter_context(container)
        if not container.streams.audio:
            raise AudioError(f"{path}: has no audio track")
        yield container


def clock_origin(container: InputContainer) -> float:
    """The timestamp, in seconds, that a player shows as 0:00: that of the earliest track."""
    start = (container.start_time or 0) / av.time_base
    # What lies just before zero is a codec's priming, which is not played.
    return 0.0 if -0.1 < start < 0 else start


def has_sound(path: File) -> bool:
    with open_file(path) as container, suppress(*READ_ERRORS):
        return next(container.decode(audio=0), None) is not None
    return False


def stated_duration(path: File) -> float | None:
    with open_file(path) as container:
        return container.duration / av.time_base if container.duration else None


@cached_per_file
def audio_tracks(path: File) -> list[Track]:
    with open_file(path) as container:
        return _tracks(container)


def _tracks(container: InputContainer) -> list[Track]:
    flags = av.stream.Disposition
    return [
        Track(
            number,
            stream.codec_context.channels if stream.codec_context else 0,
            None if stream.language == "und" else stream.language,
            stream.metadata.get("title"),
            is_default=bool(stream.disposition & flags.default),
            is_commentary=bool(stream.disposition & (flags.comment | flags.visual_impaired)),
            is_decodable=stream.codec_context is not None,
        )
        for number, stream in enumerate(container.streams.audio, start=1)
    ]


@cached_per_file
def choose_track(path: File, wanted: int | str | None) -> Track:
    first, *others = tracks = candidates(audio_tracks(path), wanted, path)
    if not others:
        return first
    return next((track for track in tracks if not _is_silent(path, track)), first)


def _is_silent(path: File, track: Track) -> bool:
    with suppress(DamagedAudioError):
        return all(np.abs(block).max() < 1e-3 for block, _ in blocks(path, 0, None, track.number))
    return True


def packets_outlast(path: File, seconds: float) -> bool:
    """Whether the audio's packets claim more than this time, which is quick to add up."""
    with open_file(path) as container, suppress(*READ_ERRORS):
        stream = container.streams.audio[0]
        ticks = accumulate(packet.duration or 0 for packet in container.demux(stream))
        tick_seconds = float(stream.time_base or 0)
        return any(count * tick_seconds > seconds for count in ticks)
    return False


def blocks(
    path: File, offset: float, duration: float | None, wanted: int | str | None
) -> Iterator[Block]:
    end = math.inf if duration is None else offset + duration
    with open_file(path) as container:
        tracks = candidates(_tracks(container), wanted, path)
        number = (choose_track(path, wanted) if tracks[1:] else tracks[0]).number
        track = _Track(container, path, number)
        for start, block, rate in _runs(track.frames(offset - PREROLL_SECONDS)):
            check_sample_rate(rate, path)
            reached = start + len(block) / rate
            first = max(0, round((offset - start) * rate))
            last = max(0, round((min(end, reached) - start) * rate))
            if first < last:
                yield block[first:last], rate
            if reached >= end:
                break
        if track.damage_seconds < end:
            raise DamagedAudioError(path, track.damage_seconds)


class _Track:
    """A file's first audio track. Decoding goes on past damage, and notes where it began."""

    def __init__(self, container: InputContainer, path: File, number: int) -> None:
        self.container, self.path = container, path
        self.stream = container.streams.audio[number - 1]
        self.format = container.format.name.partition(",")[0]
        self.reached_seconds = 0.0
        self.damage_seconds = math.inf

    def frames(self, seek_seconds: float) -> Iterator[tuple[float, av.AudioFrame]]:
        """Each frame, after the time at which its unbroken stretch of frames starts."""
        stretch_start = 0.0
        # The timestamp, in seconds, of the start of the recording.
        origin = float((self.stream.start_time or 0) * (self.stream.time_base or 0))
        for index, frame in enumerate(self._decoded(seek_seconds)):
            gap = 0.0 if frame.time is None else frame.time - origin - self.reached_seconds
            if (index == 0 and seek_seconds > 0) or MIN_GAP_SECONDS < gap < MAX_GAP_SECONDS:
                if index and self.format == "flac":
                    self._note_damage()
                stretch_start = self.reached_seconds = self.reached_seconds + gap
            elif abs(gap) > MIN_GAP_SECONDS:
                origin += gap
            self.reached_seconds += frame.samples / frame.sample_rate
            yield stretch_start, frame

    def _decoded(self, seek_seconds: float) -> Iterator[av.AudioFrame]:
        has_begun = False
        for packet in self._packets(seek_seconds):
            try:
                for frame in self.stream.decode(packet):
                    has_begun = True
                    yield frame
            except av.FFmpegError:
                # A seek, or a recording of a broadcast, may begin in the middle of a frame.
                if has_begun and not bytes(packet).lstrip(b"\0").startswith(TAGS):
                    self._note_damage()
        if not has_begun and seek_seconds <= 0 and self.container.duration:
            self._note_damage()

    def _packets(self, seek_seconds: float) -> Iterator[av.Packet]:
        # The stated length is that of the longest track, so every track counts towards it.
        furthest_seconds, last_packet = 0.0, None
        try:
            if seek_seconds > 0 and self.stream.time_base:
                target = (self.stream.start_time or 0) + int(seek_seconds / self.stream.time_base)
                self.container.seek(target, stream=self.stream)
            for packet in self.container.demux():
                if packet.pts is not None and packet.time_base:
                    ends = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                    furthest_seconds = max(furthest_seconds, ends)
                if packet.stream is self.stream:
                    last_packet = packet if packet.size else last_packet
                    yield packet
        except READ_ERRORS:
            self._note_damage()
        if self._is_cut_off(furthest_seconds, last_packet):
            self._note_damage()

    def _is_cut_off(self, furthest_seconds: float, last_packet: av.Packet | None) -> bool:
        if self.format == "mp3" and not framing.mp3_states_its_length(self.path):
            rate = self.stream.codec_context.sample_rate
            return framing.is_partial_mp3_frame(bytes(last_packet or b""), rate)
        stated_seconds = (self.container.duration or 0) / av.time_base
        is_stated = self.format in FORMATS_THAT_STATE_LENGTH
        return is_stated and furthest_seconds < stated_seconds - SLACK_SECONDS

    def _note_damage(self) -> None:
        self.damage_seconds = min(self.damage_seconds, self.reached_seconds)


def _runs(frames: Iterable[tuple[float, av.AudioFrame]]) -> Iterator[tuple[float, Samples, int]]:
    """Start time, samples and rate for about a second at a time, with gaps filled by silence."""

    def setup(item: tuple[float, av.AudioFrame]) -> tuple[float, int, str, str]:
        stretch_start, frame = item
        return stretch_start, frame.sample_rate, frame.format.name, frame.layout.name

    start = None
    # Broadcasts and joined files change their rate or channels midway.
    for (stretch_start, rate, _, _), group in groupby(frames, key=setup):
        start = stretch_start if start is None else start
        while (missing := min(round((stretch_start - start) * rate), rate)) > 0:
            yield start, np.zeros((missing, 1), np.float32), rate
            start += missing / rate
        to_float = av.AudioResampler(format="flt", frame_size=rate)
        for frame in chain((frame for _, frame in group), [None]):
            for run in to_float.resample(frame):
                yield start, run.to_ndarray().reshape(run.samples, -1).astype(np.float32), rate
                start += run.samples / rate
