"""The way from a recording and its text to a transcript.

The recording is transcribed, and the text is matched to what was heard. That tells which words were
read, and roughly when. The model then follows the given words themselves, a window at a time.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from asr.alignment.comparing import compare, take_on_trust
from asr.alignment.forcing import Follower
from asr.alignment.hearing import Hearing
from asr.alignment.outline import outline_of
from asr.alignment.segments import transcript_of
from asr.alignment.text import Text
from asr.audio import AudioSource, stream_audio
from asr.errors import AsrError
from asr.text.files import read_text
from asr.transcription.options import resolve_options
from asr.transcription.recognizer import Recognizer
from asr.transcription.transcript import Transcript
from asr.vad.silero import speech_probabilities

# About this share of the work is the transcription.
HEARING_SHARE = 0.7


class MismatchError(AsrError):
    """The text cannot be of this recording."""


def align(
    model: Recognizer,
    audio: AudioSource,
    text: str | Path,
    *,
    trust_text: bool = False,
    progress: Callable[[float], object] = lambda seconds: None,
    **options: Any,
) -> Transcript:
    """The given words with their times, and a verdict on each line.

    `text` is the text itself, or the `Path` of a UTF-8 file. With `trust_text`, all of it is taken
    to be all of the speech, whatever the model hears. `progress` is told how many seconds' worth
    of the recording are done. The other options are those of `transcribe`.
    """
    given = Text.of(read_text(text) if isinstance(text, Path) else text)
    if not len(given.letters):
        raise MismatchError("the text has no words")
    options["word_timestamps"] = True
    hearing = _hear(model, audio, options, lambda seconds: progress(HEARING_SHARE * seconds))
    if not len(hearing.letters):
        raise MismatchError("no speech was found in the recording")
    match = take_on_trust(given, hearing) if trust_text else compare(given, hearing)
    if match is None:
        opening = hearing.transcript.text[:60]
        raise MismatchError(
            f'the text does not match the speech, in which the model hears "{opening}..."; '
            "check the files and the language, or align it regardless with --trust-text"
        )
    outline = outline_of(given, hearing, match)
    follower = Follower(model, resolve_options(model.model, options), given, hearing)
    for seconds in follower.follow(audio, outline):
        progress(HEARING_SHARE * hearing.transcript.duration + (1 - HEARING_SHARE) * seconds)
    return transcript_of(given, hearing, outline, follower.times, follower.probabilities)


def _hear(
    model: Recognizer,
    audio: AudioSource,
    options: dict[str, Any],
    progress: Callable[[float], object],
) -> Hearing:
    for update in model.stream([audio], **options):
        if update.error:
            raise update.error
        progress(update.seconds)
    assert update.transcript is not None
    return Hearing.of(update.transcript, speech_probabilities(stream_audio(audio)))
