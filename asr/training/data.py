"""The utterances of a run: read, checked and split."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

from asr.corpus.checks import check, report_overlap, report_problems
from asr.corpus.manifest import Problem, Utterance, read_manifest
from asr.corpus.splits import set_aside
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.features import FRAMES_PER_SECOND
from asr.model.config import ModelConfig
from asr.training.config import TrainingConfig
from asr.training.whisper_examples import most_text_tokens


@dataclass(frozen=True)
class Corpus:
    train: list[Utterance]
    valid: list[Utterance]

    @property
    def hours(self) -> float:
        return sum(utterance.duration or 0 for utterance in self.train) / 3600

    @property
    def language(self) -> str | None:
        languages = {utterance.language for utterance in self.train}
        return languages.pop() if len(languages) == 1 else None

    @property
    def transcribed_share(self) -> float:
        return sum(bool(row.text and row.text.strip()) for row in self.train) / len(self.train)

    def digest(self) -> str:
        """Tells one corpus from another, and stays the same when the audio is moved."""
        digest = hashlib.blake2b(digest_size=16)
        for part in (self.train, self.valid):
            for row in part:
                digest.update(ascii((row.text, row.translation, row.offset, row.duration)).encode())
            digest.update(b"/")
        return digest.hexdigest()


def read_corpus(
    train: Path, valid: Path | None, config: TrainingConfig, source: SpeechModel | None
) -> Corpus:
    utterances = _usable_rows(train, config, source)
    if valid is None:
        return Corpus(*set_aside(utterances))
    corpus = Corpus(utterances, _usable_rows(valid, config, source))
    report_overlap(corpus.train, corpus.valid)
    return corpus


def most_frames(config: ModelConfig) -> float:
    """Where the encoder's position table ends, if it has one."""
    return config.encoder_positions * config.subsampling_factor or math.inf


def _usable_rows(
    manifest: Path, config: TrainingConfig, source: SpeechModel | None
) -> list[Utterance]:
    rows, problems = read_manifest(manifest)
    total = len(rows) + len(problems)
    if config.task == "transcribe" and rows and all(r.translation and not r.text for r in rows):
        raise AsrError(f"{manifest}: has translations and no text; give --task translate")
    # The check counts outputs for every four frames, of which Whisper's encoder has two.
    ctc_outputs = max(1, config.model.ctc_outputs) * 4 // config.model.subsampling_factor
    checked, unusable = check(rows, target=config.target, ctc_outputs=ctc_outputs)
    problems += unusable
    usable = []
    for row in checked:
        if excess := _excess(row, config, source):
            problems.append(Problem(row.origin, "too long", excess))
        else:
            usable.append(row)
    report_problems(problems, total, str(manifest))
    return usable


def _excess(row: Utterance, config: TrainingConfig, source: SpeechModel | None) -> str | None:
    """What of the row is too long. Cutting its audio or its text would teach a wrong pair."""
    seconds, limit = row.duration or 0, most_frames(config.model) / FRAMES_PER_SECOND
    if seconds > limit:
        return f"lasts {seconds:.1f} s, and the encoder reads at most {limit:g} s; cut it up"
    if seconds > config.max_utterance_seconds:
        return f"lasts {seconds:.0f} s; cut it up or raise max_utterance_seconds"
    if source and config.tunes_whisper:
        tokens, most = len(source.tokenizer.encode(config.target_of(row))), most_text_tokens(source)
        if tokens > most:
            return f"has {tokens} tokens, and Whisper writes at most {most}; cut it up"
    return None
