"""The utterances of a run: read, checked, split, and told from those of another run."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from asr import atomic
from asr.audio import Clip, is_media
from asr.cores import available_cores
from asr.corpus.checks import check, report_overlap, report_problems
from asr.corpus.manifest import Problem, Utterance, from_rows, read_as_in_0_1, read_manifest
from asr.corpus.merging import cleaned, shared_rules
from asr.corpus.readers.recordings import Recordings
from asr.corpus.splits import set_aside
from asr.errors import AsrError
from asr.families.training import FamilyTraining
from asr.features import FRAMES_PER_SECOND, HOP_LENGTH
from asr.text.cleaning import CleaningRules
from asr.training.config import TrainingConfig

Rows = Iterable[Mapping[str, Any] | Utterance]
Manifest = str | os.PathLike[str] | Rows
Manifests = Manifest | Iterable[Manifest]

# The audio's digest reads every block of a corpus that has no more than this many (1.3 GB), and
# this many from all over a larger one, which therefore starts as quickly.
DIGEST_BLOCKS, BLOCK_BYTES = 20_000, 1 << 16


@dataclass(frozen=True)
class Corpus:
    train: list[Utterance]
    valid: list[Utterance]
    manifests: list[Path]  # Those that are files
    is_split: bool  # Whether `valid` was set aside from the training rows
    as_in_0_1: bool = False  # A run that release 0.1.0 began goes on with the rows that it had.
    pseudo_labelled: int = 0  # So many of the last training rows have a model's text.

    @property
    def transcribed(self) -> list[Utterance]:
        """The training rows whose text is the user's."""
        return self.train[: len(self.train) - self.pseudo_labelled]

    def rules(self, target: str) -> CleaningRules:
        """Those by which every row's text has been cleaned."""
        return self.valid[0].cleaning(target)

    @property
    def hours(self) -> float:
        return sum(utterance.duration or 0 for utterance in self.train) / 3600

    @property
    def transcribed_share(self) -> float:
        return sum(bool(row.text and row.text.strip()) for row in self.train) / len(self.train)

    def digests(self) -> dict[str, str]:
        """These tell one corpus from another, and stay the same when it is moved or copied."""
        texts = hashlib.blake2b(digest_size=16)  # As saved runs have had it since release 0.1.0
        for part in (self.train, self.valid):
            for row in part:
                texts.update(ascii((row.text, row.translation, row.offset, row.duration)).encode())
            texts.update(b"/")
        rows = [*self.train, *self.valid]
        return {
            "corpus": texts.hexdigest(),
            "audio": audio_digest(rows),
            "languages": _digest([row.language for row in rows]),
        }


def read_corpus(
    train: Manifests,
    valid: Manifests | None,
    config: TrainingConfig,
    family: FamilyTraining,
    *,
    as_in_0_1: bool = False,
) -> Corpus:
    def usable(manifests: list[Path | Rows]) -> list[Utterance]:
        return [
            row
            for manifest in manifests
            for row in _usable_rows(manifest, config, family, as_in_0_1)
        ]

    for_training, for_validation = _listed(train), _listed(valid or [])
    if not for_training:
        raise AsrError("there is nothing to train on; give a manifest, or rows")
    paths = [each for each in (*for_training, *for_validation) if isinstance(each, Path)]
    rows = usable(for_training)
    rows, held_out = _cleaned_alike(rows, usable(for_validation))
    if held_out:
        report_overlap(rows, held_out)
    else:
        rows, held_out = set_aside(rows)
    return Corpus(rows, held_out, paths, is_split=not for_validation, as_in_0_1=as_in_0_1)


def read_untranscribed(sources: Manifests, config: TrainingConfig) -> list[Utterance]:
    """A row for each recording, or for each row of a manifest, whose text is not used."""
    found: dict[Clip, Utterance] = {}
    problems: list[Problem] = []
    for source in _listed(sources):
        rows, malformed = _untranscribed_rows(source)
        found |= {row.clip: replace(row, id=None, text=None, translation=None) for row in rows}
        problems += malformed
    if not (total := len(found) + len(problems)):
        if config.teacher:
            raise AsrError("a teacher needs audio to label; give --untranscribed")
        return []
    usable, unusable = check(list(found.values()), target=None)
    report_problems(problems + unusable, total, "the untranscribed audio")
    return usable


def _untranscribed_rows(source: Path | Rows) -> tuple[list[Utterance], list[Problem]]:
    if not isinstance(source, Path):
        return from_rows(source)
    problems: list[Problem] = []
    if source.is_dir() or is_media(source):
        names = Recordings(source).by_key.values() if source.is_dir() else ["."]
        paths = sorted(str((source / name).resolve()) for name in names)
        rows = [Utterance(path, origin=path) for path in paths]
    else:
        rows, problems = read_manifest(source)
    if not (rows or problems):
        raise AsrError(f"{source}: has no recordings")
    return rows, problems


