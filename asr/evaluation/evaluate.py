"""Transcribing a test set with a model, and scoring the result."""

import hashlib
import inspect
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

import torch

from asr.audio import Clip
from asr.corpus.manifest import Problem, Row, Utterance, parse_rows, read_rows
from asr.corpus.merging import shared_rules
from asr.distributed import ProcessGroup, process_group
from asr.errors import AsrError
from asr.evaluation.pairs import PREDICTION, Entry, Pairs, reference_field
from asr.evaluation.readers import entry_of, why_unusable
from asr.evaluation.report import render_report
from asr.evaluation.scorecard import Scorecard, checked_metrics, default_metrics
from asr.families.files import weight_files
from asr.families.hub import SHORT_NAMES, find_model, repository_of
from asr.metrics.scoring import Scorer
from asr.output_files import OutputFiles, digest, files_among
from asr.text.cleaning import NO_RULES, CleaningRules, read_rules
from asr.text.normalize import Normalizer
from asr.transcription.recognizer import Recognizer, load
from asr.transcription.transcript import Transcript

Model = str | os.PathLike[str] | Recognizer
Rows = list[tuple[dict[str, Any], Row]]  # Each as it was written, and what it means
ALONE = ProcessGroup(torch.device("cpu"))


class Evaluation(Scorecard):
    """What `asr.evaluate` returns: a `Scorecard`, with

    rows: Every row that was given, in order, with its `pred_text`, as in hypotheses.jsonl.
    """

    rows: list[dict[str, Any]]


def evaluate(
    model: Model,
    manifest: str | os.PathLike[str] | Iterable[Mapping[str, Any] | Utterance],
    output: str | os.PathLike[str] | None = None,
    *,
    task: Literal["transcribe", "translate"] | None = None,
    metrics: str | Sequence[str] = (),
    normalize: str = "basic",
    fold_chinese: bool = False,
    cleaning: bool = True,
    costs: str = "unit",
    device: str | torch.device | None = None,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    distributed: bool = False,
    progress: Callable[[int, int], object] | None = None,
    **options: Any,
) -> Evaluation:
    """Transcribe or translate a test set and score the result, as `asr evaluate` does.

    A row whose audio cannot be read counts as deletions, and is in the result's `problems`.

    model: What `asr.load` takes, or what it returns.
    manifest: A manifest's path, or its rows, such as {"audio_filepath": "a.wav", "text": "yes"}.
    output: A folder for hypotheses.jsonl and report.html.
    task: By default the model's own. To translate, a row's reference is its `translation`.
    metrics: Any of wer, cer, mer, ser, bleu and chrf. By default wer and cer, or chrf and bleu.
    normalize, fold_chinese, costs: As in `asr.score`.
    cleaning: Apply the cleaning rules that the model or the manifest carries.
    device: Where to count errors, and to run a model that is not yet loaded.
    report: Where to write the HTML report, if not in `output`.
    overwrite: Replace outputs that were edited, or are of another model, test set or search.
    distributed: Share the rows among the processes of `torchrun`, which must all make this call.
    progress: Called with the number of rows that are done, and their total.
    options: Those of `Recognizer.transcribe` and, for a model that is not yet loaded, of
        `asr.load`. Without `language`, a row is decoded in its own if the model knows it.
    """
    metrics = checked_metrics(metrics)
    scorer = Scorer(Normalizer(normalize, fold_chinese), costs, device)
    path = Path(manifest) if isinstance(manifest, str | os.PathLike) else None
    rows = list(read_rows(path) if path else parse_rows(manifest))  # type: ignore[arg-type]
    name = str(path or "the test set")
    _check_references(name, rows, [reference_field(task)] if task else ["text", "translation"])

    options = {key: value for key, value in {**options, "task": task}.items() if value is not None}
    hypotheses_file = Path(output, "hypotheses.jsonl") if output else None
    report_file = Path(report) if report else Path(output, "report.html") if output else None
    files = OutputFiles("", overwrite)
    if outputs := list(filter(None, [hypotheses_file, report_file])):
        files.job = _job(model, path, rows, options)
        files.claim(outputs, [*_inputs(model, path, rows), *files_among(options).values()])

    with process_group(device) if distributed else nullcontext(ALONE) as group:
        recognizer = _loaded(model, device, options)
        own_task = task or recognizer.model.task
        key = reference_field(own_task)
        _check_references(name, rows, [key])
        entries = [entry_of(raw, row, key) for raw, row in rows]
        texts, errors = _transcribe(
            recognizer, entries, options, group, progress or (lambda *_: None)
        )
    if cleaning:
        sound = (row for _, row in rows if isinstance(row, Utterance))
        rules = shared_rules(sound, key, _own_rules(recognizer, own_task))
        scorer = scorer.with_cleaning(rules)
        if rules:  # So that `asr score` gives the same figures from the rows alone
            rows = [({**raw, f"{key}_cleaning": rules.to_json()}, row) for raw, row in rows]
    predicted = [_with_prediction(*row, text) for row, text in zip(rows, texts, strict=True)]
    if (
        hypotheses_file and group.is_main
    ):  # First, so that no refusal to score can lose the decoding
        _write_rows(files, hypotheses_file, predicted)

    problems = []
    for index, (raw, row) in enumerate(rows):
        if isinstance(row, Problem):
            problems.append(row)
        elif index in errors:
            problems.append(Problem(row.origin, "unreadable audio", str(errors[index])))
        elif entries[index].text is None:
            problems.append(why_unusable(raw, row, key))
    metrics = metrics or default_metrics(own_task)
    evaluation = Evaluation(Pairs.of(entries, texts), metrics, scorer, problems=problems)
    evaluation.rows = predicted
    if report_file and group.is_main:
        title = f"{_model_name(model)} on {path.name if path else f'{len(rows):,} rows'}"
        files.write_text(report_file, render_report(evaluation, title))
    return evaluation


