"""From any audio or video source to 16 kHz mono samples, on the clock that a player shows."""

from asr.audio.clip import SAMPLE_RATE, SLACK_SECONDS, Clip, DamagedAudioError, Recording, Samples
from asr.audio.media import is_media
from asr.audio.reading import (
    channel_count,
    header_duration,
    measure_duration,
    open_source,
    read_audio,
    speaker_channels,
    stated_duration,
    stream_audio,
    track_choice,
)
from asr.audio.sources import AudioSource

__all__ = [
    "SAMPLE_RATE",
    "SLACK_SECONDS",
    "AudioSource",
    "Clip",
    "DamagedAudioError",
    "Recording",
    "Samples",
    "channel_count",
    "header_duration",
    "is_media",
    "measure_duration",
    "open_source",
    "read_audio",
    "speaker_channels",
    "stated_duration",
    "stream_audio",
    "track_choice",
]
