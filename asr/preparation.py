"""`asr.prepare`: from a corpus as it came to manifests that are ready to train on."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from asr import atomic, limits
from asr.audio import Clip
from asr.corpus import splits, summary
from asr.corpus.checks import check, report_overlap, report_problems
from asr.corpus.lengths import Length
from asr.corpus.manifest import Problem, Row, SetAside, Utterance, read_manifest, write_manifest
from asr.corpus.merging import SpeechIndex, cleaned, id_prefixes, shared_rules
from asr.corpus.readers import table
from asr.corpus.readers.annotated import UNCHECKED
from asr.corpus.readers.detection import Source, as_transcribed, find_corpora
from asr.corpus.readers.options import ReadOptions
from asr.corpus.subtitles.cues import Episode
from asr.errors import AsrError
from asr.output_files import OutputFiles
from asr.text.characters import canonical
from asr.text.cleaning import CleaningRules
from asr.text.tags import without_tags

AnyPath = str | os.PathLike[str]

PUBLISHED_PART = re.compile(r"(train|dev|valid|validation|test)([-_].*)?")

logger = logging.getLogger("asr")


@dataclass(frozen=True)
class PreparedCorpus:
    """What `prepare` wrote. `print` shows the summary that the command does."""

    manifest: Path  # All usable rows, or with `split_by` those to train on
    valid_manifest: Path | None
    test_manifest: Path | None
    set_aside_manifest: Path | None
    parts: Mapping[Path, list[Utterance]] = field(repr=False)  # The rows of each of the first three
    problems: list[Problem] = field(repr=False)  # Why each bad row was left out
    set_aside: list[SetAside] = field(repr=False)
    target: str = field(repr=False)  # "text" or "translation"
    unchecked_manifest: Path | None = None
    # The speech that has only machine text, without that text
    unchecked: list[Utterance] = field(default_factory=list, repr=False)

    @property
    def utterances(self) -> list[Utterance]:
        """The usable rows of all parts."""
        return [row for rows in self.parts.values() for row in rows]

    def __str__(self) -> str:
        lines = [summary.describe(self.utterances, self.target), ""]
        if rules := self.utterances[0].cleaning(self.target):
            lines.append(f"Cleaning rules: {rules}")
        lines += [f"Wrote {path}: {summary.size(rows)}" for path, rows in self.parts.items()]
        if self.set_aside:
            wrote = f"Wrote {self.set_aside_manifest}: " if self.set_aside_manifest else ""
            lines.append(wrote + summary.reasons(self.set_aside))
        if self.unchecked:
            wrote = f"Wrote {self.unchecked_manifest}" if self.unchecked_manifest else "Left out"
            lines.append(
                f"{wrote}, the audio that nobody has checked: {summary.size(self.unchecked)}"
            )
        return "\n".join(lines)


def prepare(
    source: AnyPath | Sequence[AnyPath],
    output: AnyPath,
    *,
    task: Literal["transcribe", "translate"] = "transcribe",
    language: str | None = None,
    columns: Mapping[str, str | int] | None = None,
    transcripts: AnyPath | None = None,
    translations: AnyPath | None = None,
    tiers: str | Sequence[str] = (),
    translation_tiers: str | Sequence[str] = (),
    tier_channels: Mapping[str, str | int] | None = None,
    first_channel: Literal[0, 1] | None = None,
    subtitles: str | int | None = None,
    audio_track: str | int | None = None,
    retime: bool = True,
    audio_dir: AnyPath | None = None,
    encoding: str = "utf-8",
    lowercase: bool = False,
    strip_punctuation: bool = False,
    keep_punctuation: str = "",
    replacements: Mapping[str, str] | Iterable[tuple[str, str]] = (),
    keep_unchecked: bool = False,
    model: AnyPath | None = None,
    device: str | None = None,
    threads: int | None = None,
    split_by: Literal["speaker", "recording", "episode"] | None = None,
    held_out_share: float = 0.05,
    held_out_from: AnyPath | Sequence[AnyPath] = (),
    overwrite: bool = False,
    processes: bool = False,
) -> PreparedCorpus:
    """Check a corpus and write its manifest, as `asr prepare` does.

    Bad rows are logged, left out and listed in the result's `problems`. If more than a third are
    bad, `AsrError` is raised and nothing is written.

    Args:
        source: A table, a manifest, or a folder in any layout that docs/corpora.md lists, or
            a list of those. Of two rows for the same speech, the earlier source's is used.
        output: The manifest to write, NAME.jsonl. Other parts go beside it.
        task: Whether each row needs a transcript or a translation.
        language: The spoken language, to be written in every row.
        columns: A table's column for a field, as in `{"text": "Tailo"}`, or its number from 1.
        transcripts: Which text files hold them, if there are several kinds: a folder, an
            extension, or both, as in `"text/*.words"`.
        translations: Those that hold the translations.
        tiers: Names or patterns of the ELAN or TextGrid tiers, or ASS styles, that hold the text.
        translation_tiers: Those that hold the translation.
        tier_channels: The channel of each tier, by name or pattern, as in `{"*@Ann": "left"}`.
        first_channel: Whether a table's or a tier's channels are numbered from 0 or from 1.
        subtitles: The language, title or number of the subtitle file or track to read.
        audio_track: The language of the audio track to read, or its number from 1.
        retime: Whether to fit the times of subtitles to the speech.
        audio_dir: Where the recordings are, if not in or below the transcripts' folder.
        encoding: That of the text files.
        lowercase, strip_punctuation, replacements: Cleaning rules for the text that `task` learns.
            The manifest and its models carry them, and apply them in scoring.
        keep_punctuation: The marks that `strip_punctuation` leaves, as in ":?".
        keep_unchecked: Take machine text as true even if nobody has checked it.
        model: Rows whose text this model finds no likelier for their audio are set aside.
        device: Where that model runs.
        threads: How many cores to use. By default, all.
        split_by: Move whole speakers or recordings to NAME.valid.jsonl and NAME.test.jsonl.
        held_out_share: The share of the rows for each of those two.
        held_out_from: The training manifests that `source` is a test set for. Shared speakers and
            recordings are reported, and rows that can be scored but not trained on are kept.
        overwrite: Replace outputs that were edited or come from other work. Never an input.
        processes: Decode a large corpus in processes, which is faster than in threads. They import
            the calling script again, so it needs an `if __name__ == "__main__"` guard.
    """
    _check_choice("task", task, ["transcribe", "translate"])
    _check_choice("split_by", split_by, ["speaker", "recording", "episode", None])
    _check_choice("first_channel", first_channel, [0, 1, None])
    for name in columns or {}:
        _check_choice("a key of columns", name, list(table.NAMES))
    if not 0 < held_out_share < 0.5:
        raise AsrError(f"held_out_share must be between 0 and 0.5, not {held_out_share}")
    if threads is not None and not (type(threads) is int and 1 <= threads <= limits.THREADS):
        raise AsrError(f"threads must be from 1 to {limits.THREADS:,}, not {threads!r}")
    if keep_punctuation and not strip_punctuation:
        raise AsrError("--keep-punctuation names exceptions to --strip-punctuation; give both")
    pairs = replacements.items() if isinstance(replacements, Mapping) else replacements
    rules = CleaningRules.of(lowercase, strip_punctuation, keep_punctuation, pairs)
    target = "translation" if task == "translate" else "text"
    options = ReadOptions(
        encoding=encoding,
        columns={key: str(name) for key, name in (columns or {}).items()},
        audio_dir=Path(audio_dir) if audio_dir else None,
        transcripts=os.fspath(transcripts) if transcripts else None,
        translations=os.fspath(translations) if translations else None,
        tiers=[tiers] if isinstance(tiers, str) else tiers,
        translation_tiers=(
            [translation_tiers] if isinstance(translation_tiers, str) else translation_tiers
        ),
        tier_channels={tier: str(label) for tier, label in (tier_channels or {}).items()},
        first_channel=first_channel,
        audio_track=int(track) if (track := str(audio_track or "")).isdecimal() else track or None,
        subtitles=None if subtitles is None else str(subtitles),
        retime=retime,
        target=target,
        keep_unchecked=keep_unchecked,
    )
    sources, training_manifests = _listed(source), _listed(held_out_from)
    _check_sources(sources)

    found = find_corpora(sources, options)
    outputs = _Outputs(sources, Path(output), is_split=bool(split_by), overwrite=overwrite)
    files = [path for each in found for path in each.files]
    model_files = list(Path(model).glob("*")) if model else []
    outputs.claim([*files, *training_manifests, *model_files], is_quick=not model)
    training_rows = [row for path in training_manifests for row in read_manifest(path)[0]]
    judge = None
    if model:
        from asr.evaluation.fit import Judge  # Imported here, as it needs torch

        judge = Judge(os.fspath(model), task, language, device, threads)

    corpora = [_read(*each, options, outputs, threads) for each in zip(sources, found, strict=True)]
    given_rows = [row for corpus in corpora for row in corpus.utterances]
    rules = shared_rules([*given_rows, *training_rows], target, rules)
    for corpus in corpora:
        _tidy(corpus, options, language, rules)
        _check(corpus, None if training_manifests else target, processes, threads)
    corpus = _merged(corpora)
    utterances, misfits = judge.sift(corpus.utterances) if judge else (corpus.utterances, [])
    report_overlap(training_rows, utterances if training_rows else [])
    parts, unchecked = [utterances], corpus.unchecked
    if split_by:
        parts = splits.split(utterances, split_by, [held_out_share] * 2)
        report_overlap(parts[0], parts[1] + parts[2])
        unchecked = splits.apart_from(unchecked, parts[1] + parts[2], split_by)

    set_aside = corpus.set_aside + misfits
    outputs.write(parts, set_aside, unchecked)
    return PreparedCorpus(
        manifest=outputs.manifest,
        valid_manifest=outputs.valid if split_by else None,
        test_manifest=outputs.test if split_by else None,
        set_aside_manifest=outputs.set_aside if set_aside else None,
        parts=dict(zip(outputs.parts, parts, strict=True)),
        problems=corpus.problems,
        set_aside=set_aside,
        target=target,
        unchecked_manifest=outputs.unchecked if unchecked else None,
        unchecked=unchecked,
    )


def _listed(paths: AnyPath | Sequence[AnyPath]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def _check_sources(sources: Sequence[Path]) -> None:
    if not sources:
        raise AsrError("there is nothing to prepare; give a file or a folder")
    real = list(map(atomic.real_path, sources))
    for index, source in enumerate(sources):
        if real[index] in real[:index]:
            raise AsrError(f"{source}: is given twice; give each source once")


def _check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise AsrError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


class _Outputs:
    """NAME.jsonl and the files beside it, which must always come from one and the same run."""

    def __init__(
        self, sources: Sequence[Path], manifest: Path, *, is_split: bool, overwrite: bool
    ) -> None:
        if not manifest.name:
            raise AsrError(f"{manifest}: cannot be written: it is a folder")
        names = " and ".join(str(source.resolve()) for source in sources)
        self.files = OutputFiles(f"prepare {names} as {manifest.name}", overwrite)
        self.manifest = manifest
        self.valid, self.test, set_aside, unchecked = (
            manifest.with_stem(f"{manifest.stem}.{part}")
            for part in ("valid", "test", "set-aside", "unchecked")
        )
        is_file = manifest.is_file() and not atomic.is_stream(manifest)
        is_stream = manifest.exists() and not manifest.is_dir() and not is_file
        if is_stream and is_split:
            raise AsrError(f"{manifest}: is a pipe or a device, and --split-by writes three files")
        self.set_aside: Path | None = None if is_stream else set_aside
        self.unchecked: Path | None = None if is_stream else unchecked
        self.parts = [manifest, self.valid, self.test] if is_split else [manifest]
        self._unused_parts = [] if is_split or is_stream else [self.valid, self.test]
        self._inputs: list[Path] = []

    def claim(self, inputs: Sequence[Path], *, is_quick: bool) -> None:
        """A quick run may go on over files of unknown origin, and fails only if they differ."""
        self._inputs += inputs
        paths = [*self.parts, *filter(None, [self.set_aside, self.unchecked])]
        self.files.claim(paths, inputs, allow_identical=is_quick)

    def refuse_recordings(self, recordings: Iterable[str]) -> None:
        """Rows may name any file as their audio, and these are known only once they are read."""
        if any(path and path.exists() for path in (*self.parts, self.set_aside, self.unchecked)):
            self.claim([Path(name) for name in set(recordings)], is_quick=True)

    def write(
        self,
        parts: Sequence[Sequence[Utterance]],
        set_aside: Sequence[SetAside],
        unchecked: Sequence[Utterance],
    ) -> None:
        stale = [path for path in self._unused_parts if self._is_stale(path, parts[0])]
        contents: dict[Path, Sequence[Utterance | SetAside]]
        contents = dict(zip(self.parts, parts, strict=True))
        for path, rows in ((self.set_aside, set_aside), (self.unchecked, unchecked)):
            if path and (rows or path.exists()):
                contents[path] = rows
        # Any file that may yet be refused goes first, so that a refusal changes nothing.
        for path in sorted(contents, key=lambda path: self.files.objection(path) is None):
            write_manifest(path, contents[path], self.files.replacing)
        for path in stale:
            if self.files.remove(path):
                logger.info(f"Removed {path}, since its rows are now in {self.manifest}")

    def _is_stale(self, part: Path, training_rows: Sequence[Utterance]) -> bool:
        """Whether an earlier split left this part, whose rows would now be trained on as well."""
        if not part.is_file():
            return False
        if (objection := self.files.objection(part)) is None:
            return True
        held_out, entry = read_manifest(part)[0], self.files.entry(part)
        is_own_corpus = entry is not None and entry.job.endswith(f" as {part.name}")
        if is_own_corpus or any(path.exists() and part.samefile(path) for path in self._inputs):
            report_overlap(training_rows, held_out)
            return False
        if not _share_audio(training_rows, held_out):
            return False
        if not self.files.overwrite:
            raise AsrError(
                f"{part}: holds rows that would now be in {self.manifest} too, and it {objection}; "
                "move it away, give --split-by, or remove it with --overwrite"
            )
        self.files.claim([part])
        return True


def _share_audio(rows: Sequence[Utterance], others: Sequence[Utterance]) -> bool:
    middles = defaultdict(list)
    for row in others:
        middles[os.path.normpath(row.audio_filepath)].append(row.offset + (row.duration or 0) / 2)
    return any(
        row.offset <= middle < row.offset + (row.duration or 0)
        for row in rows
        for middle in middles.get(os.path.normpath(row.audio_filepath), [])
    )


@dataclass
class _Corpus:
    source: Path
    utterances: list[Utterance] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)
    unchecked: list[Utterance] = field(default_factory=list)
    lengths: dict[str | Clip, Length] = field(default_factory=dict)  # Of those decoded so far

    def extend(self, rows: Iterable[Row | SetAside]) -> None:
        for row in rows:
            match row:
                case Utterance():
                    self.utterances.append(row)
                case Problem():
                    self.problems.append(row)
                case SetAside(utterance, reason) if reason == UNCHECKED:
                    self.unchecked.append(utterance)
                case SetAside():
                    self.set_aside.append(row)


def _read(
    path: Path, source: Source, options: ReadOptions, outputs: _Outputs, threads: int | None
) -> _Corpus:
    corpus, episodes = _Corpus(path), []
    for entry in source.entries:
        if not isinstance(entry, Episode):
            corpus.extend([entry])
        elif options.retime:
            episodes.append(entry)
        else:
            corpus.extend(entry.cues)
    named = [*corpus.utterances, *corpus.unchecked, *(episode.cues[0] for episode in episodes)]
    outputs.refuse_recordings(row.audio_filepath for row in named)
    if episodes:
        from asr.corpus.subtitles.retiming import retime_all  # Imported here, as it needs torch

        retimings = zip(episodes, retime_all(episodes, threads), strict=True)
        for number, (episode, retimed) in enumerate(retimings, start=1):
            cue = episode.cues[0]
            logger.info(f"[{number}/{len(episodes)}] {cue.audio_filepath}: {retimed.summary}")
            corpus.extend(retimed.rows)
            corpus.lengths[cue.recording] = retimed.length
    if not options.keep_unchecked and (drafts := as_transcribed(source.files)):
        rows, corpus.utterances = corpus.utterances, []
        corpus.extend(
            SetAside(row, UNCHECKED) if row.origin.rpartition(":")[0] in drafts else row
            for row in rows
        )
    return corpus


def _tidy(
    corpus: _Corpus, options: ReadOptions, language: str | None, rules: CleaningRules
) -> None:
    """Give every row its final text and labels, and set aside those that have no words left."""
    source, target = corpus.source, options.target
    has_translations = options.translation_tiers or any(
        row.translation for row in (*corpus.utterances, *corpus.unchecked)
    )
    as_translation = target == "translation" and not has_translations
    if as_translation:
        logger.info(f"{source}: has one text for each row, which is taken as its translation")

    def tidied(row: Utterance, clean: Callable[[str], str]) -> Utterance:
        text, translation = (None, row.text) if as_translation else (row.text, row.translation)
        return replace(
            row,
            text=text and canonical(clean(text).replace("\0", "")),
            translation=translation and canonical(clean(translation).replace("\0", "")),
            # Two spellings of one name would put a speaker on both sides of a split.
            speaker=row.speaker and canonical(row.speaker),
            language=language or row.language,
            audio_track=options.audio_track or row.audio_track,
        )

    set_aside = [replace(item, utterance=tidied(item.utterance, str)) for item in corpus.set_aside]
    utterances = []
    for given in corpus.utterances:
        row = cleaned(tidied(given, without_tags), target, rules)
        if not getattr(row, target) and getattr(tagged := tidied(given, str), target):
            set_aside.append(SetAside(tagged, "no spoken text"))
        else:
            utterances.append(row)
    corpus.utterances, corpus.set_aside = utterances, set_aside
    # With no text, no program can take it for true.
    corpus.unchecked = [
        replace(tidied(row, str), text=None, translation=None) for row in corpus.unchecked
    ]


def _check(corpus: _Corpus, target: str | None, processes: bool, threads: int | None) -> None:
    """Each source is checked alone, since a wrong column or folder spoils one source."""
    total_rows = len(corpus.utterances) + len(corpus.problems) + len(corpus.unchecked)
    _report_mixed_parts(corpus.utterances)
    utterances, untimed = _without_lost_times(corpus.utterances)
    corpus.utterances, unusable = check(
        utterances,
        target=target,
        decode=True,
        known=corpus.lengths,
        processes=processes,
        threads=threads,
    )
    corpus.unchecked, _ = check(corpus.unchecked, target=None, known=corpus.lengths)
    corpus.problems += untimed + unusable
    report_problems(corpus.problems, total_rows, str(corpus.source))


def _merged(corpora: Sequence[_Corpus]) -> _Corpus:
    """Speech that several sources have is taken from the first in which it is checked."""
    if not any(corpus.utterances for corpus in corpora):
        raise AsrError(
            f"{corpora[0].source}: has only machine text that nobody has checked. Correct a "
            "segment or type ok as its status, or take all of it as true with --keep-unchecked"
        )
    if len(corpora) == 1:
        return corpora[0]
    whole, index = _Corpus(corpora[0].source), SpeechIndex()
    ids = [{row.id for row in (*c.utterances, *c.unchecked) if row.id} for c in corpora]
    prefixes = id_prefixes([corpus.source for corpus in corpora], ids)

    def named(row: Utterance, prefix: str) -> Utterance:
        return replace(row, id=prefix + row.id) if prefix and row.id else row

    for corpus, prefix in zip(corpora, prefixes, strict=True):
        new = [named(row, prefix) for row in corpus.utterances if not index.find(row)]
        repeats = [row for row in corpus.utterances if index.find(row)]
        whole.extend([*new, *corpus.problems, *corpus.set_aside])
        whole.extend(SetAside(row, "already in an earlier source") for row in repeats)
        index.add(new)
    for corpus, prefix in zip(corpora, prefixes, strict=True):
        new = [named(row, prefix) for row in corpus.unchecked if not index.find(row)]
        whole.unchecked += new
        index.add(new)
    return whole


def _without_lost_times(utterances: list[Utterance]) -> tuple[list[Utterance], list[Problem]]:
    """Different texts for one recording, all with one start or none with an end, lack times."""
    first_rows: dict[tuple[str | Clip, int | None], Utterance] = {}
    other_rows = defaultdict(list)
    for row in utterances:
        if first_rows.setdefault((row.recording, row.channel), row) is not row:
            other_rows[row.recording, row.channel].append(row)
    problems: dict[int, Problem] = {}
    for key, others in other_rows.items():
        rows = [first_rows[key], *others]
        is_timed = len({row.offset for row in rows}) > 1 and any(row.duration for row in rows)
        if not is_timed and len({row.text or row.translation for row in rows} - {None, ""}) > 1:
            detail = (
                f"{rows[0].audio_filepath} has {len(rows):,} rows with different texts and the "
                "same audio; give each its start and end, or in a table name them with --column"
            )
            problems |= {id(row): Problem(row.origin, "same audio", detail) for row in rows}
    return [row for row in utterances if id(row) not in problems], list(problems.values())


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
