"""From a model's name to the folder that holds it, for any family. This imports no torch."""

import json
import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from asr import atomic
from asr.config import suggestion
from asr.errors import AsrError
from asr.families import all_families
from asr.families.files import check_layout, weight_files

logger = logging.getLogger(__name__)

# This name stands for the best model for each language: a family's specialist where there is one.
BY_LANGUAGE = "auto"
# The smallest Whisper that is sound in many languages. It translates, and is quick on a laptop.
DEFAULT_MODEL = GENERAL_MODEL = "small"
IDENTIFIER_MODEL = "tiny"  # Of languages, for a model that cannot name them
SPECIALISTS = {code: name for family in all_families() for code, name in family.BEST_FOR.items()}
SHORT_NAMES = {name: id for family in all_families() for name, id in family.SHORT_NAMES.items()}

# All that a model needs beside its weights. The JSON files left out are the Trainer's logs.
_SMALL_FILES = (
    r"(?!trainer_state|.*_results\.).*\.json|merges\.txt"
    r"|(features|ngram|pretrained|translator\.\w+)\.safetensors"  # Of our checkpoints
)
# Beside a repository's snapshots, we keep the size of each of its files. That tells a whole
# download from one that was interrupted, or from the part of it that another program needed.
_LISTINGS = "asr-listings"


def specialist_for(language: str | None) -> str | None:
    return SPECIALISTS.get(language or "")


def find_model(name: str | os.PathLike[str]) -> Path:
    """A folder on disk wins over a short name or a Hugging Face id."""
    folder = Path(name).expanduser()
    for candidate in (folder, folder / "model"):
        if (candidate / "config.json").is_file():
            return candidate
    if folder.is_dir() and name not in SHORT_NAMES:
        check_layout(name, [path.name for path in folder.iterdir() if path.name != "config.json"])
    if folder.is_file() and name not in SHORT_NAMES:
        raise AsrError(f"{name}: is a file; give the model's folder, which has its config.json")
    repository = SHORT_NAMES.get(str(name), str(name))
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise AsrError(
            f"{name}: no such model: not a folder with a config.json, a Hugging Face id "
            f"or a short name such as {GENERAL_MODEL}{suggestion(str(name), SHORT_NAMES)}"
        )
    snapshot = _cached_snapshot(repository)
    if snapshot is None:
        return _download(repository)
    # A model that is all here starts without the network, and without the hub's slow imports.
    listing = _read_listing(snapshot)
    if listing and all((snapshot / name).is_file() for name in _small_files(listing)):
        return snapshot
    try:
        return _download(repository, snapshot.name)
    except AsrError:
        return snapshot  # Offline, it may well do. If it lacks a file, loading says which.


def find_file(folder: Path, name: str) -> Path:
    """Where a file is that only some uses of a model need, such as one language's adapter.

    If the folder is a download, and its repository has the file, it is fetched.
    """
    repository = repository_of(folder)
    if repository and name in _read_listing(folder) and not (folder / name).exists():
        _fetch(repository, folder.name, [name])
    return folder / name


def repository_of(folder: Path) -> str | None:
    """The id of a download, which lies in models--<owner>--<name>/snapshots/<commit>."""
    if folder.parent.name == "snapshots" and folder.parents[1].name.startswith("models--"):
        return "/".join(folder.parents[1].name.split("--")[1:])
    return None


def _cached_snapshot(repository: str) -> Path | None:
    """The revision that was last downloaded, if it has a config and all of its weights."""
    home = _cache_folder(repository)
    with suppress(OSError, AsrError):
        snapshot = home / "snapshots" / (home / "refs" / "main").read_text().strip()
        weights = weight_files(snapshot)
        if weights and all((snapshot / name).is_file() for name in ["config.json", *weights]):
            return snapshot
    return None


def _cache_folder(repository: str) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))


def _small_files(names: Collection[str]) -> list[str]:
    return [name for name in names if re.fullmatch(_SMALL_FILES, name)]


def _download(repository: str, cached_commit: str | None = None) -> Path:
    """Fetch one copy of the weights, or with `cached_commit` only what that snapshot lacks."""
    from huggingface_hub import HfApi, constants

    with _explaining(repository), _usable_timeout():
        api, timeout = HfApi(), constants.HF_HUB_ETAG_TIMEOUT
        commit = str(api.model_info(repository, revision=cached_commit, timeout=timeout).sha)
        entries = api.list_repo_tree(repository, revision=commit)
        sizes = {entry.path: getattr(entry, "size", 0) for entry in entries}  # Folders have none.
    check_layout(repository, sizes)
    snapshot = _fetch(repository, commit, _small_files(sizes))
    if not cached_commit:
        weights = weight_files(snapshot, sizes)
        megabytes = sum(sizes.get(name, 0) for name in weights) / 1e6
        logger.info(f"Downloading {repository} ({megabytes:,.0f} MB) to {snapshot.parents[1]}")
        _fetch(repository, commit, weights)
    _remember(snapshot, sizes)
    return snapshot


def _fetch(repository: str, commit: str, names: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    with _explaining(repository), _usable_timeout():
        return Path(snapshot_download(repository, revision=commit, allow_patterns=names))


@contextmanager
def _usable_timeout() -> Iterator[None]:
    """HF_HUB_ETAG_TIMEOUT may be set huge for no limit, and the client overflows from 25 days."""
    from huggingface_hub import constants

    given = constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_ETAG_TIMEOUT = min(given, 24 * 3600)
    try:
        yield
    finally:
        constants.HF_HUB_ETAG_TIMEOUT = given


def _remember(snapshot: Path, sizes: Mapping[str, int]) -> None:
    """The hub's client notes which commit is `main` only when it is asked for that name."""
    with suppress(AsrError):  # A shared cache may be read-only.
        atomic.write_text(_listing_path(snapshot), json.dumps(sizes))
        atomic.write_text(snapshot.parents[1] / "refs" / "main", snapshot.name)


def _listing_path(snapshot: Path) -> Path:
    return snapshot.parent.parent / _LISTINGS / f"{snapshot.name}.json"


def _read_listing(snapshot: Path) -> dict[str, int]:
    try:
        return dict(json.loads(_listing_path(snapshot).read_bytes()))
    except (OSError, ValueError):
        return {}


@contextmanager
def _explaining(repository: str) -> Iterator[None]:
    """Turn what the hub's client raises into the cause and the remedy."""
    from huggingface_hub import errors

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    try:
        yield
    except errors.GatedRepoError as error:
        raise AsrError(
            f"{repository}: is a gated repository; ask for access or accept its terms at "
            f"https://huggingface.co/{repository}, then {log_in}"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise AsrError(
            f"{repository}: no such model folder, and Hugging Face shows no such repository; "
            f"check the name, or if it is private, {log_in}"
        ) from error
    except Exception as error:  # The client passes on errors of several libraries.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise AsrError(
            f"{repository}: no such model folder, and it could not be fetched from Hugging Face "
            f"({cause}); check the connection and the space in {_cache_folder(repository).parent}"
            ", or give a folder that holds the model"
        ) from error
