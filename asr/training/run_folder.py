"""The files of a training run, written so that it can be killed at any moment and resumed."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from asr import atomic
from asr.config import flattened
from asr.corpus.manifest import write_manifest
from asr.errors import AsrError
from asr.families.base import SpeechModel, save_tensors
from asr.output_files import INDEX_NAME
from asr.training.config import TrainingConfig, configured
from asr.training.data import Corpus
from asr.training.model_folder import STATE_NAME, ModelFolder, files_in, in_the_way
from asr.training.progress import Progress

# These may change when a run is resumed. A new length or time limit reopens a finished run.
LENGTH_SETTINGS = ("epochs", "max_minutes")
FREE_SETTINGS = (
    *LENGTH_SETTINGS,
    *("micro_batch_seconds", "mixed_precision", "keep_checkpoints", "cache_dir"),
    *("tune_search", "self_training_rounds", "cascade", "translator_epochs"),
)
# What a resumed run is said to have changed, for each digest of its corpus
DIGESTS = {"corpus": "utterances", "audio": "audio", "languages": "languages"}
# Release 0.1.0 kept no output index, so the files of its checkpoints are known by their names.
CHECKPOINT_FILES_OF_0_1 = re.compile(
    r"(model|features)\.safetensors|merges\.txt|((generation_|preprocessor_|tokenizer_)?config"
    r"|vocabulary|tuning|added_tokens|normalizer|special_tokens_map|tokenizer|vocab)\.json"
)


def began_in_0_1(folder: Path) -> bool:
    """Whether a folder holds a run that release 0.1.0 started, even if it was resumed since."""
    try:
        with safetensors.safe_open(folder / STATE_NAME, "pt") as file:
            saved = json.loads(file.metadata()["run"])
        return "audio" not in saved or "began_in_0_1" in saved
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError):
        return False  # There is no run, or `load_state` will say what is wrong with it.


class RunFolder(ModelFolder):
    def __init__(self, path: Path, config: TrainingConfig, corpus: Corpus) -> None:
        super().__init__(path)
        self.config, self.corpus = config, corpus
        self.digests = corpus.digests()
        self.checkpoints = path / "checkpoints"
        self.log = path / "log.jsonl"
        self.state = path / STATE_NAME
        self.validation = path / "validation.jsonl"
        self._is_from_0_1 = False

    def load_state(self) -> tuple[Progress, dict[str, Tensor]]:
        """Where the run stood when it was last saved. A new run has no tensors."""
        if not self.state.exists():
            if any(map(_has_content, (self.model, self.log))):
                raise AsrError(
                    f"{self.path}: holds a model or a log but no {self.state.name} to resume from; "
                    "choose another --output"
                )
            assert self.config.metric is not None
            return Progress(self.config.metric), {}
        try:
            with safetensors.safe_open(self.state, "pt") as file:
                saved = json.loads(file.metadata()["run"])
                progress = Progress.from_saved(saved["progress"])
                changed = self._changed_settings(saved["config"])
                tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
            raise AsrError(
                f"{self.state}: is damaged, or is not a training run's ({error}); "
                "choose another --output"
            ) from error
        self._refuse_other_run(saved, changed)
        self._is_from_0_1 = "audio" not in saved
        progress.finished &= not any(key in changed for key in LENGTH_SETTINGS)
        return progress, tensors

    def prepare(self, progress: Progress, *, will_train: bool) -> None:
        """Refuse what is in the run's way, and then clear up after a run that was killed."""
        if self._is_from_0_1:
            self._index_checkpoints(progress.epoch)
        if will_train:
            self._refuse_losses(progress)
        if self.corpus.is_split and (not progress.steps or not self.validation.exists()):
            self._refuse_loss([self.validation])
            self.files.claim([self.validation], inputs=self.corpus.manifests)
        for path in (self.state, self.log):
            self.files.index(self.path).discard_drafts(path.name)
        # The audio may have moved since it was written.
        if self.corpus.is_split and not self.files.objection(self.validation):
            self._write_validation_rows()
        if self._log_is_own(progress):  # A killed run may have logged past its last save.
            atomic.write_text(self.log, _log_text(progress.log))

    def save_state(self, progress: Progress, tensors: dict[str, Tensor]) -> None:
        run: dict[str, Any] = {
            "config": flattened(self.config),
            **self.digests,
            "progress": asdict(progress),
        }
        if self.corpus.as_in_0_1:
            run["began_in_0_1"] = True
        save_tensors(tensors, self.state, {"run": json.dumps(run)})

    def save_epoch(self, model: SpeechModel, progress: Progress) -> None:
        """The log, and the checkpoints that its last row calls for."""
        row, keep = progress.log[-1], self.config.keep_checkpoints
        folders = [self.model] if progress.best is row else []
        if keep:
            folders.append(self.checkpoint(row["epoch"]))
        if folders:
            self.save(model, folders)
        for epoch, folder in self._checkpoints().items():
            if keep and epoch <= row["epoch"] - keep:
                self._remove_checkpoint(folder)
        try:
            with self.log.open("a") as log:
                log.write(_log_text([row]))
        except OSError as error:
            raise atomic.unwritable(self.log, error) from error

    def save(self, model: SpeechModel, folders: list[Path]) -> None:
        self.save_model(model, self.corpus.rules(self.config.target), folders)

    def restore_model(self, checkpoint: Path) -> bool:
        """Make `model/` again from a kept checkpoint, unless that has been edited."""
        if written := self._untouched_files(checkpoint):
            self._copy_checkpoint(written, self.model)
        return bool(written)

    def checkpoint(self, epoch: int) -> Path:
        return self.checkpoints / f"epoch-{epoch:04}"

    def _changed_settings(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Their saved values. A setting that is newer than the run counts as its default."""
        config, defaults = self.config, TrainingConfig(lora_rank=0)
        if config.start_from:
            kept = {name: getattr(config, name) for name in ("model", "features", "keep_encoder")}
            defaults = replace(defaults, **kept)
        before, now = flattened(configured(defaults, saved)), flattened(config)
        return {key: value for key, value in before.items() if now[key] != value}

    def _refuse_other_run(self, saved: dict[str, Any], changed: dict[str, Any]) -> None:
        advice = "run the first command again to resume it, or choose another --output"
        for key, digest in self.digests.items():
            if saved.get(key, digest) != digest:
                raise AsrError(
                    f"{self.path}: holds a run on other {DIGESTS[key]}; choose another --output, "
                    "or resume it with the corpus as it was"
                )
        for key, value in changed.items():
            if key not in FREE_SETTINGS:
                raise AsrError(
                    f"{self.path}: holds a run with {key} = {json.dumps(value)}; {advice}"
                )

    def _refuse_losses(self, progress: Progress) -> None:
        """Before any work, look at all that the epochs to come would replace."""
        if not self._log_is_own(progress):
            raise in_the_way(self.log, "has been edited since it was written")
        self.refuse_edited_model()
        for folder in (self.model, self.checkpoints):
            if folder.exists() and not folder.is_dir():
                raise in_the_way(folder, "is not a folder")
        for epoch, folder in self._checkpoints().items():
            if self.config.keep_checkpoints and epoch >= progress.epoch:
                self._refuse_loss(files_in(folder) if folder.is_dir() else [folder])

    def _log_is_own(self, progress: Progress) -> bool:
        """Whether it holds nothing but the saved rows and, after a kill, some of the next."""
        found = self.log.read_text("ascii", "replace") if self.log.is_file() else ""
        saved = _log_text(progress.log)
        expected = f'{saved}{{"epoch": {progress.epoch}, '
        has_one_more = found.startswith(expected) and "\n" not in found[len(saved) : -1]
        return expected.startswith(found) or has_one_more

    def _write_validation_rows(self) -> None:
        rows = self.corpus.valid
        ids = [row.id for row in rows if row.id]
        if len(set(ids)) < len(ids):  # Each manifest may have counted from 1.
            rows = [replace(row, id=None) for row in rows]
        with self.files.replacing(self.validation) as draft:
            write_manifest(draft, rows)

    def _checkpoints(self) -> dict[int, Path]:
        """By epoch, those that are named exactly as a run names them."""
        found = {}
        for path in self.checkpoints.glob("epoch-*"):
            number = path.name.removeprefix("epoch-")
            if number.isdecimal() and int(number) and path == self.checkpoint(int(number)):
                found[int(number)] = path
        return found

    def _untouched_files(self, checkpoint: Path) -> list[Path]:
        """Those that the run wrote there, or none if any of them has been edited."""
        written = self._written_files(checkpoint)
        return [] if any(map(self.files.objection, written)) else written

    def _remove_checkpoint(self, folder: Path) -> None:
        """One that was edited stays whole, and files that were added to it stay too."""
        if not (written := self._untouched_files(folder)):
            return
        for path in written:
            self.files.remove(path)
        with suppress(OSError):
            (folder / INDEX_NAME).unlink()
            folder.rmdir()

    def _index_checkpoints(self, last_epoch: int) -> None:
        kept = [folder for epoch, folder in self._checkpoints().items() if epoch <= last_epoch]
        for folder in (self.model, *kept):
            for path in files_in(folder):
                if CHECKPOINT_FILES_OF_0_1.fullmatch(path.name) and not self.files.entry(path):
                    self.files.record(path)


def _has_content(path: Path) -> bool:
    return any(path.glob("[!.]*")) if path.is_dir() else path.exists() and path.stat().st_size > 0


def _log_text(rows: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
