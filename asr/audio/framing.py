"""What a file's own structure tells, where the decoders pass over it in silence."""

import os
import re
import struct
import zlib
from typing import BinaryIO, NamedTuple

from asr.audio.clip import SLACK_SECONDS, File, cached_per_file, open_bytes

# Programs that write a WAV to a pipe state a size of 2 GB or more in place of the real one.
UNKNOWN_WAV_SIZE = 0x7FFF0000
CHUNK_NAME = re.compile(rb"[\w ]{4}")

OGG_HEADER = struct.Struct("<4s2xqI4xIB")  # Magic, end in samples, stream, checksum, segments
MAX_OGG_PAGE_BYTES = 65_307
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

# The samples at 48 kHz in a frame of each of Opus's 32 configurations (RFC 6716, section 3.1).
OPUS_FRAME_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4

# The kilobits a second that an MP3 frame's header can name, from 32 kHz up and below it.
MP3_BIT_RATES = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
MP3_LOW_BIT_RATES = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)


def holds_one_track(path: File) -> bool:
    """Whether it is of a common format that has no room for more, which is quick to see."""
    with open_bytes(path) as file:
        head = file.read(12)
        if head.startswith(b"OggS"):
            return is_one_ogg_stream(file)
    return head.startswith((b"fLaC", b"NIST", b"ID3", b"\xff")) or head[8:] == b"WAVE"


def find_break(path: File) -> float | None:
    """The time at which a WAV or Ogg file is cut off or damaged, if it is."""
    with open_bytes(path) as file:
        head = file.read(64)
        if head.startswith(b"RIFF") and head[8:12] == b"WAVE":
            return _wav_break(file)
    return _scan_ogg(path).break_seconds if head.startswith(b"OggS") else None


def opus_has_gaps(path: File) -> bool:
    """Whether its timestamps skip time, as when a call's recorder got no packets."""
    return _scan_ogg(path).has_gaps


def wav_outruns_its_header(path: File) -> bool:
    """A WAV's size has 32 bits, and a pipe or a crash keeps a program from filling it in."""
    with open_bytes(path) as file:
        head = file.read(12)
        if not (head.startswith(b"RIFF") and head[8:] == b"WAVE" and (data := _wav_data(file))):
            return False
        start, size, bytes_per_second = data
        left = file.seek(0, os.SEEK_END) - start - size
        if left < SLACK_SECONDS * bytes_per_second:
            return False
        file.seek(start + size)
        after = file.read(9)
    if after.lstrip(b"\0").startswith((b"ID3", b"TAG", b"APETAGEX")):
        return False
    # Some programs leave out the byte that pads a chunk to an even length.
    chunks = (struct.unpack("<4sI", after[pad : pad + 8].ljust(8)) for pad in {0, size % 2})
    return not any(CHUNK_NAME.fullmatch(name) and length < left for name, length in chunks)


def is_one_ogg_stream(file: BinaryIO) -> bool:
    """False for files joined end to end, whose first and last pages belong to other streams."""
    file.seek(0)
    first = file.read(OGG_HEADER.size)
    file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OGG_PAGE_BYTES))
    last = b"OggS\0" + file.read().rpartition(b"OggS\0")[2]
    return first[14:18].startswith(last[14:18])


def mp3_stated_frames(path: File) -> int | None:
    """Without a Xing, Info or VBRI frame, FFmpeg guesses the length from the first bit rates."""
    with open_bytes(path) as file:
        tag = file.read(10)
        tag_size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
        file.seek(10 + tag_size if tag.startswith(b"ID3") else 0)
        frame = file.read(80)
    for mark, distance in ((b"Xing", 8), (b"Info", 8), (b"VBRI", 14)):
        if (position := frame.find(mark, 0, 64)) >= 0:
            return int.from_bytes(frame[position + distance : position + distance + 4])
    return None


def is_partial_mp3_frame(frame: bytes, rate: int) -> bool:
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2:  # Sync bits, and layer III.
        return False
    bit_rates, sample_count = (MP3_BIT_RATES, 1152) if frame[1] & 8 else (MP3_LOW_BIT_RATES, 576)
    return len(frame) < bit_rates[frame[2] >> 4] * 1000 * sample_count // (8 * rate)


