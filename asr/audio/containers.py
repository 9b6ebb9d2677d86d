"""Opening a file with FFmpeg's libraries, and finding the packets of one audio track in it."""

import io
import math
import os
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from asr.audio import framing
from asr.audio.clip import File, cached_per_file, open_bytes
from asr.audio.clock import ROUNDING_SECONDS, Clock, Piece
from asr.errors import AudioError

# Playlists and scripts hold no sound, only the names of other files. A live one also never ends.
PLAYLIST_FORMATS = {"concat", "dash", "hls", "imf", "sdp"}
# FFmpeg is handed one open file, and no protocol by which to open another or reach the network.
CONFINEMENT = {
    "protocol_whitelist": "none",
    "format_whitelist": ",".join(av.formats_available - PLAYLIST_FORMATS),
}
READ_ERRORS = (av.FFmpegError, OSError)

# Transport and program streams can be cut and joined at any byte, so timestamps may start anew.
BROADCAST_FORMATS = {"mpegts", "mpeg"}
MAX_GAP_SECONDS, MAX_BROADCAST_GAP_SECONDS = 24 * 3600, 3600
# A codec's priming is stamped before zero, and is not played.
MAX_PRIMING_SECONDS = 0.1
# Another track that begins within this many packets runs beside ours, and does not continue it.
PARALLEL_PACKETS = 100
BREAK_SECONDS = 0.5
# A break with fewer bytes than this has no room for a stretch of sound under another PID.
MIN_BREAK_BYTES = 4096
MAX_RESYNCS = 100_000
# How far FFmpeg reads ahead of what it has parsed.
BUFFER_BYTES = 32_768


class _File(io.FileIO):
    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        """A damaged index can point anywhere, and FFmpeg knows what to do about a result of -1."""
        try:
            return super().seek(offset, whence)
        except OSError:
            return -1


class _EndlessWav(_File):
    """States its size as unknown. FFmpeg would look for more chunks among the samples."""

    def __init__(self, path: Path) -> None:
        super().__init__(os.fspath(path))
        self.size_position = framing.wav_size_position(path)

    def read(self, size: int | None = -1, /) -> bytes:
        start = self.size_position - self.tell()
        content = bytearray(super().read(size))
        for index in range(max(start, 0), min(start + 4, len(content))):
            content[index] = 0xFF
        return bytes(content)


@contextmanager
def open_file(path: File) -> Iterator[InputContainer]:
    options = {"ignore_length": "1"} if framing.wav_outruns_its_header(path) else {}
    with _opened(path, options) as (container, _):
        if not container.streams.audio:
            raise AudioError(f"{path}: has no audio track")
        yield container


@contextmanager
def _opened(path: File, options: dict[str, str]) -> Iterator[tuple[InputContainer, int]]:
    """The container, and the byte at which FFmpeg stopped looking for tracks."""
    with ExitStack() as opened:
        try:
            if not isinstance(path, Path):
                file = open_bytes(path)
            else:
                file = _EndlessWav(path) if "ignore_length" in options else _File(os.fspath(path))
            opened.enter_context(file)
            container = av.open(file, "r", options=CONFINEMENT | options)
        except READ_ERRORS as error:
            raise AudioError(f"{path}: not an audio or video file that can be read") from error
        yield opened.enter_context(container), file.tell()


