"""Who says each word, by a diarizer's speaker turns in an RTTM file."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from asr import limits
from asr.audio import Recording
from asr.errors import AsrError
from asr.text.files import open_utf8
from asr.text.normalize import caseless
from asr.transcription.transcript import Word

_NUMBER = re.compile(r"-?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
# Word times and turns both stray by this much, so a smaller lead does not change the speaker.
LEAD_SECONDS = 0.02


@dataclass(frozen=True)
class SpeakerTurns:
    """Those of one recording."""

    names: Sequence[str]
    times: NDArray[np.float64]  # (turns, 2)

    def speakers_of(self, words: Sequence[Word]) -> list[str]:
        """For each word, whose turn holds most of it or lies nearest.

        Where two people speak at once, a run of words stays with the one who fits it best.
        """
        spans = np.array([(word.start, word.end) for word in words]).reshape(-1, 1, 2)
        # Negative for a turn that is apart from the word, by as much as it is
        overlaps = np.minimum(spans[..., 1], self.times[:, 1]) - np.maximum(
            spans[..., 0], self.times[:, 0]
        )
        speakers: list[str] = []
        candidates: set[str] = set()
        count = 0  # Of the words in the run that the candidates all fit
        for row in overlaps:
            fitting = set(compress(self.names, row >= row.max() - LEAD_SECONDS))
            if not candidates & fitting:
                speakers += [min(candidates)] * count if count else []
                candidates, count = fitting, 0
            candidates, count = candidates & fitting, count + 1
        return speakers + ([min(candidates)] * count if count else [])


class Diarization:
    """An RTTM file, which may hold the turns of many recordings."""

    def __init__(self, path: str | os.PathLike[str], *, is_for_one: bool) -> None:
        """With `is_for_one`, a file of one recording need not know it by its name."""
        self.path, self.is_for_one = Path(path), is_for_one
        self.turns: defaultdict[str, list[tuple[str, float, float]]] = defaultdict(list)
        with open_utf8(self.path) as lines:
            for number, line in enumerate(lines, start=1):
                kind, *fields = line.split() or [""]
                if kind.upper() == "SPEAKER":
                    self._add(fields, f"{self.path}:{number}")
        if not self.turns:
            raise AsrError(f"{self.path}: has no SPEAKER lines; give a diarizer's RTTM file")

    def of(self, recording: Recording) -> SpeakerTurns:
        """With times from the start of the part of it that is read."""
        name = PurePath(str(recording))
        known = [key for form in (name.stem, name.name) if (key := _key(form)) in self.turns]
        if not known and not (self.is_for_one and len(self.turns) == 1):
            raise AsrError(
                f"{recording}: {self.path} has no turns for {name.stem}, only for "
                f"{', '.join(list(self.turns)[:5])}; its second field must be the file's name"
            )
        turns = self.turns[(known or list(self.turns))[0]]
        times = np.array([(start, end) for _, start, end in turns]) - recording.offset
        return SpeakerTurns([speaker for speaker, _, _ in turns], times)

    def _add(self, fields: list[str], origin: str) -> None:
        """The format forbids spaces in a name, but diarizers write them, so <NA> is the guide."""
        unused = [index for index, field in enumerate(fields) if field.upper() == "<NA>"]
        first = unused[0] if unused else 0
        times, rest = fields[max(0, first - 2) : first], fields[first + 2 :]
        # After the name come a confidence and a lookahead time, which old files leave out.
        name = rest[: max(1, len(rest) - 2)]
        if first < 4 or not name or not all(map(_NUMBER.fullmatch, times)):
            raise AsrError(
                f"{origin}: a turn must read SPEAKER FILE CHANNEL START DURATION <NA> <NA> NAME, "
                "with times in seconds"
            )
        start, duration = (float(time.replace(",", ".")) for time in times)
        if abs(start) + abs(duration) > limits.RECORDING_SECONDS:
            raise AsrError(f"{origin}: ends past the limit of {limits.RECORDING_SECONDS:,} s")
        recording = PurePath(" ".join(fields[: first - 3])).name
        self.turns[_key(recording)].append((" ".join(name), start, start + duration))


def _key(name: str) -> str:
    return "_".join(caseless(name).split())
