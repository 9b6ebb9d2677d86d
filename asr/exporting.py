"""Writing a model in the layout that other runtimes read."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import torch

from asr import atomic
from asr.errors import AsrError
from asr.families.hub import find_model
from asr.families.loading import read_model
from asr.output_files import OutputFiles
from asr.text.cleaning import read_rules


def export(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    half: bool = False,
    *,
    overwrite: bool = False,
) -> Path:
    """Write a model to the folder `output` in the Hugging Face layout, and return that folder.

    `model` is anything that `asr.load` takes, such as a run of `asr train --keep-decoder`. `half`
    stores float16. Without `overwrite`, the only files that are replaced are those of an earlier
    export of the same model that nobody has edited.
    """
    source, folder = find_model(model), Path(output)
    # The output index may be published with the model, so it does not spell out the source's path.
    place = hashlib.sha256(bytes(source.resolve())).hexdigest()[:8]
    files = OutputFiles(f"export of the model {place}", overwrite)
    files.claim([folder / "config.json"], inputs=source.iterdir())
    loaded = read_model(source)
    # The model decides which files there are. It writes them aside, on the output's disk.
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=nearest) as scratch:
            try:
                loaded.export(Path(scratch), torch.float16 if half else torch.float32)
            except AsrError as error:
                raise AsrError(f"{model}: {error}") from error
            read_rules(source).save(Path(scratch))
            # A folder counts as a model once it has a config, so that goes last.
            names = [path.name for path in Path(scratch).iterdir()]
            names.sort(key=lambda name: name == "config.json")
            files.claim([folder / name for name in names])
            for name in names:
                with files.replacing(folder / name) as draft:
                    shutil.move(Path(scratch, name), draft)
    except OSError as error:
        raise atomic.unwritable(folder, error) from error
    return folder
