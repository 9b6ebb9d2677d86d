"""Every other format, and the sound of videos, through FFmpeg's libraries."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, groupby, islice
from typing import NamedTuple

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer

from asr import limits
from asr.audio import containers, framing
from asr.audio.clip import (
    SLACK_SECONDS,
    Block,
    DamagedAudioError,
    File,
    Samples,
    cached_per_file,
    check_sample_rate,
)
from asr.audio.clock import Piece
from asr.audio.containers import (
    BROADCAST_FORMATS,
    READ_ERRORS,
    as_piece,
    clock_origin,
    demux,
    format_of,
    open_file,
)
from asr.audio.tracks import Track, candidates
from asr.errors import AudioError

# Lossy codecs need some audio before a seek's target to decode it properly.
PREROLL_SECONDS = 0.5
# For other formats, FFmpeg estimates the length.
FORMATS_THAT_STATE_LENGTH = {"mov", "matroska", "flac", "aiff"}
# MP3 files that were joined end to end have tags among their frames.
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
# FFmpeg seeks in G.722 by a bit rate that is often stated wrongly, and loses count of FLAC in Ogg.
UNSEEKABLE = {("wav", "g722"), ("ogg", "flac")}
# Fewer stray bytes than this at the end of a file cannot have been sound.
MIN_FRAME_BYTES = 8
# -60 dBFS: above dither and an unused input's hiss, and below the faintest speech.
SILENT_PEAK = 0.001


class Stretch(NamedTuple):
    """Frames that follow each other without a gap or an overlap."""

    number: int
    start: float


Run = tuple[float, Samples, int]  # A start time, and a block


def blocks(
    path: File, offset: float, duration: float | None, track: int | str | None
) -> Iterator[Block]:
    """The sound from `offset` on the player's clock, with silence wherever the track has none."""
    end = math.inf if duration is None else offset + duration
    reader = _Reader(path, track)
    written = offset
    for start, block, rate in reader.runs(offset - PREROLL_SECONDS):
        while (missing := min(round((min(start, end) - written) * rate), rate)) > 0:
            yield np.zeros((missing, 1), np.float32), rate
            written += missing / rate
        reached = start + len(block) / rate
        first = max(0, round((written - start) * rate))
        last = max(0, round((min(end, reached) - start) * rate))
        if first < last:
            yield block[first:last], rate
            written += (last - first) / rate
        if reached >= end:
            break
    if reader.damage_seconds < end:
        raise DamagedAudioError(path, reader.damage_seconds)


def excerpts(
    path: File, track: int | str | None, starts: Iterable[float], seconds: int
) -> Iterator[Block]:
    """A block from about each of these times. It is much quicker than a clip of each."""
    with open_file(path) as container:
        stream = _chosen_stream(container, path, track)
        for start in starts:
            with suppress(*READ_ERRORS):
                _seek(container, stream, start)
                frames = ((Stretch(0, start), frame) for frame in _decodable(container, stream))
                runs = list(islice(_runs(frames, path), seconds))
                if len({(block.shape[1], rate) for _, block, rate in runs}) == 1:
                    yield np.concatenate([block for _, block, _ in runs]), runs[0][2]


def has_sound(path: File) -> bool:
    """Whether frames can be decoded. FFmpeg takes some files of other kinds for audio at first."""
    with open_file(path) as container, suppress(*READ_ERRORS):
        stream = _chosen_stream(container, path, None)
        packets = islice(demux(container, stream), 50)
        return any(stream.decode(packet) for packet in packets)
    return False


def stated_duration(path: File) -> float | None:
    with open_file(path) as container:
        if not container.duration:
            return None
        # Matroska states the last timestamp, and the others the time from the first.
        skipped = clock_origin(container) if format_of(container) == "matroska" else 0
        return max(0.0, container.duration / av.time_base - skipped)


@cached_per_file
def audio_tracks(path: File) -> list[Track]:
    with open_file(path) as container:
        return _tracks(container)


@cached_per_file
def choose_track(path: File, wanted: int | str | None) -> Track:
    """The first with any sound, of the tracks that can be meant."""
    tracks = candidates(audio_tracks(path), wanted, path)
    if len(tracks) > 1:
        for track in tracks:
            runs = _Reader(path, track.number).runs(0)
            if any(np.abs(block).max() > SILENT_PEAK for _, block, _ in runs):
                return track
    return tracks[0]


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


