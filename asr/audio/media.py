"""Which of the files in a folder are recordings."""

from pathlib import Path

from asr.audio import ffmpeg
from asr.errors import AudioError


def _suffixes(extensions: str) -> frozenset[str]:
    return frozenset(f".{extension}" for extension in extensions.split())


# These count unopened, so that a damaged one is reported instead of passed over.
MEDIA_SUFFIXES = _suffixes(
    """
    3g2 3ga 3gp 3gpp aac ac3 adts aif aifc aiff amr ape asf au avi awb bwf caf divx dss dts dv eac3
    ec3 f4a f4v flac flv g722 gsm m2t m2ts m4a m4b m4r m4v mka mkv mov mp2 mp3 mp4 mpa mpc mpeg mpg
    mpga mts mxf nist oga ogg ogv opus qt ra rf64 rm rmvb shn sph spx ts tta vob voc w64 wav wave
    weba webm wma wmv wtv wv
    """
)
# What lies beside recordings in great numbers, and is not worth opening.
OTHER_SUFFIXES = _suffixes(
    """
    arrow ark ass avif bmp cha csv ctm cue doc docx eaf f16 gif gz heic htm html idx jpeg jpg json
    jsonl lab log lrc m3u m3u8 md mpd npy npz parquet pdf pfsx phn pls png pt py rttm safetensors
    scp srt ssa stm sub sup svg tar textgrid tif tiff toml trn trs tsv txt vtt webp wrd xls xlsx xml
    yaml yml zip
    """
)
# Downloads in progress
PARTIAL_SUFFIXES = _suffixes("crdownload part")


def is_media(path: Path) -> bool:
    """Whether a file is a recording. It is opened only if its extension does not settle that."""
    suffix = path.suffix.lower()
    if suffix in MEDIA_SUFFIXES:
        return True
    if suffix in OTHER_SUFFIXES or suffix in PARTIAL_SUFFIXES:
        return False
    try:
        # Opening a named pipe would wait for ever.
        return path.is_file() and ffmpeg.has_sound(path)
    except (AudioError, OSError):
        return False
