"""Running text, JSON, and the two tables: TSV and CTM."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from asr.errors import AsrError
from asr.formats.link import Link
from asr.formats.timeline import milliseconds, one_line, speaker_of, spoken_segments
from asr.transcription.transcript import CHANNEL_SPEAKERS, Letter, Segment, Span, Transcript, Word

# A paragraph of this length ends at the next pause, or without one at twice the length. A clip is
# therefore always one line, and the lines printed for many clips can be scored as they are.
PARAGRAPH_SECONDS = 30
PARAGRAPH_PAUSE_SECONDS = 0.8
# The speakers of a two-channel call are named for their channels.
_CTM_CHANNELS: dict[str | None, int] = {
    name: index + 1 for index, name in enumerate(CHANNEL_SPEAKERS)
}
_SPOKEN_MARKS = "%‰#&§"
_SCLITE_MARKUP = re.compile(r"[\s{};]+")


def as_text(transcript: Transcript, _: Link) -> str:
    return "".join(paragraphs(transcript.segments)) or "\n"


def paragraphs(segments: Iterable[Segment]) -> Iterator[str]:
    """Lines of running text by one speaker, in pieces, each as soon as it is known."""
    held: list[Segment] = []
    written = ""
    for segment in segments:
        if held:
            paused = segment.start - held[-1].end >= PARAGRAPH_PAUSE_SECONDS
            is_long = held[-1].end - held[0].start > PARAGRAPH_SECONDS * (1 if paused else 2)
            if is_long or segment.speaker != held[0].speaker:
                yield "\n"
                held, written = [], ""
        held.append(segment)
        line = _paragraph(held)
        yield line[len(written) :]
        written = line
    if held:
        yield "\n"


def as_json(transcript: Transcript, _: Link) -> str:
    whole = {
        "text": transcript.text,
        "language": transcript.language,
        "duration": round(transcript.duration, 3),
        "segments": [
            {"id": number, **_segment_object(segment)}
            for number, segment in enumerate(transcript.segments)
        ],
        "missing": [_times(span) for span in transcript.missing],
    }
    if transcript.doubtful:
        whole["doubtful"] = [_times(span) for span in transcript.doubtful]
    if transcript.added:
        whole["added"] = [_segment_object(segment) for segment in transcript.added]
    return json.dumps(whole, ensure_ascii=False) + "\n"


def as_tsv(transcript: Transcript, _: Link) -> str:
    segments = spoken_segments(transcript)
    rows = [["start", "end", "text", "speaker"]]
    for segment in segments:
        times = (str(milliseconds(time)) for time in (segment.start, segment.end))
        rows.append([*times, cell(segment.text), cell(segment.speaker or "")])
    width = 4 if any(map(speaker_of, segments)) else 3
    return "".join("\t".join(row[:width]) + "\n" for row in rows)


def as_ctm(transcript: Transcript, link: Link) -> str:
    segments = spoken_segments(transcript)
    if not all(segment.words for segment in segments):
        raise AsrError("ctm needs word times; transcribe with word_timestamps=True")
    name = _field(link.media.stem) if link.media else "audio"
    rows = [
        (_CTM_CHANNELS.get(segment.speaker, 1), word, speaker_of(segment))
        for segment in segments
        for written in segment.words
        for word in _bare_words(written)
    ]
    has_speakers = any(speaker for _, _, speaker in rows)
    if has_speakers:
        rows.sort(key=lambda row: (row[0], row[1].start))  # As sclite needs them
    return "".join(
        f"{name} {channel} {word.start:.3f} {word.end - word.start:.3f} "
        f"{word.word} {word.probability:.3f}"
        # NIST's longer form adds the token's type and its speaker.
        + (f" lex {_field(speaker or 'unknown')}\n" if has_speakers else "\n")
        for channel, word, speaker in rows
    )


def _paragraph(segments: list[Segment]) -> str:
    text = one_line(Transcript(tuple(segments), language=None, duration=0).text)
    speaker = speaker_of(segments[0])
    return f"{speaker}: {text}" if speaker else text


def _segment_object(segment: Segment) -> dict[str, Any]:
    fields = {**_times(segment), "text": segment.text, "language": segment.language}
    extras = {
        "speaker": segment.speaker,
        "transcript": segment.transcript,
        "line": segment.line,
        "match": segment.match,
        "fit": segment.fit,
        "model": segment.model,
        "confidence": segment.confidence and round(segment.confidence, 4),
    }
    fields |= {key: value for key, value in extras.items() if value is not None}
    if segment.alternatives:
        fields["alternatives"] = [
            {"text": each.text, "score": round(each.score, 4)} for each in segment.alternatives
        ]
    if segment.words:
        fields["words"] = list(map(_word_object, segment.words))
    return fields


def _word_object(word: Word) -> dict[str, Any]:
    fields = {"word": word.word, **_times(word), "probability": round(word.probability, 4)}
    if word.letters:
        fields["letters"] = [{"letter": each.letter, **_times(each)} for each in word.letters]
    return fields


def _times(span: Span | Segment | Word | Letter) -> dict[str, Any]:
    return {"start": round(span.start, 3), "end": round(span.end, 3)}


def cell(text: str) -> str:
    """Text that a spreadsheet takes neither for a formula nor for the start of a quoted field."""
    text = one_line(text)
    if text.startswith('"'):
        return '"' + text.replace('"', '""') + '"'
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _bare_words(word: Word) -> Iterator[Word]:
    """A sign that stands alone, such as &, shares the time of the word before it."""
    texts = list(filter(None, map(_without_punctuation, one_line(word.word).split())))
    step = (word.end - word.start) / max(len(texts), 1)
    for index, text in enumerate(texts):
        start = word.start + index * step
        yield Word(_field(text), start, start + step, word.probability)


def _without_punctuation(word: str) -> str:
    """sclite would count a comma at a word's edge as an error."""
    marks = (c for c in word if unicodedata.category(c)[0] == "P" and c not in _SPOKEN_MARKS)
    return word.strip("".join(marks))


def _field(text: str) -> str:
    return _SCLITE_MARKUP.sub("_", one_line(text))
