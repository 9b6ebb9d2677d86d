"""Choosing a decoder, and bringing what it gives to 16 kHz mono."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import numpy as np
import soxr

from asr import limits
from asr.audio import channels, ffmpeg, framing, libsndfile
from asr.audio.clip import (
    SAMPLE_RATE,
    SLACK_SECONDS,
    Block,
    DamagedAudioError,
    File,
    Recording,
    Samples,
    Waveform,
)
from asr.audio.sources import AudioSource, as_recording
from asr.audio.tracks import Track, candidates
from asr.errors import AudioError

logger = logging.getLogger("asr")

WAVEFORM_BLOCK_SECONDS = 10

# What is heard of two channels, to tell whether they are a call's
WHOLE_SURVEY_SECONDS, FIRST_CHECK_SECONDS = 90, 45
EXCERPT_SECONDS, MAX_EXCERPTS = 3, 120
GOLDEN_RATIO = (1 + 5**0.5) / 2


def open_source(
    source: AudioSource, *, sample_rate: float | None = None, track: int | str | None = None
) -> Recording:
    """Any source as a `Recording`, which can be read more than once.

    `sample_rate` is that of bare samples, 16 kHz by default. `track` is a number from 1 or a
    language, for a source that does not name its own. A file that cannot be read fails when it is.
    """
    recording = as_recording(source, sample_rate)
    if recording.track is None and track is not None:
        return replace(recording, track=track)
    file = recording.content
    if recording.track is None and recording is not source and not isinstance(file, Waveform):
        with suppress(AudioError):
            _mention_other_tracks(file)
    return recording


def read_audio(source: AudioSource) -> Samples:
    """All the samples of a source."""
    return np.concatenate([np.zeros(0, np.float32), *stream_audio(source)])


def stream_audio(source: AudioSource) -> Iterator[Samples]:
    """The 16 kHz mono samples of a source, a block at a time, on the clock that a player shows.

    A damaged file gives all that can be decoded, and then an error that says where it broke.
    """
    recording = as_recording(source)
    sample_count = 0
    for samples in _resampled(_mono(recording)):
        if not np.isfinite(samples).all():
            raise AudioError(f"{recording}: holds NaN or infinite samples; export it again")
        sample_count += len(samples)
        yield samples
    offset, duration = recording.offset, recording.duration or 0
    if sample_count / SAMPLE_RATE < duration - SLACK_SECONDS or (offset and not sample_count):
        raise AudioError(
            f"{recording}: ends before {offset + duration:.2f} s; check the offset and duration"
        )


def speaker_channels(source: AudioSource) -> list[AudioSource]:
    """A `Recording` of each channel of a call that has a speaker on each, or else `[source]`."""
    recording = as_recording(source)
    image = channels.StereoImage()
    with suppress(AudioError):  # It is raised again when the source is read.
        if recording.channel is None and channel_count(recording) == 2:
            _survey(recording, image)
    if not image.is_call():
        # A pipe has been used up.
        return [recording if hasattr(source, "read") else source]
    return [
        replace(recording, channel=channel, crosstalk=crosstalk)
        for channel, crosstalk in enumerate(image.crosstalk())
    ]


def measure_duration(source: AudioSource) -> float:
    """A source's length in seconds: from its header if that is exact, or else by decoding."""
    recording = as_recording(source)
    return header_duration(recording) or sum(map(len, stream_audio(recording))) / SAMPLE_RATE


def header_duration(source: AudioSource) -> float | None:
    """Open a source without decoding it. None means that its header has no exact length."""
    recording = as_recording(source)
    content = recording.content
    if isinstance(content, Waveform):
        return _part_of(len(content.samples) / content.rate, recording)
    if file := libsndfile.open_file(content):
        with file:
            if (seconds := framing.find_break(content)) is not None:
                raise DamagedAudioError(content, seconds)
            return _part_of(file.frames / file.samplerate, recording)
    candidates(ffmpeg.audio_tracks(content), recording.track, content)
    return None


def stated_duration(source: AudioSource) -> float | None:
    """A quick estimate of the length in seconds. None if there is none, or nothing to read."""
    with suppress(AudioError):
        recording = as_recording(source)
        content = recording.content
        if isinstance(content, Waveform):
            return header_duration(recording)
        if file := libsndfile.open_file(content):
            with file:
                return _part_of(file.frames / file.samplerate, recording)
        if seconds := ffmpeg.stated_duration(content):
            return _part_of(seconds, recording)
    return None


def _part_of(seconds: float, recording: Recording) -> float:
    left = max(0.0, seconds - recording.offset)
    return left if recording.duration is None else min(left, recording.duration)


def track_choice(file: File, wanted: int | str | None) -> tuple[Track | None, list[Track]]:
    """The audio track that is read and all that could be, if the format can hold several."""
    if framing.holds_one_track(file):
        return None, []
    # A broadcast also lists tracks that are not on the air, and those that continue this one.
    tracks = [track for track in ffmpeg.audio_tracks(file) if track.channels]
    return ffmpeg.choose_track(file, wanted), tracks


def _mention_other_tracks(file: File) -> None:
    chosen, tracks = track_choice(file, None)
    if not (others := ", ".join(str(track) for track in tracks if track != chosen)):
        return
    logger.warning(
        "%s: reading audio track %s; it also has %s, which --audio-track chooses",
        *(file, chosen, others),
    )


