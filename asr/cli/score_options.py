"""The flags that `score` and `evaluate` share: what is measured and how it is shown."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asr.cli.model_options import Command
from asr.text.normalize import NORMALIZERS

if TYPE_CHECKING:
    from asr.evaluation.pairs import Pairs

_FLAGS = [
    click.option(
        "--metric",
        "metrics",
        type=click.Choice(["wer", "cer", "mer", "ser", "bleu", "chrf"], case_sensitive=False),
        multiple=True,
        help="Repeat for several. mer counts Han and kana by character and the rest by word; ser "
        "counts sentences.  [default: wer and cer; to translate, chrf and bleu]",
    ),
    click.option(
        "--normalize",
        type=click.Choice(list(NORMALIZERS)),
        default="basic",
        help="basic ignores case, punctuation and Unicode form; english is Whisper's normalizer.",
    ),
    click.option("--fold-chinese", is_flag=True, help="Count Traditional and Simplified as equal."),
    click.option(
        "--costs",
        type=click.Choice(["unit", "sclite"]),
        default="unit",
        help="sclite, with --normalize none, gives sclite's counts.",
    ),
    click.option("--alignments", is_flag=True, help="Show each utterance that has errors."),
    click.option(
        "--json", "as_json", is_flag=True, help="Print one object, a key for each metric."
    ),
    click.option(
        "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML report."
    ),
]


def score_options(command: Command) -> Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


@dataclass(frozen=True, slots=True)
class ScoreOptions:
    metrics: tuple[str, ...]
    normalize: str
    fold_chinese: bool
    costs: str
    alignments: bool
    as_json: bool
    report: Path | None

    @classmethod
    def take(cls, flags: dict[str, Any]) -> "ScoreOptions":
        """Remove these flags from a command's keywords."""
        return cls(**{field.name: flags.pop(field.name) for field in fields(cls)})

    def for_task(self, task: str) -> "ScoreOptions":
        """With the task's usual metrics, unless some were named."""
        usual = ("chrf", "bleu") if task == "translate" else ("wer", "cer")
        return replace(self, metrics=self.metrics or usual)

    def present(
        self, title: str, pairs: "Pairs", device: str | None, baseline: "Pairs | None" = None
    ) -> None:
        """Score the pairs, print the result and write any report."""
        from asr.cli.score_display import print_alignments, print_json, print_summary
        from asr.evaluation.scorecard import Scorecard

        scorecard = Scorecard(
            pairs,
            self.metrics,
            baseline,
            normalize=self.normalize,
            fold_chinese=self.fold_chinese,
            costs=self.costs,
            device=device,
        )
        if self.alignments:
            print_alignments(scorecard, to_stderr=self.as_json)
        (print_json if self.as_json else print_summary)(scorecard)
        if self.report:
            from asr.evaluation.report import write_report

            write_report(self.report, scorecard, title)
