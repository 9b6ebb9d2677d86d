"""What a file's own structure tells, where the decoders pass over it in silence."""

import os
import struct
import zlib
from typing import BinaryIO

from asr.audio.clip import SLACK_SECONDS, File, open_bytes

# Programs that write a WAV to a pipe state a size of 2 GB or more in place of the real one.
UNKNOWN_WAV_SIZE = 0x7FFF0000

OGG_HEADER = struct.Struct("<4s2xqI4xIB")  # Magic, end in samples, stream, checksum, segments
MAX_OGG_PAGE_BYTES = 65_307
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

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
        if head.startswith(b"OggS") and head[28:36] == b"OpusHead":
            return _ogg_break(file, 48_000) if is_one_ogg_stream(file) else None
        if head.startswith(b"OggS") and head[28:35] == b"\1vorbis":
            rate = int.from_bytes(head[40:44], "little")
            return _ogg_break(file, rate) if rate and is_one_ogg_stream(file) else None
    return None


def is_one_ogg_stream(file: BinaryIO) -> bool:
    """False for files joined end to end, whose first and last pages belong to other streams."""
    file.seek(0)
    first = file.read(OGG_HEADER.size)
    file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OGG_PAGE_BYTES))
    last = b"OggS\0" + file.read().rpartition(b"OggS\0")[2]
    return first[14:18].startswith(last[14:18])


def mp3_states_its_length(path: File) -> bool:
    """Without a Xing, Info or VBRI frame, FFmpeg guesses the length from the first bit rates."""
    with open_bytes(path) as file:
        tag = file.read(10)
        tag_size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
        file.seek(10 + tag_size if tag.startswith(b"ID3") else 0)
        frame = file.read(64)
    return any(mark in frame for mark in (b"Xing", b"Info", b"VBRI"))


def is_partial_mp3_frame(frame: bytes, rate: int) -> bool:
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2:  # Sync bits, and layer III.
        return False
    bit_rates, sample_count = (MP3_BIT_RATES, 1152) if frame[1] & 8 else (MP3_LOW_BIT_RATES, 576)
    return len(frame) < bit_rates[frame[2] >> 4] * 1000 * sample_count // (8 * rate)


def _wav_break(file: BinaryIO) -> float | None:
    file_size = file.seek(0, os.SEEK_END)
    file.seek(12)
    bytes_per_second = 0
    while len(header := file.read(8)) == 8:
        name, size = struct.unpack("<4sI", header)
        start = file.tell()
        if name == b"fmt ":
            bytes_per_second = int.from_bytes(file.read(12)[8:], "little")
        elif name == b"data" and bytes_per_second:
            present = file_size - start
            # Some programs that trim a recording leave its stated size a little too large.
            slack = min(SLACK_SECONDS * bytes_per_second, size / 5)
            is_cut = present + slack < size < UNKNOWN_WAV_SIZE
            return present / bytes_per_second if is_cut else None
        file.seek(start + size + size % 2)
    return None


def _ogg_break(file: BinaryIO, rate: int) -> float | None:
    """A missing end mark is not a break: messaging apps and stream recorders leave it out."""
    file.seek(0)
    sample_count = 0
    while header := file.read(OGG_HEADER.size):
        magic, end, _, checksum, segments = OGG_HEADER.unpack(header.ljust(OGG_HEADER.size))
        sizes = file.read(segments)
        page = header[:22] + bytes(4) + header[26:] + sizes + file.read(sum(sizes))
        if magic != b"OggS" or _ogg_checksum(page) != checksum:
            return sample_count / rate
        sample_count = max(sample_count, end)
        if header[5] & 4:  # The end mark. Whatever follows is a tag.
            break
    return None


def _ogg_checksum(page: bytes) -> int:
    """zlib's CRC-32, with the bits in the other order and no inversion before or after."""
    mirrored = zlib.crc32(page.translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int(f"{mirrored:032b}"[::-1], 2)