def _cleaned_alike(*parts: list[Utterance]) -> Sequence[list[Utterance]]:
    """Manifests that were prepared with different rules would teach two spellings."""
    for target in ("text", "translation"):
        if rules := shared_rules(chain(*parts), target):
            parts = tuple(
                [
                    row if row.cleaning(target) == rules else cleaned(row, target, rules)
                    for row in part
                ]
                for part in parts
            )
    return parts


def _listed(given: Manifests) -> list[Path | Rows]:
    """Each manifest, as a path or as rows. Rows that are given one by one make one together."""
    if isinstance(given, str | os.PathLike | Mapping) or not isinstance(given, Iterable):
        given = [given]
    manifests: list[Path | Rows] = []
    rows, seen = [], set()
    for item in given:
        if isinstance(item, str | os.PathLike):
            # Its rows would count double, and those set aside would be trained on as well.
            if (real := atomic.real_path(Path(item))) in seen:
                raise AsrError(f"{item}: is given twice; give each manifest once")
            seen.add(real)
            manifests.append(Path(item))
        elif isinstance(item, Iterable) and not isinstance(item, Mapping):
            manifests.append(item)
        else:
            rows.append(item)
    return [*manifests, rows] if rows else manifests


def _usable_rows(
    manifest: Path | Rows, config: TrainingConfig, family: FamilyTraining, as_in_0_1: bool
) -> list[Utterance]:
    """Each manifest is checked alone, so two may use the same ids."""
    if isinstance(manifest, Path):
        read = read_as_in_0_1 if as_in_0_1 else read_manifest
        name, (rows, problems) = str(manifest), read(manifest)
    else:
        name, (rows, problems) = "the rows", from_rows(manifest)
    total = len(rows) + len(problems)
    if config.task == "transcribe" and rows and all(r.translation and not r.text for r in rows):
        raise AsrError(f"{name}: has translations and no text; give --task translate")
    # The check counts outputs for every four frames, of which Whisper's encoder has two.
    factor = config.model.subsampling_factor * family.extractor(config).hop_length // HOP_LENGTH
    ctc_outputs = max(1, max(1, config.model.ctc_outputs) * 4 // factor)
    checked, unusable = check(rows, target=config.target, ctc_outputs=ctc_outputs)
    problems += unusable
    usable = []
    for row in checked:
        if reason := _why_too_long(row, config, family):
            problems.append(Problem(row.origin, "too long", reason))
        else:
            usable.append(row)
    report_problems(problems, total, name)
    return usable


def _why_too_long(row: Utterance, config: TrainingConfig, family: FamilyTraining) -> str | None:
    """Such a row is left out, as truncating its audio or its text would teach a wrong pair."""
    seconds, limit = row.duration or 0, config.most_frames / FRAMES_PER_SECOND
    if seconds > limit:
        return f"lasts {seconds:.1f} s, and the encoder reads at most {limit:g} s; cut it up"
    if seconds > config.max_utterance_seconds:
        return f"lasts {seconds:.0f} s; cut it up or raise max_utterance_seconds"
    reason = family.why_too_long(config.target_of(row))
    return reason and f"{reason}; cut it up"


def audio_digest(rows: Sequence[Utterance]) -> str:
    """Of each row's recording, track and channel, and of the recordings' sizes and bytes."""
    numbers: dict[str, int] = {}
    recordings = [numbers.setdefault(row.audio_filepath, len(numbers)) for row in rows]
    sizes = list(map(_size, numbers))
    with ThreadPoolExecutor(available_cores()) as pool:
        contents = list(pool.map(_blocks_digest, _sampled_blocks(list(numbers), sizes)))
    channels, tracks = [row.channel for row in rows], [row.audio_track for row in rows]
    return _digest([recordings, channels, tracks, sizes, contents])


def _sampled_blocks(paths: list[str], sizes: list[int]) -> Iterator[tuple[str, range]]:
    """Blocks at an even stride through all the files end to end, numbered within each file."""
    counts = [-(-size // BLOCK_BYTES) for size in sizes]
    stride, first = max(1, math.ceil(sum(counts) / DIGEST_BLOCKS)), 0
    for path, count in zip(paths, counts, strict=True):
        if first < count:
            yield path, range(first, count, stride)
        first = (first - count) % stride


def _blocks_digest(sample: tuple[str, range]) -> str:
    path, blocks = sample
    digest = hashlib.sha256()
    with suppress(OSError), Path(path).open("rb") as file:  # Training names what it cannot read.
        for block in blocks:
            file.seek(block * BLOCK_BYTES)
            digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116 (pathlib is far slower)
    except OSError:
        return 0


def _digest(values: list[Any]) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=16).hexdigest()