def format_of(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def clock_origin(container: InputContainer) -> float:
    """The timestamp, in seconds, that a player shows as 0:00: that of the earliest track."""
    start = (container.start_time or 0) / av.time_base
    return 0.0 if -MAX_PRIMING_SECONDS < start < 0 else start


def new_clock(container: InputContainer, stream: AudioStream) -> Clock:
    is_broadcast = format_of(container) in BROADCAST_FORMATS
    max_gap_seconds = MAX_BROADCAST_GAP_SECONDS if is_broadcast else MAX_GAP_SECONDS
    origin = clock_origin(container)
    start = float((stream.start_time or 0) * (stream.time_base or 0))
    # A track that begins the file does so with its first sample, whatever that is stamped.
    exact_until = ROUNDING_SECONDS if abs(start - origin) > ROUNDING_SECONDS else 0.0
    return Clock(origin, max_gap_seconds, exact_until=exact_until)


def demux(container: InputContainer, *streams: AudioStream) -> Iterator[av.Packet]:
    for _ in range(MAX_RESYNCS):
        # A transport stream asks to be read again after bytes that are not packets.
        with suppress(BlockingIOError):
            # At the end of a file in which a track appeared midway, PyAV tries to flush that too.
            with suppress(IndexError):
                yield from container.demux(*streams)
            return
    yield from container.demux(*streams)


def as_piece(packet: av.Packet) -> Piece[av.Packet]:
    tick = packet.time_base
    tick_seconds = tick.numerator / tick.denominator if tick else 0.0
    timestamp = None if packet.pts is None else packet.pts * tick_seconds
    return Piece(timestamp, (packet.duration or 0) * tick_seconds, packet)


def with_gaps_between_pages(packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
    """Ogg stamps only the end of a page. For Vorbis FFmpeg counts back from there, which moves
    the last words before a gap to its far side."""
    page, reached = None, None
    for packet in packets:
        timestamp, seconds, _ = as_piece(packet)
        if timestamp is not None:
            if packet.pos == page and reached is not None and timestamp > reached + BREAK_SECONDS:
                packet.pts = packet.dts = None
            else:
                page, reached = packet.pos, timestamp + seconds
        yield packet


class SeekPoint(NamedTuple):
    seconds: float  # On the player's clock
    origin: float
    position: int  # In bytes
    stream_id: int


def broadcast_packets(
    path: File, container: InputContainer, stream: AudioStream, clock: Clock, seconds: float
) -> Iterator[av.Packet]:
    """A broadcast's track from `seconds` or a little before, with `clock` set to match."""
    points = _seek_points(path, stream.id) if seconds > 0 else []
    index = bisect_right(points, seconds, key=lambda point: point.seconds) - 1
    if index < 1:
        return _followed(path, container, stream, math.inf)
    point = points[index]
    clock.origin = point.origin
    clock.resume(point.seconds, seconds)
    return _followed_from(path, point.position, math.inf, point.stream_id)


@cached_per_file
def _stream_id(packet: av.Packet) -> int:
    assert packet.stream is not None  # Only a packet that was made by hand has none.
    return int(packet.stream.id)


def _seek_points(path: File, stream_id: int) -> list[SeekPoint]:
    """About one a second. A timestamp may occur twice, so FFmpeg's own search is of no use."""
    points: list[SeekPoint] = []
    with open_file(path) as container, suppress(*READ_ERRORS):
        stream = next(stream for stream in container.streams.audio if stream.id == stream_id)
        clock = new_clock(container, stream)
        pieces = map(as_piece, _followed(path, container, stream, math.inf))
        # The identifier is taken now, as a packet outlives the container of its stream.
        tagged = (
            Piece(timestamp, seconds, (timestamp, packet.pos, _stream_id(packet)))
            for timestamp, seconds, packet in pieces
        )
        for start, (timestamp, position, identifier) in clock.place(tagged):
            is_due = not points or start >= points[-1].seconds + 1
            if is_due and timestamp is not None and position is not None:
                points.append(SeekPoint(start, timestamp - start, position, identifier))
    return points


def _followed_from(path: File, start: int, end: float, stream_id: int) -> Iterator[av.Packet]:
    with _opened(path, {"skip_initial_bytes": str(start)}) as (container, _):
        for stream in container.streams.audio:
            if stream.id == stream_id:
                yield from _followed(path, container, stream, end, start)


def _followed(
    path: File, container: InputContainer, stream: AudioStream, end: float, start: int = 0
) -> Iterator[av.Packet]:
    """A track's packets up to the byte `end`, also where they move to another PID and back."""
    parallel, met = {stream.id}, set()
    position, reached, count = start, None, 0
    for packet in demux(container, *container.streams.audio):
        if packet.stream is not stream:
            if count < PARALLEL_PACKETS and packet.size:
                met.add(_stream_id(packet))
            continue
        if (found_at := packet.pos) is not None:
            if found_at >= end:
                break
            if not count and not stream.codec_context.sample_rate and found_at > start:
                # It began too late to be probed, and without that its timestamps are wrong.
                yield from _followed_from(path, found_at, end, stream.id)
                return
        timestamp, seconds, _ = as_piece(packet)
        if timestamp is not None:
            is_break = reached is not None and abs(timestamp - reached) > BREAK_SECONDS
            if is_break and found_at is not None:
                yield from _continuation(path, stream, position + 1, found_at, parallel)
            reached = timestamp + seconds
        if packet.size:
            position, count = found_at or position, count + 1
            parallel |= met
            yield packet
    if format_of(container) == "mpegts":
        end = min(end, container.size or 0)
        yield from _continuation(path, stream, position + 1, end, parallel)


def _continuation(
    path: File, stream: AudioStream, start: int, end: float, parallel: Collection[int]
) -> Iterator[av.Packet]:
    """What a new track holds in bytes where this one has nothing. PyAV sees it only on opening."""
    while start + MIN_BREAK_BYTES < end:
        options = {"skip_initial_bytes": str(start), "skip_estimate_duration_from_pts": "1"}
        try:
            with _opened(path, options) as (container, probed):
                found = [
                    other
                    for other in container.streams.audio
                    if other.id not in parallel and other.codec_context is not None
                ]
                if found:
                    best = min(found, key=lambda other: other.language != stream.language)
                    yield from _followed(path, container, best, end, start)
                    return
        except AudioError:  # The last bytes may be too few to open.
            return
        start = max(probed - BUFFER_BYTES, start + MIN_BREAK_BYTES)
