"""The table in which an aligned corpus's segments are ranked, the likeliest to be wrong first."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from asr.batch.aligning import quoted
from asr.formats.plain import cell
from asr.formats.timeline import clock, milliseconds
from asr.output_files import OutputFiles
from asr.transcription.transcript import Segment, Transcript

NAME = "worst-first.tsv"
WARNED_LINES = 10

logger = logging.getLogger("asr")


class Line(NamedTuple):
    fit: str
    match: str
    output: str  # The name of its files in the folder, without their extension
    start: str
    end: str
    source: str
    text: str


class FitList:
    """It covers its folder, so it keeps the lines of the files that an earlier run finished."""

    def __init__(self, folder: Path, files: OutputFiles) -> None:
        self.path, self.files = folder / NAME, files
        self._by_output: dict[str, list[Line]] = {}
        objection = files.objection(self.path)
        self.is_kept = bool(objection) and not files.overwrite
        if self.is_kept:
            logger.warning(f"Warning: {self.path} {objection}, so it is not brought up to date")
            return
        files.claim([self.path])
        if self.path.is_file() and not objection:
            for text in self.path.read_text(encoding="utf-8").splitlines()[1:]:
                line = Line(*text.split("\t"))
                self._by_output.setdefault(line.output, []).append(line)

    def lacks(self, output: str) -> bool:
        return not self.is_kept and cell(output) not in self._by_output

    def enter(self, output: str, transcripts: Iterable[tuple[str, Transcript]]) -> None:
        """Each transcript comes after the origin of its row."""
        self._by_output[cell(output)] = [
            _line(segment, output, origin)
            for origin, transcript in transcripts
            for segment in (*transcript.segments, *transcript.added)
        ]

    def write(self) -> None:
        if not self.is_kept:
            lines = [Line._fields, *self._ranked()]
            self.files.write_text(self.path, "".join("\t".join(line) + "\n" for line in lines))

    def report(self) -> None:
        lines = self._ranked()
        doubtful = [line for line in lines if line.match != "matched"]
        for line in doubtful[:WARNED_LINES]:
            logger.warning(
                f"Warning: {line.source}: {line.match} ({line.fit}): {quoted(line.text)}"
            )
        listed = "" if self.is_kept else f"; {self.path} ranks all of them"
        if lines:
            logger.info(f"{len(doubtful):,} of {len(lines):,} segments are doubtful{listed}")

    def _ranked(self) -> list[Line]:
        lines = (line for lines in self._by_output.values() for line in lines)
        return sorted(lines, key=lambda line: (line.match == "matched", float(line.fit), line))


def _line(segment: Segment, output: str, origin: str) -> Line:
    start, end = (clock(milliseconds(time)) for time in (segment.start, segment.end))
    fit, match = f"{segment.fit or 0:.2f}", segment.match or "added"
    return Line(fit, match, cell(output), start, end, cell(origin), cell(segment.text))