def _chosen_stream(container: InputContainer, path: File, wanted: int | str | None) -> AudioStream:
    first, *others = candidates(_tracks(container), wanted, path)
    return container.streams.audio[(choose_track(path, wanted) if others else first).number - 1]


def _seek(container: InputContainer, stream: AudioStream, seconds: float) -> None:
    target = (clock_origin(container) + seconds) / (stream.time_base or 1)
    container.seek(int(target), stream=stream)


def _decodable(container: InputContainer, stream: AudioStream) -> Iterator[av.AudioFrame]:
    for packet in demux(container, stream):
        with suppress(av.FFmpegError):
            yield from stream.decode(packet)


class _Reader:
    """One pass over one audio track. Decoding goes on past damage, and notes where it began."""

    def __init__(self, path: File, track: int | str | None) -> None:
        self.path, self.track = path, track
        self.damage_seconds = math.inf
        self.last_timestamp = 0.0  # Of the end of the last frame that was decoded

    def runs(self, seconds: float) -> Iterator[Run]:
        """The sound from `seconds`, or from some time before."""
        backoff_seconds = 2
        while True:
            with open_file(self.path) as container:
                stream = _chosen_stream(container, self.path, self.track)
                self.format = format_of(container)
                self.clock = containers.new_clock(container, stream)
                if packets := self._packets_from(container, stream, seconds):
                    yield from _runs(self._stretches(packets, bool(container.duration)), self.path)
                    return
            # Near gaps and late starts a seek can land too late, and miss sound before it.
            seconds, backoff_seconds = seconds - backoff_seconds, backoff_seconds * 4

    def _packets_from(
        self, container: InputContainer, stream: AudioStream, seconds: float
    ) -> Iterator[av.Packet] | None:
        if self.format in BROADCAST_FORMATS:
            packets = containers.broadcast_packets(
                self.path, container, stream, self.clock, seconds
            )
            return self._checked_for_sync(packets) if self.format == "mpegts" else packets
        packets = self._packets(container, stream)
        if (self.format, stream.codec_context.name) == ("ogg", "vorbis"):
            packets = containers.with_gaps_between_pages(packets)
        is_chained = self.format == "ogg" and len(container.streams) == 1
        # In Ogg files that were joined end to end, each part's timestamps start anew.
        if seconds <= 0 or (is_chained and not framing.holds_one_track(self.path)):
            return packets
        if (self.format, stream.codec_context.name) in UNSEEKABLE:
            packets = dropwhile(lambda packet: (as_piece(packet).timestamp or 0) < seconds, packets)
        else:
            try:
                _seek(container, stream, seconds)
            except READ_ERRORS:
                return None
        first = next(packets, None)
        if first is None or (timestamp := as_piece(first).timestamp) is None:
            self.damage_seconds = math.inf
            return None
        self.clock.resume(timestamp - self.clock.origin, seconds)
        is_in_time = self.clock.reached < seconds + PREROLL_SECONDS / 2
        return chain([first], packets) if is_in_time else None

    def _checked_for_sync(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        """Packets that were never sent are a gap. Those that were overwritten are damage."""
        position, reached = 0, math.inf
        for timestamp, seconds, packet in map(as_piece, packets):
            if timestamp is not None:
                is_gap = timestamp > reached + SLACK_SECONDS
                if is_gap and framing.loses_sync(self.path, position, packet.pos or position):
                    self._note_damage()
                reached = timestamp + seconds
            position = packet.pos or position
            yield packet

    def _packets(self, container: InputContainer, stream: AudioStream) -> Iterator[av.Packet]:
        # The stated length is that of the longest track, so every track counts towards it.
        furthest_seconds, last_packet, usual_size = 0.0, None, 0
        try:
            for packet in demux(container):
                timestamp, seconds, _ = as_piece(packet)
                if timestamp is not None:
                    furthest_seconds = max(furthest_seconds, timestamp + seconds)
                if packet.stream is stream:
                    if packet.size:
                        last_packet, usual_size = packet, last_packet.size if last_packet else 0
                    yield packet
        except READ_ERRORS:
            end = (last_packet.pos or 0) + last_packet.size if last_packet else 0
            if not 0 <= (container.size or 0) - end < MIN_FRAME_BYTES:
                self._note_damage()
        if self.format == "mp3":
            rate = stream.codec_context.sample_rate or 1
            if frames := framing.mp3_stated_frames(self.path):
                # Padding has timestamps too, and misleads FFmpeg's idea of the length.
                stated_seconds = frames * (1152 if rate >= 32_000 else 576) / rate
                is_cut_off = self.last_timestamp < stated_seconds - SLACK_SECONDS
            else:
                is_cut_off = framing.is_partial_mp3_frame(bytes(last_packet or b""), rate)
        elif self.format in {"ac3", "eac3"}:
            is_cut_off = framing.is_partial_ac3_frame(bytes(last_packet or b""), usual_size)
        else:
            stated_seconds = (container.duration or 0) / av.time_base
            is_stated = self.format in FORMATS_THAT_STATE_LENGTH
            is_cut_off = is_stated and furthest_seconds < stated_seconds - SLACK_SECONDS
        if is_cut_off:
            self._note_damage()

    def _stretches(
        self, packets: Iterable[av.Packet], has_length: bool
    ) -> Iterator[tuple[Stretch, av.AudioFrame]]:
        stretch, reached = Stretch(0, 0.0), None
        is_whole = not self.clock.reached
        for start, frame in self.clock.place(self._frames(packets)):
            if start != reached:
                stretch = Stretch(stretch.number + 1, start)
                if reached is not None and self.format == "flac":  # Its frames are numbered.
                    self.damage_seconds = min(self.damage_seconds, reached)
                if start > limits.RECORDING_SECONDS:
                    raise AudioError(
                        f"{self.path}: lasts over the limit of {limits.RECORDING_SECONDS:,} s"
                    )
            reached = self.clock.reached
            yield stretch, frame
        if reached is None and is_whole and has_length:
            self._note_damage()

    def _frames(self, packets: Iterable[av.Packet]) -> Iterator[Piece[av.AudioFrame]]:
        has_begun, failed_at = False, None
        try:
            for packet in packets:
                try:
                    for frame in packet.decode():
                        if failed_at is not None:
                            self.damage_seconds = min(self.damage_seconds, failed_at)
                        timestamp, seconds = frame.time, frame.samples / frame.sample_rate
                        has_begun, self.last_timestamp = True, (timestamp or 0) + seconds
                        yield Piece(timestamp, seconds, frame)
                except av.FFmpegError:
                    content = bytes(packet).lstrip(b"\0")
                    # A seek, or a recording of a broadcast, may begin in the middle of a frame.
                    if has_begun and not content.startswith(TAGS):
                        failed_at = self.clock.reached if failed_at is None else failed_at
                        if self._is_lost_even_if_last(content):
                            self._note_damage()
        except READ_ERRORS:
            self._note_damage()

    def _is_lost_even_if_last(self, packet: bytes) -> bool:
        """Bare frames may have padding after them, and a broadcast is stopped at any byte."""
        match self.format:
            case "aac":
                return framing.is_partial_aac_frame(packet)
            case "flac":
                return packet.startswith(b"\xff")
        return self.format not in {"mp3", "ac3", "eac3", *BROADCAST_FORMATS}

    def _note_damage(self) -> None:
        self.damage_seconds = min(self.damage_seconds, self.clock.reached)


def _runs(frames: Iterable[tuple[Stretch, av.AudioFrame]], path: File) -> Iterator[Run]:
    """The frames of each stretch as floats, about a second at a time."""

    def setup(item: tuple[Stretch, av.AudioFrame]) -> tuple[Stretch, int, str, str]:
        stretch, frame = item
        return stretch, frame.sample_rate, frame.format.name, frame.layout.name

    start, current = 0.0, None
    # Broadcasts and joined files change their rate or channels midway.
    for (stretch, rate, _, _), group in groupby(frames, key=setup):
        check_sample_rate(rate, path)
        if stretch != current:
            start, current = stretch.start, stretch
        to_float = av.AudioResampler(format="flt", frame_size=rate)
        for frame in chain((frame for _, frame in group), [None]):
            for run in to_float.resample(frame):
                yield start, run.to_ndarray().reshape(run.samples, -1).astype(np.float32), rate
                start += run.samples / rate