def _check_references(name: str, rows: Rows, keys: list[str]) -> None:
    sound = (row for _, row in rows if isinstance(row, Utterance))
    if all(getattr(row, key) is None for row in sound for key in keys):
        example = next((f" ({row})" for _, row in rows if isinstance(row, Problem)), "")
        raise AsrError(f"{name}: no row has both audio_filepath and {keys[0]}{example}")


def _own_rules(recognizer: Recognizer, task: str) -> CleaningRules:
    """They are for the text that the model was trained to write, and for no other language."""
    folder = _own_folder(recognizer) or Path(recognizer.folder)
    return read_rules(folder) if task == recognizer.model.task else NO_RULES


def _loaded(
    model: Model,
    device: str | torch.device | None,
    options: dict[str, Any],
) -> Recognizer:
    """Takes from `options` those that are for loading."""
    if not isinstance(model, str | os.PathLike):
        return model
    keys = options.keys() & inspect.signature(load).parameters.keys()
    return load(model, device=device, **{key: options.pop(key) for key in keys})


def _transcribe(
    recognizer: Recognizer,
    entries: list[Entry],
    options: dict[str, Any],
    group: ProcessGroup,
    progress: Callable[[int, int], object],
) -> tuple[list[str], dict[int, AsrError]]:
    """A text for each entry, and why some have none. The entries get their times."""
    by_language: dict[str | None, dict[int, Clip]] = defaultdict(dict)
    for index, entry in list(enumerate(entries))[group.shard]:
        if row := entry.utterance:
            is_known = row.language and recognizer.knows_language(row.language)
            row_language = row.language if is_known and not options.get("languages") else None
            by_language[options.get("language") or row_language][index] = row.clip
    own: dict[int, Transcript | AsrError] = {}
    total = sum(map(len, by_language.values()))
    progress(0, total)
    for language, clips in by_language.items():
        results = recognizer.transcribe_each(
            list(clips.values()), **{**options, "language": language}
        )
        for index, result in zip(clips, results, strict=True):
            own[index] = result
            progress(len(own), total)
    texts, errors = [""] * len(entries), {}
    for shard in group.all_gather(own):
        for index, result in shard.items():
            if isinstance(result, AsrError):
                errors[index] = result
            else:
                texts[index] = result.text
                entries[index].duration, entries[index].segments = result.duration, result.segments
    return texts, errors


def _with_prediction(raw: dict[str, Any], row: Row, text: str) -> dict[str, Any]:
    """With an audio path that holds from anywhere."""
    audio = {} if isinstance(row, Problem) else {"audio_filepath": row.audio_filepath}
    return {**raw, **audio, PREDICTION: text}


def _write_rows(files: OutputFiles, path: Path, rows: list[dict[str, Any]]) -> None:
    with (
        files.replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        for row in rows:
            print(json.dumps(row, ensure_ascii=False, default=str), file=file)


def _job(
    model: Model,
    manifest: Path | None,
    rows: Rows,
    options: dict[str, Any],
) -> str:
    """All that decides the hypotheses, so that those of another run are not replaced."""
    name = _model_name(model)
    if folder := _own_folder(model):  # Training may since have put other weights there.
        files = {*weight_files(folder), *(path.name for path in folder.glob("*.safetensors"))}
        files -= {"features.safetensors"}  # Only new weights bring new statistics.
        weights = [digest(folder / file) for file in sorted(files) if (folder / file).is_file()]
        name = f"{folder.resolve()} (weights {_short_digest(weights)})"
    clips = (row.clip for _, row in rows if isinstance(row, Utterance))
    test_set = manifest.absolute() if manifest else f"rows {_short_digest(clips)}"
    search = [f", {key}={options[key]}" for key in sorted(options) if key != "threads"]
    read = [path for path in files_among(options).values() if path.is_file()]
    search += [f", {path.name} {digest(path)[:8]}" for path in read]
    return f"evaluate {SHORT_NAMES.get(name, name)} on {test_set}{''.join(search)}"


def _inputs(model: Model, manifest: Path | None, rows: Rows) -> list[Path]:
    recordings = {row.audio_filepath for _, row in rows if isinstance(row, Utterance)}
    inputs = [*map(Path, recordings), *filter(None, [manifest])]
    if folder := _own_folder(model):
        inputs += [*folder.glob("*.json"), *(folder / file for file in weight_files(folder))]
    return inputs


def _model_name(model: Model) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    folder = Path(model.folder)
    return repository_of(folder) or str(folder)


def _own_folder(model: Model) -> Path | None:
    """Where the model is, unless it is a download."""
    name = _model_name(model)
    folder = Path(name).expanduser()
    is_local = any(
        (candidate / "config.json").is_file() for candidate in (folder, folder / "model")
    )
    return find_model(folder) if is_local else None


def _short_digest(items: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(items)).encode()).hexdigest()[:12]