def is_partial_aac_frame(frame: bytes) -> bool:
    """An ADTS header has 13 bits for the size of its frame."""
    return frame.startswith(b"\xff") and len(frame) < int.from_bytes(frame[3:6]) >> 5 & 0x1FFF


def is_partial_ac3_frame(frame: bytes, size_before: int) -> bool:
    """The bit rate is constant, so frames differ in size by two bytes at most."""
    return frame.startswith(b"\x0b\x77") and len(frame) < size_before - 2


def loses_sync(path: File, start: int, end: int) -> bool:
    """Whether a transport stream has anything but whole packets between these two."""
    with open_bytes(path) as file:
        file.seek(start)
        content = file.read(max(0, min(end - start, 2**22)))
    return not any(
        set(content[lead::size]) <= {0x47}
        for lead, size in ((0, 188), (0, 192), (4, 192), (0, 204))
    )


def wav_size_position(path: File) -> int:
    """Where the header states the size of the samples."""
    with open_bytes(path) as file:
        data = _wav_data(file)
    return data[0] - 4 if data else 4


def _wav_data(file: BinaryIO) -> tuple[int, int, int] | None:
    """Where the samples start, their stated size, and the bytes in a second."""
    file.seek(12)
    bytes_per_second = 0
    while len(header := file.read(8)) == 8:
        name, size = struct.unpack("<4sI", header)
        start = file.tell()
        if name == b"fmt ":
            bytes_per_second = int.from_bytes(file.read(12)[8:], "little")
        elif name == b"data":
            return (start, size, bytes_per_second) if bytes_per_second else None
        file.seek(start + size + size % 2)
    return None


def _wav_break(file: BinaryIO) -> float | None:
    if (data := _wav_data(file)) is None:
        return None
    start, size, bytes_per_second = data
    present = file.seek(0, os.SEEK_END) - start
    # Some programs that trim a recording leave its stated size a little too large.
    slack = min(SLACK_SECONDS * bytes_per_second, size / 5)
    return present / bytes_per_second if present + slack < size < UNKNOWN_WAV_SIZE else None


class _OggScan(NamedTuple):
    break_seconds: float | None = None
    has_gaps: bool = False


@cached_per_file
def _scan_ogg(path: File) -> _OggScan:
    """A missing end mark is not a break: messaging apps and stream recorders leave it out."""
    with open_bytes(path) as file:
        head = file.read(64)
        is_opus = head[28:36] == b"OpusHead"
        rate = 48_000 if is_opus else int.from_bytes(head[40:44], "little")
        if not (rate and (is_opus or head[28:35] == b"\1vorbis") and is_one_ogg_stream(file)):
            return _OggScan()
        file.seek(0)
        sample_count, has_gaps = 0, False
        while header := file.read(OGG_HEADER.size):
            magic, end, _, checksum, segments = OGG_HEADER.unpack(header.ljust(OGG_HEADER.size))
            sizes = file.read(segments)
            body = file.read(sum(sizes))
            page = header[:22] + bytes(4) + header[26:] + sizes + body
            if magic != b"OggS" or _ogg_checksum(page) != checksum:
                return _OggScan(sample_count / rate, has_gaps)
            if is_opus and end > 0:
                # A packet that spans two pages is counted on the wrong one, and lasts up to 120 ms.
                spare = 5760 if header[5] & 1 else 0
                skipped = end - sample_count - _opus_samples(sizes, body, bool(spare))
                has_gaps = has_gaps or skipped > spare
            sample_count = max(sample_count, end)
            if header[5] & 4:  # The end mark. Whatever follows is a tag.
                break
    return _OggScan(None, has_gaps)


def _opus_samples(sizes: bytes, body: bytes, is_continued: bool) -> int:
    """How long the packets that begin on a page last, by the first bytes of each."""
    total, position, is_first = 0, 0, not is_continued
    for size in sizes:
        if is_first and size:
            table, count = body[position : position + 2].ljust(2)
            frames = count & 63 if table & 3 == 3 else 1 + bool(table & 3)
            total += frames * OPUS_FRAME_SAMPLES[table >> 3]
        position, is_first = position + size, size < 255
    return total


def _ogg_checksum(page: bytes) -> int:
    """zlib's CRC-32, with the bits in the other order and no inversion before or after."""
    mirrored = zlib.crc32(page.translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int(f"{mirrored:032b}"[::-1], 2)
