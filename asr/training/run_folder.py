"""The files of a training run, written so that it can be killed at any moment and resumed."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import safetensors
from torch import Tensor

from asr import atomic
from asr.config import flattened
from asr.errors import AsrError
from asr.families.base import SpeechModel, save_tensors
from asr.training.config import TrainingConfig
from asr.training.progress import Progress, Tally

# These may change between sittings. A new length or time limit reopens a finished run.
LIMITS = ("epochs", "max_minutes")
FREE_SETTINGS = (*LIMITS, "pass_seconds", "mixed_precision", "keep_checkpoints", "cache_dir")


class RunFolder:
    def __init__(self, path: Path, config: TrainingConfig, corpus_digest: str) -> None:
        self.path = path
        self.config = config
        self.corpus_digest = corpus_digest
        self.model = path / "model"
        self.log = path / "log.jsonl"
        self.state = path / "state.safetensors"
        self.cache = (
            Path(config.cache_dir).expanduser() if config.cache_dir else path / ".feature-cache"
        )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and clear away what a killed one was writing."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout as error:
            raise AsrError(f"{self.path}: another training run is writing here") from error
        except OSError as error:
            raise AsrError(f"{self.path}: cannot be written: {error.strerror}") from error
        with lock:
            for folder in (self.path, self.model):
                for draft in folder.glob(".*.partial"):
                    draft.unlink()
            yield

    def load_state(self) -> tuple[Progress, dict[str, Tensor]]:
        """Where the run stood when it was last saved. A new run has no tensors."""
        if not self.state.exists():
            if self.model.exists() or (self.log.exists() and self.log.stat().st_size):
                raise AsrError(
                    f"{self.path}: holds a model or a log but no {self.state.name} to resume from; "
                    "choose another --output"
                )
            assert self.config.metric is not None
            return Progress(self.config.metric), {}
        try:
            with safetensors.safe_open(self.state, "pt") as file:
                saved = json.loads(file.metadata()["run"])
                tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        except safetensors.SafetensorError as error:
            raise AsrError(f"{self.state}: damaged ({error}); choose another --output") from error
        settings = flattened(self.config)
        changed = [key for key, value in settings.items() if saved["config"].get(key) != value]
        self._refuse_other_run(saved, changed)
        progress = Progress(**{**saved["progress"], "tally": Tally(**saved["progress"]["tally"])})
        progress.finished &= not any(key in changed for key in LIMITS)
        return progress, tensors

    def save_state(self, progress: Progress, tensors: dict[str, Tensor]) -> None:
        run = {
            "config": flattened(self.config),
            "corpus": self.corpus_digest,
            "progress": asdict(progress),
        }
        save_tensors(tensors, self.state, {"run": json.dumps(run)})

    def save_epoch(self, model: SpeechModel, progress: Progress) -> None:
        """The log, and the checkpoints that its last row calls for."""
        if progress.best is progress.log[-1]:
            model.save(self.model)
        if keep := self.config.keep_checkpoints:
            recent = self.path / "checkpoints"
            model.save(recent / f"epoch-{progress.log[-1]['epoch']:04}")
            for old in sorted(recent.glob("epoch-*"), key=_natural_order)[:-keep]:
                shutil.rmtree(old)
        try:
            with self.log.open("a") as log:
                print(json.dumps(progress.log[-1]), file=log)
        except OSError as error:
            raise AsrError(f"{self.log}: cannot be written: {error.strerror}") from error

    def rewrite_log(self, progress: Progress) -> None:
        """A killed run may have logged past its last save."""
        atomic.write_text(self.log, "".join(json.dumps(row) + "\n" for row in progress.log))

    def drop_own_cache(self) -> None:
        if not self.config.cache_dir:
            shutil.rmtree(self.cache, ignore_errors=True)

    def _refuse_other_run(self, saved: dict[str, Any], changed: list[str]) -> None:
        advice = "run the first command again to resume it, or choose another --output"
        if saved["corpus"] != self.corpus_digest:
            raise AsrError(f"{self.path}: holds a run on other utterances; {advice}")
        for key in changed:
            if key not in FREE_SETTINGS:
                value = json.dumps(saved["config"].get(key))
                raise AsrError(f"{self.path}: holds a run with {key} = {value}; {advice}")


def _natural_order(path: Path) -> tuple[int, str]:
    return len(path.name), path.name
