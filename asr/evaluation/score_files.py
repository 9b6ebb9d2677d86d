"""Scoring any system's output files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from asr.errors import AsrError
from asr.evaluation.pairs import reference_field
from asr.evaluation.readers import Format, Reader
from asr.evaluation.scorecard import Scorecard, checked_metrics, default_metrics
from asr.metrics.scoring import Scorer
from asr.output_files import OutputFiles
from asr.text.normalize import Normalizer

if TYPE_CHECKING:
    import torch


def score_files(
    reference: str | os.PathLike[str],
    hypothesis: str | os.PathLike[str] | None = None,
    *,
    baseline: str | os.PathLike[str] | None = None,
    format: Format | None = None,
    task: Literal["transcribe", "translate"] = "transcribe",
    metrics: str | Sequence[str] = (),
    normalize: str = "basic",
    fold_chinese: bool = False,
    cleaning: bool = True,
    costs: str = "unit",
    device: "str | torch.device | None" = None,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Scorecard:
    """Score a file of hypotheses against a file of references, as `asr score` does.

    hypothesis: Not needed for a manifest that holds both `text` and `pred_text`.
    baseline: Another system's hypotheses, for a paired test.
    format: By default it follows from the extensions. "stm" is STM against CTM.
    task: To translate, a manifest's reference is its `translation`.
    metrics: Any of wer, cer, mer, ser, bleu and chrf. By default wer and cer, or chrf and bleu.
    normalize, fold_chinese, costs, device: As in `asr.score`.
    cleaning: Apply the cleaning rules that any of the manifests carries.
    report: Where to write an HTML report.
    overwrite: Replace a report that was edited, or that is of other files.
    """
    if task not in ("transcribe", "translate"):
        raise AsrError(f"task must be transcribe or translate, not {task!r}")
    metrics = checked_metrics(metrics) or default_metrics(task)
    scorer = Scorer(Normalizer(normalize, fold_chinese), costs, device)
    reference = Path(reference)
    systems = [Path(path) for path in (hypothesis or reference, baseline) if path]
    files = OutputFiles(f"score {systems[0].absolute()} against {reference.absolute()}", overwrite)
    outputs = [Path(report)] if report else []
    files.claim(outputs, inputs=[reference, *systems])

    reader = Reader(format, reference_field(task))
    if not hypothesis and reader.formats([reference]) != ["manifest"]:
        raise AsrError(
            f"{reference}: holds no hypotheses, as it is not a manifest; name their file"
        )
    pairs, *others = reader.read(reference, systems)
    if cleaning:
        scorer = scorer.with_cleaning(reader.cleaning)
    if report:
        files.claim(outputs, inputs=map(Path, reader.recordings))
    scorecard = Scorecard(
        pairs, metrics, scorer, others[0] if others else None, reader.problems, reader.notes
    )
    if report:
        from asr.evaluation.report import render_report

        title = f"{systems[0].name} against {reference.name}" if hypothesis else reference.name
        files.write_text(Path(report), render_report(scorecard, title))
    return scorecard
