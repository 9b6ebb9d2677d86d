"""Matching the rows of a reference file with those of a hypothesis file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from asr.errors import AsrError

if TYPE_CHECKING:
    from asr.corpus.manifest import Utterance
    from asr.transcription.transcript import Segment

PREDICTION = "pred_text"  # Where a manifest holds its hypothesis.


def reference_field(task: str | None) -> str:
    return "translation" if task == "translate" else "text"


@dataclass(slots=True)
class Entry:
    """One row of either file."""

    origin: str  # `file:line`
    text: str | None  # None in a row that cannot be used.
    id: str | None = None
    speaker: str | None = None
    duration: float | None = None
    recording: str | None = None  # The audio path as it was written, with any offset and channel
    utterance: "Utterance | None" = None  # Of a sound row of a manifest
    segments: "Sequence[Segment] | None" = None  # Of its hypothesis, if the audio was transcribed

    @property
    def name(self) -> str:
        return self.id or self.recording or self.origin


@dataclass(frozen=True, slots=True)
class Pairs:
    """What gets scored: each usable reference with its hypothesis."""

    references: list[Entry]
    hypotheses: list[str]
    missing: list[str] = field(default_factory=list)  # The ids that have no hypothesis

    @classmethod
    def of(
        cls,
        references: Sequence[Entry],
        hypotheses: Sequence[str | None],
        missing: Sequence[str] = (),
    ) -> "Pairs":
        """An unusable reference is left out. An unusable hypothesis counts as deletions."""
        usable = [index for index, entry in enumerate(references) if entry.text is not None]
        texts = [hypotheses[index] or "" for index in usable]
        return cls([references[index] for index in usable], texts, list(missing))


def match(references: list[Entry], hypotheses: list[Entry]) -> Pairs:
    """By id, or else by recording if both files list the same ones, or else by position."""
    if _have_ids(references) and (_have_ids(hypotheses) or not hypotheses):
        return _match_by_id(references, hypotheses)
    if len(references) != len(hypotheses):
        raise AsrError(
            f"there are {len(references)} references but {len(hypotheses)} hypotheses; rows "
            "without ids are matched by position, so give an empty hypothesis a blank line"
        )
    for key in (_written_audio, _absolute_audio):
        by_audio, keys = {key(entry): entry for entry in hypotheses}, list(map(key, references))
        if len(by_audio) == len(references) and by_audio.keys() == set(keys):
            hypotheses = [by_audio[key] for key in keys]
            break
    recordings = set(filter(None, map(_written_audio, references)))
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        other_id = reference.id and hypothesis.id and reference.id != hypothesis.id
        other_audio = hypothesis.recording != reference.recording is not None
        if other_id or (other_audio and hypothesis.recording in recordings):
            raise AsrError(
                f"{hypothesis.origin}: {hypothesis.name} stands against {reference.name}; "
                "give every row an id, or put the rows in the same order"
            )
    return Pairs.of(references, [entry.text for entry in hypotheses])


def _written_audio(entry: Entry) -> str | None:
    return entry.recording


def _absolute_audio(entry: Entry) -> tuple[str, float, int | None] | None:
    row = entry.utterance
    return (row.audio_filepath, row.offset, row.channel) if row else None


def _have_ids(entries: list[Entry]) -> bool:
    usable = [entry for entry in entries if entry.text is not None]
    return bool(usable) and all(entry.id for entry in usable)


def _match_by_id(references: list[Entry], hypotheses: list[Entry]) -> Pairs:
    reference_of, hypothesis_of = _by_id(references), _by_id(hypotheses)
    for key, entry in hypothesis_of.items():
        if key not in reference_of:
            raise AsrError(
                f"{entry.origin}: no reference has the id {key}; add one or drop the row"
            )
    missing = [key for key in reference_of if key not in hypothesis_of]
    texts = [hypothesis_of[key].text if key in hypothesis_of else None for key in reference_of]
    return Pairs.of(list(reference_of.values()), texts, missing)


def _by_id(entries: list[Entry]) -> dict[str, Entry]:
    indexed: dict[str, Entry] = {}
    for entry in entries:
        if entry.id and (first := indexed.setdefault(entry.id, entry)) is not entry:
            raise AsrError(f"{entry.origin}: the id {entry.id} is already used at {first.origin}")
    return indexed
