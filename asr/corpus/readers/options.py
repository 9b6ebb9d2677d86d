"""What a user can tell a reader about a corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from asr.text.files import UTF8


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = UTF8
    columns: Mapping[str, str] = field(default_factory=dict)  # A field, and its column's name.
    audio_dir: Path | None = None
    transcripts: str | None = None  # A folder, an ending, or both as in `text/*.words`
    translations: str | None = None
    tiers: Sequence[str] = ()  # Names or patterns, of tiers or of an ASS file's styles
    translation_tiers: Sequence[str] = ()
    tier_channels: Mapping[str, str] = field(default_factory=dict)  # By a tier's name or pattern
    first_channel: int | None = None  # What numbered channels count from, in a table or for tiers
    audio_track: int | str | None = None
    subtitles: str | None = None  # The language, title or number of the subtitles to read
    retime: bool = True
    target: str = "text"  # The field that is to be learned
    keep_unchecked: bool = False  # Whether a model's text counts though nobody has checked it