def channel_count(source: AudioSource) -> int:
    """How many channels the chosen track has."""
    recording = as_recording(source)
    content = recording.content
    if isinstance(content, Waveform):
        return content.samples.shape[1]
    if file := libsndfile.open_file(content):
        with file:
            return int(file.channels)
    return ffmpeg.choose_track(content, recording.track).channels


def _survey(recording: Recording, image: channels.StereoImage) -> None:
    """Listens to as much as it takes to tell whether two channels are those of a call."""
    heard_seconds, next_check = 0.0, FIRST_CHECK_SECONDS
    for block, rate in _excerpts(recording):
        image.add(block, rate)
        heard_seconds += len(block) / rate
        if heard_seconds >= next_check:
            next_check *= 2
            if image.is_centred() or image.is_call():
                return


def _excerpts(recording: Recording) -> Iterator[Block]:
    """All of a short recording. Of a long one, parts spread evenly however few are taken."""
    content, seconds = recording.content, stated_duration(recording)
    if seconds is None or seconds < WHOLE_SURVEY_SECONDS:
        yield from _blocks(recording)
        return
    count = min(MAX_EXCERPTS, int(seconds / EXCERPT_SECONDS))
    shares = (0.5 + GOLDEN_RATIO * np.arange(count)) % 1
    starts = (recording.offset + shares * (seconds - EXCERPT_SECONDS)).tolist()
    if not isinstance(content, Waveform):
        if (file := libsndfile.open_file(content)) is None:
            yield from ffmpeg.excerpts(content, recording.track, starts, EXCERPT_SECONDS)
            return
        file.close()
    for start in starts:
        with suppress(DamagedAudioError):
            yield from _blocks(replace(recording, offset=start, duration=EXCERPT_SECONDS))


def _mono(recording: Recording) -> Iterator[Block]:
    channel = recording.channel
    if channel is None:
        return ((channels.mixed_down(block), rate) for block, rate in _blocks(recording))
    count = channel_count(recording)
    if not 0 <= channel < count:
        has = "only one channel" if count == 1 else f"only channels 0 to {count - 1}"
        raise AudioError(f"{recording}: has no channel {channel}, counting from 0; it has {has}")
    if recording.crosstalk:
        return channels.without_crosstalk(_blocks(recording), channel, recording.crosstalk)
    # Gaps, and a broadcast's mono stretches, come as one channel.
    return (
        (block[:, min(channel, block.shape[1] - 1)], rate) for block, rate in _blocks(recording)
    )


def _blocks(recording: Recording) -> Iterator[Block]:
    content, offset, duration = recording.content, recording.offset, recording.duration
    if not all(0 <= seconds <= limits.RECORDING_SECONDS for seconds in (offset, duration or 0)):
        raise AudioError(
            f"{recording}: an offset or a duration must be from 0 to {limits.RECORDING_SECONDS:,} s"
        )
    if isinstance(content, Waveform):
        yield from _waveform_blocks(content, offset, duration)
        return
    blocks = _decoded(content, offset, duration, recording.track)
    # A clip with a duration is spared a pass over its whole recording; a break leaves it short.
    seconds = framing.find_break(content) if duration is None else None
    if seconds is None:
        yield from blocks
        return
    with suppress(DamagedAudioError):
        yield from blocks
    raise DamagedAudioError(content, seconds)


def _waveform_blocks(waveform: Waveform, offset: float, duration: float | None) -> Iterator[Block]:
    rate, step = waveform.rate, WAVEFORM_BLOCK_SECONDS * waveform.rate
    samples = waveform.samples[round(offset * rate) :]
    samples = samples if duration is None else samples[: round(duration * rate)]
    middle = 1 if samples.dtype.kind == "u" else 0
    for start in range(0, len(samples), step):
        block = samples[start : start + step].astype(np.float32, copy=False)
        yield (block if waveform.full_scale == 1 else block / waveform.full_scale - middle), rate


def _decoded(
    path: File, offset: float, duration: float | None, track: int | str | None
) -> Iterator[Block]:
    file = libsndfile.open_file(path)
    if file is None:
        yield from ffmpeg.blocks(path, offset, duration, track)
        return
    candidates([Track(1, file.channels)], track, path)
    try:
        yield from libsndfile.blocks(file, path, offset, duration)
    except DamagedAudioError as error:
        # libsndfile gives up at the first damage. FFmpeg reads on past it.
        left = duration and offset + duration - error.seconds
        yield from ffmpeg.blocks(path, error.seconds, left, track)
        raise


def _resampled(blocks: Iterable[Block]) -> Iterator[Samples]:
    for rate, run in groupby(blocks, key=lambda block: block[1]):
        mono = (np.ascontiguousarray(block) for block, _ in run)
        if rate == SAMPLE_RATE:
            yield from mono
            continue
        resampler = soxr.ResampleStream(rate, SAMPLE_RATE, num_channels=1)
        nothing = np.zeros(0, np.float32)
        try:
            yield from map(resampler.resample_chunk, mono)
        except DamagedAudioError:
            yield resampler.resample_chunk(nothing, last=True)
            raise
        yield resampler.resample_chunk(nothing, last=True)
