"""An output folder and the checkpoint in it, `model/`.

The folder may hold other work. Only what training wrote, and nobody has edited, is ever replaced.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from asr import atomic
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.output_files import OutputFiles
from asr.text.cleaning import CleaningRules

STATE_NAME = "state.safetensors"


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model = path, path / "model"
        self.files = OutputFiles("train")
        self._draft = path / ".asr-checkpoint.partial"
        self._with_frozen_files: set[Path] = set()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout as error:
            raise AsrError(f"{self.path}: another training run is writing here") from error
        except OSError as error:
            raise atomic.unwritable(self.path, error) from error
        with lock:
            yield

    def save_model(self, model: SpeechModel, rules: CleaningRules, folders: list[Path]) -> None:
        """The family writes a draft, and its files then go where the output index allows."""
        shutil.rmtree(self._draft, ignore_errors=True)
        try:
            model.save(self._draft)
            rules.save(self._draft)
            if not self._with_frozen_files.issuperset(folders):
                model.save_frozen(self._draft)
            for folder in folders:
                self._copy_checkpoint(files_in(self._draft), folder)
            self._with_frozen_files.update(folders)
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)

    def refuse_single_run(self) -> None:
        """For runs that go into subfolders, and whose result then replaces `model/`."""
        if (self.path / STATE_NAME).exists():
            raise AsrError(
                f"{self.path}: holds a run with no untranscribed audio and no cascade; "
                "choose another --output"
            )
        if self.model.exists() and not self.model.is_dir():
            raise in_the_way(self.model, "is not a folder")
        self._refuse_loss(files_in(self.model))

    def refuse_edited_model(self) -> None:
        self._refuse_loss(self._written_files(self.model))

    def _refuse_loss(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if objection := self.files.objection(path):
                raise in_the_way(path, objection)

    def _written_files(self, folder: Path) -> list[Path]:
        paths = files_in(folder)
        return [path for path in paths if not path.is_symlink() and self.files.entry(path)]

    def _copy_checkpoint(self, paths: list[Path], folder: Path) -> None:
        # A folder is taken for a model once it has config.json, so that comes last.
        for path in sorted(paths, key=lambda path: path.name == "config.json"):
            with self.files.replacing(folder / path.name) as draft:
                shutil.copyfile(path, draft)


def files_in(folder: Path) -> list[Path]:
    """Without the output index and drafts, which are hidden."""
    return sorted(path for path in folder.glob("[!.]*") if path.is_file())


def in_the_way(path: Path, objection: str) -> AsrError:
    return AsrError(f"{path}: {objection}, so it is kept; move it, or choose another --output")
