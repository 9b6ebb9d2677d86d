"""From a corpus as it came to rows that are ready to train on."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from asr.corpus.checks import check, report_problems
from asr.corpus.lengths import Length
from asr.corpus.manifest import Problem, Row, SetAside, Utterance
from asr.corpus.readers.detection import read_corpus
from asr.corpus.readers.options import ReadOptions
from asr.corpus.readers.subtitled import Episode
from asr.text.characters import canonical

PUBLISHED_PART = re.compile(r"(train|dev|valid|validation|test)([-_].*)?")

logger = logging.getLogger("asr")


@dataclass
class Corpus:
    utterances: list[Utterance] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)
    lengths: dict[str, Length] = field(default_factory=dict)  # Of the recordings decoded so far

    def extend(self, rows: Iterable[Row | SetAside]) -> None:
        for row in rows:
            match row:
                case Utterance():
                    self.utterances.append(row)
                case Problem():
                    self.problems.append(row)
                case SetAside():
                    self.set_aside.append(row)


def prepare(
    source: Path, options: ReadOptions, *, target: str, language: str | None, for_training: bool
) -> Corpus:
    """The usable rows of a corpus and the others, whose problems have been reported."""
    corpus = _read(source, options)
    total_rows = len(corpus.utterances) + len(corpus.problems)
    has_translations = options.translation_tiers or any(
        row.translation for row in corpus.utterances
    )
    as_translation = target == "translation" and not has_translations
    if as_translation:
        logger.info(f"{source}: has one text for each row, which is taken as its translation")

    def tidied(row: Utterance) -> Utterance:
        text, translation = (None, row.text) if as_translation else (row.text, row.translation)
        return replace(
            row,
            text=text and canonical(text),
            translation=translation and canonical(translation),
            language=language or row.language,
        )

    utterances = list(map(tidied, corpus.utterances))
    _report_repeated_audio(utterances, target)
    _report_mixed_parts(utterances)
    utterances, failed = check(
        utterances, target=target if for_training else None, decode=True, known=corpus.lengths
    )
    problems = corpus.problems + failed
    report_problems(problems, total_rows, str(source))
    set_aside = [replace(item, utterance=tidied(item.utterance)) for item in corpus.set_aside]
    return Corpus(utterances, problems, set_aside)


def _read(source: Path, options: ReadOptions) -> Corpus:
    corpus, episodes = Corpus(), []
    for entry in read_corpus(source, options):
        if not isinstance(entry, Episode):
            corpus.extend([entry])
        elif options.retime:
            episodes.append(entry.cues)
        else:
            corpus.extend(entry.cues)
    if episodes:
        from asr.corpus.subtitles.retiming import retime_all  # Only this needs torch.

        for number, retimed in enumerate(retime_all(episodes), start=1):
            logger.info(f"[{number}/{len(episodes)}] {retimed.recording}: {retimed.account}")
            corpus.extend(retimed.rows)
            corpus.lengths[retimed.recording] = retimed.length
    return corpus


def _report_repeated_audio(utterances: Sequence[Utterance], target: str) -> None:
    """Rows that were meant as parts of a recording look like this when their times are lost."""
    first: dict[tuple[str, float], Utterance] = {}
    repeats = []
    for row in utterances:
        earlier = first.setdefault((row.audio_filepath, row.offset), row)
        if getattr(earlier, target) != getattr(row, target):
            repeats.append((row, earlier))
    if repeats:
        row, earlier = repeats[0]
        logger.warning(
            f"{row.origin}: has the same audio as {earlier.origin} and another {target} "
            f"({len(repeats):,} in all); if these are parts of a recording, give their times"
        )


def _report_mixed_parts(utterances: Sequence[Utterance]) -> None:
    folders = {row.audio_filepath.rpartition(os.sep)[0] for row in utterances}
    paths = [set(Path(folder).parts) for folder in folders] or [set()]
    differing = set.union(*paths) - set.intersection(*paths)
    parts = {name: match[1] for name in differing if (match := PUBLISHED_PART.fullmatch(name))}
    if len(set(parts.values())) > 1:
        logger.warning(
            f"This mixes the parts {', '.join(sorted(parts))}; "
            "to keep test data out of training, prepare each part's folder by itself"
        )
